//! The conversation: one call after another, while listening for typed lines and Ctrl-C.

use std::collections::VecDeque;
use std::io::{self, IsTerminal};
use std::time::Duration;
use std::{future, mem};

use async_signal::Signals;
use futures::{FutureExt, StreamExt, select_biased};
use invocant::{
    Answer, Content, Conversation, EventKind, Invocation, InvokeControl, InvokeError, InvokeStatus,
    InvokeStream, Pending,
};

use crate::commands::{self, Then};
use crate::flags::{Answers, DENIAL};
use crate::input::LINES;
use crate::screen::Screen;
use crate::setup::{self, Chat};

/// The most typed lines that one call takes. Later ones stay in the terminal until it ends.
const MAX_WAITING: usize = 1024;

pub struct Talk<'a> {
    chat: &'a mut Chat,
    screen: &'a mut Screen,
    interrupts: Signals,
    conversation: Conversation,
    /// Lines that were typed during a call and did not reach it. They are the next messages.
    waiting: VecDeque<Content>,
    steers: bool,
}

impl<'a> Talk<'a> {
    pub fn new(chat: &'a mut Chat, screen: &'a mut Screen, interrupts: Signals) -> Self {
        let (conversation, waiting, steers) = Default::default();
        Self { chat, screen, interrupts, conversation, waiting, steers }
    }

    /// Answers standard input until it ends. Only a terminal steers: the lines of a pipe are all
    /// there at once, and each is meant as a message.
    pub async fn answer_input(&mut self) -> io::Result<InvokeStatus> {
        let is_terminal = io::stdin().is_terminal();
        if is_terminal {
            self.steers = true;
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
                    line = LINES.recv().fuse() => line.map_err(|_| match last {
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
            let status = self.take_line(message).await?;
            // A pipe may never leave a prompt to press Ctrl-C at, so there a second one ends it.
            if !is_terminal && (last, status) == (InvokeStatus::Cancelled, InvokeStatus::Cancelled)
            {
                return Ok(status);
            }
            (last, has_failed) = (status, has_failed || status == InvokeStatus::Failed);
        }
    }

    async fn take_line(&mut self, line: Content) -> io::Result<InvokeStatus> {
        let done = select_biased! {
            done = commands::run(line.text(), self.chat, &mut self.conversation).fuse() => done,
            _ = self.interrupts.next().fuse() => return Ok(InvokeStatus::Cancelled),
        };
        match done {
            Ok(None) => self.answer(Some(line), Vec::new()).await,
            Ok(Some(Then::Call(invocation))) => self.call(*invocation, None).await,
            Ok(Some(Then::Show(text))) => self.screen.line(&text).map(|()| InvokeStatus::Completed),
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
    ) -> io::Result<InvokeStatus> {
        if !self.chat.attached.is_blank() {
            let text = message.as_ref().map_or("", Content::text);
            message = Some(mem::take(&mut self.chat.attached).with_text(text));
        }
        let resume = Invocation::resume(&self.chat.agent);
        let invocation = match message.clone() {
            Some(message) => Invocation::new(&self.chat.agent, message),
            None => Invocation::resume(&self.chat.agent),
        };
        let invocation = answers.into_iter().fold(invocation, |it, (id, word)| it.answer(id, word));
        match self.call(invocation, None).await? {
            // An earlier process has left a request open. The message follows its answer.
            InvokeStatus::Suspended if io::stdin().is_terminal() => {
                self.call(resume, message).await
            }
            status => Ok(status),
        }
    }

    /// Runs one call to its end. In a terminal, it waits for the answers to its requests.
    async fn call(&mut self, call: Invocation, steer: Option<Content>) -> io::Result<InvokeStatus> {
        let flags = self.chat.flags;
        let mut call = setup::configure(flags, flags.directory(), call).await?;
        if !flags.is_stored() {
            call = call.conversation(mem::take(&mut self.conversation));
        }
        if io::stdin().is_terminal() {
            call = call.wait_for_answers(Duration::MAX);
        }
        let mut call = self.chat.runtime.invoke_stream(call);
        let control = call.control();
        steer.into_iter().for_each(|message| self.steer(&control, message));
        let io = self.follow(&mut call, &control).await;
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
        if control.status() == InvokeStatus::Suspended && !io::stdin().is_terminal() {
            self.screen.note(match flags.is_stored() {
                true => "this session takes no message until --approve ID or --deny ID",
                false => "to answer in a later run, use --db and --session",
            });
        }
        io.map(|()| control.status())
    }

    /// Shows the call's events. A typed line answers its oldest open request, or else steers it.
    async fn follow(&mut self, call: &mut InvokeStream, control: &InvokeControl) -> io::Result<()> {
        // While earlier lines wait for their turn, a new one would overtake them by steering.
        let mut room = if self.steers && self.waiting.is_empty() { MAX_WAITING } else { 0 };
        let (mut open, mut is_asking) = (VecDeque::<Pending>::new(), false);
        loop {
            if let Some(request) = open.front().filter(|_| !mem::replace(&mut is_asking, true)) {
                // A line that was typed before the question was not meant as its answer.
                while let Ok(line) = LINES.try_recv() {
                    self.waiting.push_back(line?.into());
                }
                self.screen.ask(request);
            }
            let listens = is_asking || room > 0;
            let line = async { if listens { LINES.recv().await } else { future::pending().await } };
            select_biased! {
                _ = self.interrupts.next().fuse() => control.token().cancel_with("Ctrl-C"),
                line = line.fuse() => match (line.ok().transpose()?, open.pop_front()) {
                    (Some(line), Some(request)) => {
                        let taken = read_answer(&line, &request).map(|it| control.answer(request.id(), it));
                        if taken.is_none() {
                            open.push_front(request);
                        }
                        is_asking = false;
                    }
                    (Some(line), None) => {
                        room -= 1;
                        self.steer(control, line.into());
                    }
                    (None, request) => {
                        request.inspect(|_| control.token().cancel_with("Ctrl-D"));
                        (room, is_asking, open) = (0, false, VecDeque::new());
                    }
                },
                event = call.next() => {
                    let Some(event) = event else { return Ok(()) };
                    self.screen.event(&event, control.metrics())?;
                    match event.kind() {
                        EventKind::Request { request, .. } if io::stdin().is_terminal() => {
                            open.push_back(request.clone());
                        }
                        // Another process has answered it.
                        EventKind::RequestEnded { id, .. } => {
                            is_asking &= open.front().is_some_and(|request| request.id() != id);
                            open.retain(|request| request.id() != id);
                        }
                        _ => {}
                    }
                }
            }
        }
    }

    fn steer(&mut self, control: &InvokeControl, message: Content) {
        self.waiting.extend(control.steer(message).err().map(|too_late| too_late.into_message()));
    }
}

/// `None` if the line is no answer. What follows a "no" tells the model what to do instead.
fn read_answer(line: &str, request: &Pending) -> Option<Answer> {
    let (word, rest) = line.trim().split_once([' ', ',']).unwrap_or((line.trim(), ""));
    match (&*word.to_lowercase(), rest.trim(), request.question()) {
        ("y" | "yes", "", None) => Some(Answer::approve()),
        ("y" | "yes", "", Some(_)) => Some(Answer::result("{}")),
        ("n" | "no", "", _) => Some(Answer::deny(DENIAL)),
        ("n" | "no", rest, _) => Some(Answer::deny(format!("{DENIAL}: {rest}"))),
        (_, _, question) => {
            question.filter(|_| word.starts_with('{')).map(|_| Answer::result(line))
        }
    }
}
