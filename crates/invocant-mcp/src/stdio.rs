//! Messages to and from a child process, one to a line.

use std::io;
use std::sync::Arc;

use rmcp::RoleClient;
use rmcp::model::{ClientJsonRpcMessage, ServerJsonRpcMessage};
use rmcp::transport::Transport;
use rmcp::transport::async_rw::AsyncRwTransport;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader, Empty};
use tokio::process::{ChildStdin, ChildStdout};
use tokio::sync::mpsc;

use crate::link::Link;
use crate::wire::{self, ID_REACH, MAX_MESSAGE_BYTES};

/// rmcp's own transport does the writing. The reading is ours, so that it goes through [`wire`].
pub(crate) struct Pipes {
    writer: AsyncRwTransport<RoleClient, Empty, ChildStdin>,
    messages: mpsc::Receiver<ServerJsonRpcMessage>,
}

impl Pipes {
    pub(crate) fn new((output, input): (ChildStdout, ChildStdin), link: Arc<Link>) -> Self {
        let (sender, messages) = mpsc::channel(1);
        tokio::spawn(async move {
            tokio::select! {
                _ = read_lines(BufReader::new(output), &link, &sender) => {}
                () = sender.closed() => {}
            }
        });
        Self { writer: AsyncRwTransport::new(tokio::io::empty(), input), messages }
    }
}

impl Transport<RoleClient> for Pipes {
    type Error = io::Error;

    fn send(
        &mut self,
        message: ClientJsonRpcMessage,
    ) -> impl Future<Output = io::Result<()>> + Send + 'static {
        self.writer.send(message)
    }

    async fn receive(&mut self) -> Option<ServerJsonRpcMessage> {
        self.messages.recv().await
    }

    async fn close(&mut self) -> io::Result<()> {
        self.writer.close().await
    }
}

async fn read_lines(
    mut output: BufReader<ChildStdout>,
    link: &Link,
    messages: &mpsc::Sender<ServerJsonRpcMessage>,
) -> io::Result<()> {
    loop {
        let mut line = Vec::new();
        let message = if read_part(&mut output, &mut line, MAX_MESSAGE_BYTES + 1).await? {
            wire::read(&line, link)
        } else {
            let start = line[..ID_REACH].to_vec();
            loop {
                line.drain(..line.len() - ID_REACH);
                if read_part(&mut output, &mut line, 64 << 10).await? {
                    break wire::oversized(&start, &line);
                }
            }
        };
        if let Some(message) = message {
            messages.send(message).await.map_err(|_| io::ErrorKind::BrokenPipe)?;
        }
        // Lines that are already in the buffer need no wait, and would keep timers from firing.
        tokio::task::consume_budget().await;
    }
}

/// Adds up to `limit` bytes to `line`, and says whether they end it.
async fn read_part(
    output: &mut BufReader<ChildStdout>,
    line: &mut Vec<u8>,
    limit: usize,
) -> io::Result<bool> {
    let read = output.take(limit as u64).read_until(b'\n', line).await?;
    match line.last() {
        Some(b'\n') => Ok(true),
        _ if read == limit => Ok(false),
        _ => Err(io::ErrorKind::UnexpectedEof.into()),
    }
}
