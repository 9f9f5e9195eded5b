//! Accounts, with leases that run on the clock of the call that reserves.

use std::collections::BTreeMap;
use std::time::Duration;

use invocant_context::{Deadline, InvokeContext, Metrics};

use super::store::{InMemoryStore, Tally, done};
use crate::store::{Account, Accounts, Reservation, StoreFuture};

const LEASE: Duration = Duration::from_secs(20);

impl Accounts for InMemoryStore {
    fn reserve<'a>(&'a self, reservation: &'a Reservation) -> StoreFuture<'a, bool> {
        let (lease, most) = (new_lease(), reservation.most());
        let tallies = &mut self.0.lock().accounts;
        let fits = reservation.accounts().iter().all(|(key, budget)| {
            budget.allows(tallies.get(key).map_or(most, |tally| tally.charge + most))
        });
        for (key, _) in reservation.accounts().iter().filter(|_| fits) {
            let tally = tallies.entry(key.clone()).or_default();
            tally.charge = tally.charge + most;
            tally.reservations.insert(reservation.id(), (most, lease.clone()));
        }
        done(fits)
    }

    fn renew<'a>(&'a self, reservation: &'a Reservation) -> StoreFuture<'a, ()> {
        let lease = new_lease();
        with_each_holder(&mut self.0.lock().accounts, reservation, |tally| {
            tally.reservations.insert(reservation.id(), (reservation.most(), lease.clone()));
        });
        done(())
    }

    fn settle<'a>(&'a self, reservation: &'a Reservation, used: Metrics) -> StoreFuture<'a, ()> {
        with_each_holder(&mut self.0.lock().accounts, reservation, |tally| {
            tally.reservations.remove(&reservation.id());
            tally.charge = tally.charge - reservation.most() + used;
        });
        done(())
    }

    fn read_account<'a>(&'a self, key: &'a str) -> StoreFuture<'a, Account> {
        // An executor's clock is the application's code, which must not run under the lock.
        let Tally { charge, reservations } =
            self.0.lock().accounts.get(key).cloned().unwrap_or_default();
        let live = reservations.into_values().filter(|(_, lease)| !lease.remaining().is_zero());
        done(Account::new(charge, live.fold(Metrics::default(), |sum, (most, _)| sum + most)))
    }

    fn delete_account<'a>(&'a self, key: &'a str) -> StoreFuture<'a, ()> {
        let deleted = self.0.lock().accounts.remove(key);
        drop(deleted);
        done(())
    }

    fn lease(&self) -> Duration {
        LEASE
    }
}

fn new_lease() -> Deadline {
    Deadline::after(LEASE, InvokeContext::try_current().and_then(|it| it.executor().cloned()))
}

/// Changes each account that still has the reservation.
fn with_each_holder(
    tallies: &mut BTreeMap<String, Tally>,
    reservation: &Reservation,
    change: impl Fn(&mut Tally),
) {
    for (key, _) in reservation.accounts() {
        let tally = tallies.get_mut(key);
        tally.filter(|it| it.reservations.contains_key(&reservation.id())).map(&change);
    }
}
