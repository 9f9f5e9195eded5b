//! The conversation: one call after another, while listening for typed lines and Ctrl-C.

use std::collections::VecDeque;
use std::io::{self, IsTerminal};
use std::mem;
use std::pin::pin;

use async_signal::Signals;
use futures::{FutureExt, StreamExt, select_biased, stream};
use invocant::{Answer, Content, Conversation, Invocation, InvokeError, InvokeStatus, Pending};

use crate::commands::{Command, Then};
use crate::flags::{Answers, Flags, denial};
use crate::input::{self, Lines};
use crate::screen::Screen;
use crate::setup::{self, AGENT, Chat};

/// The most typed lines that one call takes. Later ones stay in the terminal until it ends.
const MAX_WAITING: usize = 1024;

pub struct Talk<'a> {
    flags: &'a Flags,
    chat: Chat,
    screen: &'a mut Screen,
    interrupts: Signals,
    conversation: Conversation,
    /// Lines that were typed during a call and did not reach it. They are the next messages.
    waiting: VecDeque<Content>,
}

/// What a suspended call leaves for the next.
#[derive(Default)]
struct LeftOpen {
    pending: Vec<Pending>,
    /// A message that could not enter while they wait.
    message: Option<Content>,
}

impl<'a> Talk<'a> {
    pub fn new(flags: &'a Flags, chat: Chat, screen: &'a mut Screen, interrupts: Signals) -> Self {
        let (conversation, waiting) = Default::default();
        Self { flags, chat, screen, interrupts, conversation, waiting }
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
            let typed = is_terminal.then_some(&lines);
            let status = match Command::parse(message.text()) {
                Some(command) => self.run_command(command, typed).await?,
                None => self.answer(Some(message), Vec::new(), typed).await?,
            };
            // A pipe may never leave a prompt to press Ctrl-C at, so there a second one ends it.
            if !is_terminal && (last, status) == (InvokeStatus::Cancelled, InvokeStatus::Cancelled)
            {
                return Ok(status);
            }
            (last, has_failed) = (status, has_failed || status == InvokeStatus::Failed);
        }
    }

    async fn run_command(
        &mut self,
        command: Command,
        typed: Option<&Lines>,
    ) -> io::Result<InvokeStatus> {
        let done = select_biased! {
            _ = self.interrupts.next().fuse() => return Ok(InvokeStatus::Cancelled),
            done = command.run(self.flags, &self.chat, &mut self.conversation).fuse() => done,
        };
        match done {
            Ok(Then::Call(invocation)) => self.see_through(*invocation, typed).await,
            Ok(Then::Show(lines)) => self.screen.line(&lines).map(|()| InvokeStatus::Completed),
            Err(error) => {
                self.screen.note(error);
                Ok(InvokeStatus::Failed)
            }
        }
    }

    /// Answers one message. With none, it goes on with the last call.
    pub async fn answer(
        &mut self,
        mut message: Option<Content>,
        answers: Answers,
        typed: Option<&Lines>,
    ) -> io::Result<InvokeStatus> {
        if !self.chat.attached.is_blank() {
            let text = message.as_ref().map_or("", Content::text);
            message = Some(mem::take(&mut self.chat.attached).with_text(text));
        }
        self.see_through(send_or_resume(message, answers), typed).await
    }

    /// Runs a call. In a terminal, whatever it waits for is asked about at once.
    async fn see_through(
        &mut self,
        mut invocation: Invocation,
        typed: Option<&Lines>,
    ) -> io::Result<InvokeStatus> {
        let mut lines = typed.cloned();
        loop {
            let (status, left) = self.call(invocation, typed).await?;
            if status != InvokeStatus::Suspended {
                return Ok(status);
            }
            if !io::stdin().is_terminal() {
                self.screen.note(match self.flags.is_stored() {
                    true => "this session takes no message until --approve ID or --deny ID",
                    false => "to answer in a later run, use --db and --session",
                });
                return Ok(status);
            }
            let Some(given) =
                self.ask(&left.pending, lines.get_or_insert_with(input::lines)).await?
            else {
                return Ok(status);
            };
            invocation = send_or_resume(left.message, given);
        }
    }

    /// `None` if the user leaves the requests open, with Ctrl-C or Ctrl-D.
    async fn ask(&mut self, pending: &[Pending], lines: &Lines) -> io::Result<Option<Answers>> {
        // A line that was typed before the question was not meant as its answer.
        while let Ok(line) = lines.try_recv() {
            self.waiting.push_back(line?.into());
        }
        let mut answers = Vec::new();
        for request in pending {
            let answer = loop {
                self.screen.prompt(&format!("Run {} ({})? [y/n] ", request.tool(), request.id()));
                let line = select_biased! {
                    _ = self.interrupts.next().fuse() => None,
                    line = lines.recv().fuse() => line.ok().transpose()?,
                };
                match line.map(|line| line.trim().to_lowercase()).as_deref() {
                    Some("y" | "yes") => break Answer::approve(),
                    Some("n" | "no") => break denial(),
                    Some(_) => {}
                    None => {
                        self.screen.prompt("\n");
                        return Ok(None);
                    }
                }
            };
            answers.push((request.id().to_owned(), answer));
        }
        Ok(Some(answers))
    }

    /// Runs one call to its end, and steers it with what is `typed`.
    async fn call(
        &mut self,
        invocation: Invocation,
        typed: Option<&Lines>,
    ) -> io::Result<(InvokeStatus, LeftOpen)> {
        let mut invocation = setup::configure(self.flags, invocation);
        if !self.flags.is_stored() {
            invocation = invocation.conversation(mem::take(&mut self.conversation));
        }
        let mut call = self.chat.runtime.invoke_stream(invocation);
        let control = call.control();
        let typed = stream::iter(typed.cloned()).flatten();
        // While earlier lines wait for their turn, a new one would overtake them by steering.
        let room = if self.waiting.is_empty() { MAX_WAITING } else { 0 };
        let mut typed = pin!(typed.take(room).fuse());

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
                        Some(event) => self.screen.event(&event, control.metrics())?,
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
        let left = outcome.as_ref().err().map_or_else(LeftOpen::default, |error| LeftOpen {
            pending: error.pending().to_vec(),
            message: error.unsaved().last().map(|message| message.content().clone()),
        });
        // However the call ended, this is a conversation that a provider accepts.
        self.conversation = outcome
            .map_or_else(InvokeError::into_conversation, |output| output.into_conversation());
        io.map(|()| (control.status(), left))
    }
}

fn send_or_resume(message: Option<Content>, answers: Answers) -> Invocation {
    let invocation = match message {
        Some(message) => Invocation::new(AGENT, message),
        None => Invocation::resume(AGENT),
    };
    answers.into_iter().fold(invocation, |invocation, (id, answer)| invocation.answer(id, answer))
}
