//! The conversation: one call after another, while listening for typed lines and Ctrl-C.

use std::collections::VecDeque;
use std::io::{self, IsTerminal};
use std::mem;
use std::pin::pin;

use async_signal::Signals;
use futures::{FutureExt, StreamExt, select_biased, stream};
use invocant::{Content, Conversation, InvokeError, InvokeStatus, Runtime};

use crate::flags::Flags;
use crate::input::{self, Lines};
use crate::screen::Screen;
use crate::setup;

/// The most typed lines that one call takes. Later ones stay in the terminal until it ends.
const MAX_WAITING: usize = 1024;

pub struct Talk<'a> {
    flags: &'a Flags,
    runtime: Runtime,
    screen: &'a mut Screen,
    interrupts: Signals,
    conversation: Conversation,
    /// Lines that were typed during a call and did not reach it. They are the next messages.
    waiting: VecDeque<Content>,
}

impl<'a> Talk<'a> {
    pub fn new(
        flags: &'a Flags,
        runtime: Runtime,
        screen: &'a mut Screen,
        interrupts: Signals,
    ) -> Self {
        let (conversation, waiting) = Default::default();
        Self { flags, runtime, screen, interrupts, conversation, waiting }
    }

    /// Answers standard input until it ends. Only a terminal steers: the lines of a pipe are all
    /// there at once, and each is meant as a message.
    pub async fn answer_input(&mut self) -> io::Result<InvokeStatus> {
        let (lines, is_terminal) = (input::lines(), io::stdin().is_terminal());
        if is_terminal {
            self.screen.note("typing steers a running call, Ctrl-C cancels it, Ctrl-D leaves");
        }
        let (mut last, mut has_failed) = (InvokeStatus::Completed, false);
        loop {
            let message = if let Some(message) = self.waiting.pop_front() {
                self.screen.note(format_args!("next message: {}", message.text()));
                message
            } else {
                self.screen.prompt(if is_terminal { "> " } else { "" });
                let line = select_biased! {
                    _ = self.interrupts.next().fuse() => Err(InvokeStatus::Cancelled),
                    line = lines.recv().fuse() => line.map_err(|_| match last {
                        _ if is_terminal => InvokeStatus::Completed,
                        InvokeStatus::Completed if has_failed => InvokeStatus::Failed,
                        last => last,
                    }),
                };
                match line {
                    Ok(line) => line?.into(),
                    Err(status) => {
                        self.screen.prompt(if is_terminal { "\n" } else { "" });
                        return Ok(status);
                    }
                }
            };
            let status = self.answer(message, is_terminal.then_some(&lines)).await?;
            // A pipe may never leave a prompt to press Ctrl-C at, so there a second one ends it.
            if !is_terminal && (last, status) == (InvokeStatus::Cancelled, InvokeStatus::Cancelled)
            {
                return Ok(status);
            }
            (last, has_failed) = (status, has_failed || status == InvokeStatus::Failed);
        }
    }

    /// Runs one call to its end, and steers it with what is `typed`.
    pub async fn answer(
        &mut self,
        message: Content,
        typed: Option<&Lines>,
    ) -> io::Result<InvokeStatus> {
        let mut invocation = setup::invocation(self.flags, message);
        if !self.flags.is_stored() {
            invocation = invocation.conversation(mem::take(&mut self.conversation));
        }
        let mut call = self.runtime.invoke_stream(invocation);
        let control = call.control();
        let typed = stream::iter(typed.cloned()).flatten();
        let mut typed = pin!(typed.take(MAX_WAITING.saturating_sub(self.waiting.len())).fuse());

        let io = async {
            loop {
                select_biased! {
                    _ = self.interrupts.next().fuse() => control.token().cancel_with("Ctrl-C"),
                    line = typed.select_next_some() => {
                        if let Err(too_late) = control.steer(line?) {
                            self.waiting.push_back(too_late.into_message());
                        }
                    }
                    event = call.next() => match event {
                        Some(event) => self.screen.event(&event)?,
                        None => return io::Result::Ok(()),
                    },
                }
            }
        };
        let io = io.await;
        // After an I/O error the call still runs. Cancelled and awaited, it saves its last step.
        control.cancel();
        let outcome = call.output().await;

        let undelivered =
            outcome.as_ref().map_or_else(InvokeError::undelivered, |output| output.undelivered());
        for message in undelivered.iter().rev() {
            self.waiting.push_front(message.clone());
        }
        // However the call ended, this is a conversation that a provider accepts.
        self.conversation = outcome
            .map_or_else(InvokeError::into_conversation, |output| output.into_conversation());
        io.map(|()| control.status())
    }
}
