//! A chat in the terminal, on smol. `cargo run --example chat -- --help` lists its flags.

mod attach;
mod commands;
mod flags;
mod input;
mod screen;
mod setup;
mod talk;

use std::io::{self, ErrorKind};
use std::process::ExitCode;

use async_signal::{Signal, Signals};
use clap::Parser;
use futures::{FutureExt, StreamExt, select_biased};
use invocant::InvokeStatus;
use invocant::acp::AcpServer;
use invocant::fs::{Workspace, WorkspaceExt};
use invocant_examples::Error;

use flags::Flags;
use screen::Screen;
use setup::Chat;
use talk::Talk;

fn main() -> ExitCode {
    let flags = Box::leak(Box::new(Flags::parse()));
    let mut screen = Screen::new(flags.json);
    let status = smol::block_on(run(flags, &mut screen)).unwrap_or_else(|error| {
        screen.end_without_call(InvokeStatus::Failed, &error.to_string());
        InvokeStatus::Failed
    });
    ExitCode::from(match status {
        InvokeStatus::Completed => 0,
        InvokeStatus::Suspended => 3,
        InvokeStatus::Cancelled => 130,
        _ => 1,
    })
}

async fn run(flags: &'static Flags, screen: &mut Screen) -> Result<InvokeStatus, Error> {
    let mut interrupts = Signals::new([Signal::Int])?;
    let ready = select_biased! {
        _ = interrupts.next().fuse() => None,
        ready = setup::chat(flags, screen).fuse() => Some(ready?),
    };
    let Some(mut chat) = ready else {
        screen.end_without_call(InvokeStatus::Cancelled, "cancelled while starting");
        return Ok(InvokeStatus::Cancelled);
    };
    if flags.model.is_scripted() && !flags.json {
        screen.note("scripted model: use --provider for a real one");
    }

    let status = if flags.acp {
        serve_editor(&chat, interrupts).await
    } else {
        let mut talk = Talk::new(&mut chat, screen, interrupts);
        match (flags.message.as_deref(), flags.answers()) {
            (None, answers) if answers.is_empty() => talk.answer_input().await,
            (Some(""), answers) if flags.is_stored() => talk.answer(None, answers).await,
            (message, answers) => talk.answer(message.map(Into::into), answers).await,
        }
    };
    futures::future::join_all(chat.servers.into_iter().map(|server| server.close())).await;
    match status {
        // The reader has what it wanted, as in `chat | head`, and needs no message.
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(InvokeStatus::Failed),
        status => Ok(status?),
    }
}

async fn serve_editor(chat: &Chat, mut interrupts: Signals) -> io::Result<InvokeStatus> {
    let (flags, server) = (chat.flags, AcpServer::new(chat.runtime.clone(), &chat.agent));
    let server = server.currency("USD", screen::DOLLAR).prepare(move |session, call| async move {
        let call = call.workspace(Workspace::open(session.cwd())?);
        Ok(setup::configure(flags, Some(session.cwd()), call).await?)
    });
    select_biased! {
        _ = interrupts.next().fuse() => Ok(InvokeStatus::Cancelled),
        end = server.serve(io::stdin(), io::stdout()).fuse() => end.map(|()| InvokeStatus::Completed),
    }
}
