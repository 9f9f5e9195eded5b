//! One open connection, as hyper reads and writes it.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};

use futures_io::{AsyncRead, AsyncWrite};
use hyper::rt::{Read, ReadBufCursor, Write};
use hyper_util::client::legacy::connect::{Connected, Connection};
use smol_hyper::rt::FuturesIo;

/// hyper skips `100 Continue` without end, and would hold its thread for as long as a server floods
/// it with those. No response's head takes this many reads in a row, so the link then reads no
/// more, and the request ends at its timeout.
const MAX_READS_FOR_HEAD: u8 = 16;

pub(super) trait Socket: AsyncRead + AsyncWrite + Unpin + Send {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send> Socket for T {}

/// What is known of a connection's responses. hyper puts it in the extensions of each of them, and
/// of the connection's errors.
#[derive(Default)]
pub(super) struct Responses {
    has_had_one: AtomicBool,
    awaits_one: AtomicBool,
}

impl Responses {
    pub(super) fn note_one(&self) {
        self.has_had_one.store(true, Relaxed);
        self.awaits_one.store(false, Relaxed);
    }

    /// Whether the connection has been in the pool.
    pub(super) fn has_had_one(&self) -> bool {
        self.has_had_one.load(Relaxed)
    }
}

pub(super) struct Link {
    io: FuturesIo<Box<dyn Socket>>,
    /// Whether requests are read by a proxy, which needs their whole URL.
    is_to_proxy: bool,
    responses: Arc<Responses>,
    reads_for_head: u8,
}

impl Link {
    pub(super) fn new(socket: Box<dyn Socket>, is_to_proxy: bool) -> Self {
        Self {
            io: FuturesIo::new(socket),
            is_to_proxy,
            responses: Arc::default(),
            reads_for_head: 0,
        }
    }

    pub(super) fn into_socket(self) -> Box<dyn Socket> {
        self.io.into_inner()
    }
}

impl Connection for Link {
    fn connected(&self) -> Connected {
        Connected::new().proxy(self.is_to_proxy).extra(self.responses.clone())
    }
}

impl Read for Link {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: ReadBufCursor<'_>,
    ) -> Poll<io::Result<()>> {
        if !self.responses.awaits_one.load(Relaxed) {
            self.reads_for_head = 0;
        } else if self.reads_for_head == MAX_READS_FOR_HEAD {
            // No waker is needed: hyper is woken when the request is given up.
            return Poll::Pending;
        }
        let polled = Pin::new(&mut self.io).poll_read(cx, buffer);
        self.reads_for_head = if polled.is_ready() { self.reads_for_head + 1 } else { 0 };
        polled
    }
}

impl Write for Link {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.responses.awaits_one.store(true, Relaxed);
        Pin::new(&mut self.io).poll_write(cx, bytes)
    }

    // Without this hyper copies each request's body behind its headers, and keeps that buffer.
    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.responses.awaits_one.store(true, Relaxed);
        Pin::new(&mut self.io).poll_write_vectored(cx, slices)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_shutdown(cx)
    }
}
