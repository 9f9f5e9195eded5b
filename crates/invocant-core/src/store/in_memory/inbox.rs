//! Items and pieces.

use std::any::Any;

use super::pulses::Listening;
use super::store::{InMemoryStore, done};
use crate::log::SessionStatus;
use crate::store::inbox::{Inbox, Items, Listener, Post, Posted, Publish, ReadPieces, RemoveItems};
use crate::store::{Session, StoreFuture};

impl Inbox for InMemoryStore {
    fn post<'a>(&'a self, post: Post<'a>) -> StoreFuture<'a, Posted> {
        Box::pin(async move {
            post.check()?;
            let mut data = self.0.lock();
            let (now, number) = (data.now(), data.next_number());
            let record = data.session(post.session())?;
            let mail = &mut record.mail;
            let posted = post.outcome(
                post.key().is_some_and(|key| mail.keys.contains(key)),
                record.status == SessionStatus::Idle,
                mail.items.len(),
            );
            if posted == Posted::Added {
                mail.keys.extend(post.key().map(str::to_owned));
                mail.items.insert(number, (post.item().to_owned(), post.wakes()));
                record.touched_at = now;
                self.tell(data, post.session().id());
            }
            Ok(posted)
        })
    }

    fn read_items<'a>(&'a self, session: Session<'a>) -> StoreFuture<'a, Items> {
        let data = self.0.lock();
        let items = data.sessions.get(session.id()).into_iter().flat_map(|it| &it.mail.items);
        let items = items.map(|(number, (item, _))| (*number, item.clone())).collect();
        done(Items::new(data.pulse(session.id()), items))
    }

    fn remove_items<'a>(&'a self, remove: RemoveItems<'a>) -> StoreFuture<'a, Vec<u64>> {
        Box::pin(async move {
            let mut data = self.0.lock();
            let Ok(record) = data.session(remove.session()) else { return Ok(Vec::new()) };
            let mut removed = remove.numbers().to_vec();
            removed.retain(|number| record.mail.items.remove(number).is_some());
            self.tell(data, remove.session().id());
            Ok(removed)
        })
    }

    fn listen(&self, listener: Listener<'_>) -> Box<dyn Any + Send + Sync> {
        Box::new(Listening::start(self, &listener))
    }

    fn publish<'a>(&'a self, publish: Publish<'a>) -> StoreFuture<'a, ()> {
        Box::pin(async move {
            let mut data = self.0.lock();
            let number = data.next_number();
            let Ok(record) = data.session(publish.session()) else { return Ok(()) };
            if publish.replaces() {
                record.mail.pieces.clear();
            }
            record.mail.pieces.push((number, publish.piece().to_owned()));
            self.tell(data, publish.session().id());
            Ok(())
        })
    }

    fn read_pieces<'a>(&'a self, read: ReadPieces<'a>) -> StoreFuture<'a, Vec<(u64, String)>> {
        let data = self.0.lock();
        let pieces = data.sessions.get(read.session().id()).map_or(&[][..], |it| &it.mail.pieces);
        done(pieces[pieces.partition_point(|piece| piece.0 <= read.after())..].to_vec())
    }
}
