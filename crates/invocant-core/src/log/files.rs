//! Finds the files of an entry, at any depth.

use std::mem;
use std::sync::Arc;

use super::{Conversation, Entry, Fact, Kind, Verdict};
use crate::message::{Content, File, Message};

impl Entry {
    /// The files that it names, wherever in it they are. One that it names twice comes twice.
    pub fn files(&self) -> Vec<&File> {
        let mut files = Vec::new();
        self.0.find_files(&mut files);
        files
    }

    /// The entry with each file [not loaded](File::without_bytes), as a
    /// [`FileStore`](crate::store::FileStore) keeps it.
    #[must_use]
    pub fn without_bytes(&self) -> Self {
        let mut kind = self.0.clone();
        if !self.files().is_empty() {
            kind.unload();
        }
        Self(kind)
    }
}

impl Conversation {
    pub(crate) fn files(&self) -> Vec<&File> {
        let mut files = Vec::from_iter(files_of(&self.messages));
        self.facts.iter().for_each(|placed| placed.fact.find_files(&mut files));
        files
    }
}

impl Kind {
    fn find_files<'a>(&'a self, files: &mut Vec<&'a File>) {
        match self {
            Self::Message(message) => files.extend(message.content().files()),
            Self::Fact(fact) => fact.find_files(files),
        }
    }

    fn unload(&mut self) {
        match self {
            Self::Message(message) => unload(message.content_mut()),
            Self::Fact(fact) => fact.unload(),
        }
    }
}

/// These two methods must reach the same places. A file that only the second reached would be lost.
impl Fact {
    pub(crate) fn find_files<'a>(&'a self, files: &mut Vec<&'a File>) {
        match self {
            Self::Answered { answer, .. } => files.extend(answer.files()),
            Self::ToolFinished { result, .. } => files.extend(result.content.files()),
            Self::Queued { message } => files.extend(message.files()),
            Self::ChildEnded { result, .. } => files.extend(result.files()),
            Self::Child { entries, .. } => entries.iter().for_each(|it| it.find_files(files)),
            Self::Cut(checkpoint) => {
                files.extend(files_of(&checkpoint.cut.request));
                files.extend(checkpoint.queued.iter().flat_map(Content::files));
                files.extend(checkpoint.results.iter().flat_map(|result| result.files()));
            }
            Self::ChildrenWait { children, .. } => {
                for child in children {
                    files.extend(child.input.files().chain(files_of(&child.conversation.messages)));
                    files.extend(child.answers.iter().flat_map(|(_, answer)| answer.files()));
                    child.conversation.facts.iter().for_each(|it| it.fact.find_files(files));
                }
            }
            _ => {}
        }
    }

    fn unload(&mut self) {
        match self {
            Self::Answered { answer, .. } => Arc::make_mut(answer).unload(),
            Self::ToolFinished { result, .. } => unload(&mut Arc::make_mut(result).content),
            Self::Queued { message } => unload(message),
            Self::ChildEnded { result, .. } => unload(Arc::make_mut(result)),
            Self::Child { entries, .. } => Arc::make_mut(entries).iter_mut().for_each(Kind::unload),
            Self::Cut(checkpoint) => {
                let checkpoint = Arc::make_mut(checkpoint);
                checkpoint.cut.request.iter_mut().map(Message::content_mut).for_each(unload);
                checkpoint.queued.iter_mut().for_each(unload);
                checkpoint.results.iter_mut().map(Arc::make_mut).for_each(unload);
            }
            Self::ChildrenWait { children, .. } => {
                for child in children {
                    unload(&mut child.input);
                    child
                        .conversation
                        .messages
                        .iter_mut()
                        .map(Message::content_mut)
                        .for_each(unload);
                    child.answers.iter_mut().for_each(|(_, answer)| answer.unload());
                    child.conversation.facts.iter_mut().for_each(|it| it.fact.unload());
                }
            }
            _ => {}
        }
    }
}

impl Verdict {
    pub(crate) fn files(&self) -> impl Iterator<Item = &File> {
        let content = if let Self::Result(content) = self { Some(content) } else { None };
        content.into_iter().flat_map(Content::files)
    }

    fn unload(&mut self) {
        if let Self::Result(content) = self {
            unload(content);
        }
    }
}

pub(crate) fn files_of(messages: &[Message]) -> impl Iterator<Item = &File> {
    // Each request asks this of all its messages, and nearly all of them are plain text.
    let has_parts = |content: &&Content| {
        !(content.images().is_empty()
            && content.documents().is_empty()
            && content.audio().is_empty())
    };
    messages.iter().map(Message::content).filter(has_parts).flat_map(Content::files)
}

fn unload(content: &mut Content) {
    *content = mem::take(content).without_bytes();
}
