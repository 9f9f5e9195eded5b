//! Telling listeners what has changed.

use std::ops::DerefMut;

use super::store::{Data, InMemoryStore, Subscriber};
use crate::store::inbox::{Listener, Pulse, Role};

/// Keeps a listener in the store.
pub(super) struct Listening {
    store: InMemoryStore,
    session: String,
    number: u64,
}

impl Listening {
    pub(super) fn start(store: &InMemoryStore, listener: &Listener<'_>) -> Self {
        let (session, mut data) = (listener.session().id(), store.0.lock());
        let (number, role, ticket) = (data.next_number(), listener.role(), data.holder(session));
        let on_pulse = listener.on_pulse().clone();
        // Only a delete takes a ticket away from its holder.
        let is_gone = role == Role::Holder && ticket.is_none();
        let subscriber = Subscriber { number, role, ticket, is_gone, had_news: false, on_pulse };
        data.subscribers.entry(session.to_owned()).or_default().push(subscriber);
        store.tell(data, session);
        Self { store: store.clone(), session: session.to_owned(), number }
    }
}

impl Drop for Listening {
    fn drop(&mut self) {
        let mut data = self.store.0.lock();
        let Some(all) = data.subscribers.get_mut(&self.session) else { return };
        // Its function may own a hold, so it is dropped after the lock is released.
        let _own = all.extract_if(.., |subscriber| subscriber.number == self.number).next();
        if all.is_empty() {
            data.subscribers.remove(&self.session);
        }
        self.store.tell(data, &self.session);
    }
}

impl InMemoryStore {
    /// Releases the lock, and gives the session's pulse to those who need it.
    pub(super) fn tell(&self, mut data: impl DerefMut<Target = Data>, session: &str) {
        if !data.subscribers.contains_key(session) {
            return;
        }
        let mut due = Vec::new();
        let (pulse, is_watched) = (data.pulse(session), data.is_watched(session));
        for subscriber in data.subscribers.get_mut(session).into_iter().flatten() {
            let pulse = subscriber.view(pulse, is_watched);
            let has_news = pulse.last_item() > 0 || pulse.is_watched() || pulse.is_gone();
            if subscriber.role != Role::Holder || has_news || subscriber.had_news {
                due.push((subscriber.number, subscriber.on_pulse.clone(), pulse));
            }
            subscriber.had_news = has_news;
        }
        drop(data);
        for (number, on_pulse, pulse) in due {
            // Another thread may have told a newer pulse first, and the last one told must be true.
            let mut next = Some(pulse);
            while let Some(told) = next {
                on_pulse(told);
                next = self.0.lock().pulse_for(session, number).filter(|pulse| *pulse != told);
            }
        }
    }
}

impl Subscriber {
    /// A holder's session is not there before its first append, and that is no delete.
    fn view(&self, pulse: Pulse, is_watched: bool) -> Pulse {
        match self.role {
            Role::Holder if self.is_gone => Pulse::gone(),
            Role::Holder if pulse.is_gone() => Pulse::default().with_is_watched(is_watched),
            _ => pulse,
        }
    }
}

impl Data {
    pub(super) fn pulse(&self, session: &str) -> Pulse {
        let Some(record) = self.sessions.get(session) else { return Pulse::gone() };
        let pulse = record.pulse().with_is_held(self.queues.contains_key(session));
        pulse.with_is_watched(self.is_watched(session))
    }

    /// Marks the listeners of the session's holder, before a delete takes its ticket.
    pub(super) fn note_deleted(&mut self, session: &str) {
        let ticket = self.holder(session);
        for subscriber in self.subscribers.get_mut(session).into_iter().flatten() {
            subscriber.is_gone |= ticket.is_some() && subscriber.ticket == ticket;
        }
    }

    fn pulse_for(&self, session: &str, number: u64) -> Option<Pulse> {
        let subscriber = self.subscribers.get(session)?.iter().find(|it| it.number == number)?;
        Some(subscriber.view(self.pulse(session), self.is_watched(session)))
    }

    fn is_watched(&self, session: &str) -> bool {
        self.subscribers.get(session).into_iter().flatten().any(|it| it.role == Role::Watcher)
    }
}
