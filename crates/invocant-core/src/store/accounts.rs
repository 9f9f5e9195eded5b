//! The ability to keep accounts, which cap what calls in any number of processes spend together.

use std::time::Duration;

use invocant_context::{Budget, Metrics};

use super::StoreFuture;

/// Keeps [accounts](crate::Invocation::account). Name it in [`Abilities`](super::Abilities).
///
/// An account is one sum, its *charge*: what its settled requests used, and the most that each other
/// one can use. A [`Reservation`] adds to the charge, and settling it corrects that. One that is never
/// settled therefore stays in the charge, and its expiry only changes how [`read_account`](Self::read_account)
/// shows it.
///
/// A key is any text of up to 1,000 bytes, and two name one account only if they are equal. Each method
/// takes effect whole or not at all. Sums stop at the largest number that the store can hold.
pub trait Accounts: Send + Sync {
    /// Adds the reservation to the charge of all its accounts, durably, if each one's budget
    /// [allows](Budget::allows) the new charge. Says whether it did.
    ///
    /// If the future is dropped, a [`settle`](Self::settle) that begins later still undoes it.
    fn reserve<'a>(&'a self, reservation: &'a Reservation) -> StoreFuture<'a, bool>;

    /// Starts the reservation's [lease](Self::lease) anew, even if it has expired. It need not wait for the disk.
    fn renew<'a>(&'a self, reservation: &'a Reservation) -> StoreFuture<'a, ()>;

    /// Ends the reservation, and charges its accounts what was `used` in its place. It does nothing for one
    /// that was never made or has been settled. One that expired over a day ago may count as settled.
    ///
    /// Once it has been polled, it must take effect without being polled again, even if it is dropped. It need
    /// not wait for the disk, since a reservation that a power cut brings back only charges too much.
    fn settle<'a>(&'a self, reservation: &'a Reservation, used: Metrics) -> StoreFuture<'a, ()>;

    /// The account at one moment. One that nothing was charged to has zeros.
    fn read_account<'a>(&'a self, key: &'a str) -> StoreFuture<'a, Account>;

    /// Forgets the account and its reservations, so that it starts from zero.
    fn delete_account<'a>(&'a self, key: &'a str) -> StoreFuture<'a, ()>;

    /// How long after it was made or renewed a reservation expires.
    fn lease(&self) -> Duration;
}

/// The most that one attempt at a request can use, and the accounts that it is charged to.
#[derive(Clone, Debug)]
pub struct Reservation {
    id: u64,
    accounts: Vec<(String, Budget)>,
    most: Metrics,
}

impl Reservation {
    /// A reservation with a random `id`. Of a key that is named twice, the first budget counts.
    pub fn new(id: u64, mut accounts: Vec<(String, Budget)>, most: Metrics) -> Self {
        accounts.sort_by(|a, b| a.0.cmp(&b.0));
        accounts.dedup_by(|a, b| a.0 == b.0);
        Self { id, accounts, most }
    }

    /// What tells it from all others.
    pub fn id(&self) -> u64 {
        self.id
    }

    /// Each account's key and budget, once, in the byte order of the keys.
    pub fn accounts(&self) -> &[(String, Budget)] {
        &self.accounts
    }

    /// What it adds to each account's charge.
    pub fn most(&self) -> Metrics {
        self.most
    }
}

/// What an [account](crate::Invocation::account) has spent, and what its running requests may add.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Account {
    spent: Metrics,
    reserved: Metrics,
}

impl Account {
    /// For stores: an account with this whole `charge`, of which the reservations that have not
    /// expired make up `reserved`.
    pub fn new(charge: Metrics, reserved: Metrics) -> Self {
        Self { spent: charge - reserved, reserved }
    }

    /// The requests, tokens and cost so far. A reservation that has expired is in it whole, and its
    /// tokens count as [estimated](Metrics::estimated_tokens). Tools and tasks are not counted.
    pub fn spent(&self) -> Metrics {
        self.spent
    }

    /// The most that the requests under way can use.
    pub fn reserved(&self) -> Metrics {
        self.reserved
    }
}
