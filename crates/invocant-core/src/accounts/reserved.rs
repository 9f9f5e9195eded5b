//! One attempt's reservation, from the wait for it to its settlement.

use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use invocant_context::{Budget, InvokeContext, Metrics};

use super::bound::{Bound, Size};
use super::lines::Place;
use super::tab::Tab;
use crate::call_state::has_clock;
use crate::error::{ModelError, ModelErrorKind, StoreError};
use crate::store::{Account, Accounts, Reservation};

/// Room for this many attempts lets the next in line look before this one has reserved.
const AMPLE: u32 = 16;
/// After another has taken the room that a look had found.
const PAUSE: Duration = Duration::from_millis(10);

/// Dropping it with no [`settle`](Self::settle) gives it back, as for an attempt that was never sent.
pub(crate) struct Reserved<'a> {
    tab: &'a Tab,
    reservation: Arc<Reservation>,
    /// The limit on the reply that it has room for.
    pub(crate) output: u32,
    /// Whether that is lower than the request would have had.
    is_lowered: bool,
    is_open: AtomicBool,
}

/// What a look at the accounts has found.
enum Room<'a> {
    For(Size),
    /// Others' reservations are in the way in this account.
    TakenIn(&'a str),
}

impl Tab {
    /// The accounts that an attempt in this context is charged to, once its earlier ones are settled.
    pub(crate) async fn accounts_for(&self, context: &InvokeContext) -> Vec<(String, Budget)> {
        self.settled().await;
        Self::all_accounts(context)
    }

    /// Waits until the attempt is reserved in all these accounts.
    pub(crate) async fn reserve(
        &self,
        accounts: &[(String, Budget)],
        bound: &Bound<'_>,
        context: &InvokeContext,
    ) -> Result<Reserved<'_>, ModelError> {
        let (store, lines) = (self.bank.accounts().map_err(failed)?, &self.bank.lines);
        // A newcomer that went ahead could keep a large request waiting for ever.
        let line = limited(accounts).find(|(key, _)| lines.is_waited_for(key));
        let mut room = line.map_or(Room::For(bound.whole), |(key, _)| Room::TakenIn(key));
        let (mut place, mut has_looked) = (None::<Place<'_>>, false);
        loop {
            match room {
                Room::For(size) => {
                    let (most, output) = (bound.at(size), size.output);
                    let reservation = Reservation::new(context.random(), accounts.to_vec(), most);
                    // It is made first, so that a cancel or an error also gives back what the store may have taken.
                    let (reservation, is_open) = (Arc::new(reservation), AtomicBool::new(true));
                    let is_lowered = output < bound.whole.output;
                    let reserved = Reserved { tab: self, reservation, output, is_lowered, is_open };
                    if store.reserve(&reserved.reservation).await.map_err(failed)? {
                        return Ok(reserved);
                    }
                    reserved.is_open.store(false, Relaxed);
                    if has_looked && has_clock(context) {
                        context.sleep(PAUSE).await;
                    }
                }
                Room::TakenIn(key) => {
                    let mut own = place.take().filter(|place| place.key == key);
                    own.get_or_insert_with(|| lines.join(key)).wait(context).await;
                    place = own;
                }
            }
            let is_ample;
            (room, is_ample) = look(store, accounts, bound).await?;
            // A line that moves only one commit at a time might never end, though there is room.
            place.iter().filter(|_| is_ample).for_each(|place| lines.wake(place.key));
            has_looked = true;
        }
    }
}

fn limited(accounts: &[(String, Budget)]) -> impl Iterator<Item = &(String, Budget)> {
    accounts.iter().filter(|(_, budget)| *budget != Budget::new())
}

/// Finds the room for the attempt, and says whether it is [`AMPLE`].
///
/// A reply is cut short only by what is spent, and never by a reservation, which may yet come back.
async fn look<'a>(
    store: &dyn Accounts,
    accounts: &'a [(String, Budget)],
    bound: &Bound<'_>,
) -> Result<(Room<'a>, bool), ModelError> {
    let (mut size, mut found) = (bound.whole, Vec::new());
    for (key, budget) in limited(accounts) {
        let account = store.read_account(key).await.map_err(failed)?;
        let within = bound.within(*budget, account.spent());
        size = size.min(within.ok_or_else(|| spent(key, *budget, account, bound))?);
        found.push((key, budget, account.spent() + account.reserved()));
    }
    let most = bound.at(size);
    let many = (1..AMPLE).fold(most, |sum, _| sum + most);
    let is_ample = found.iter().all(|(_, budget, charge)| budget.allows(*charge + many));
    let full = found.into_iter().find(|(_, budget, charge)| !budget.allows(*charge + most));
    Ok((full.map_or(Room::For(size), |(key, ..)| Room::TakenIn(key)), is_ample))
}

fn spent(key: &str, budget: Budget, account: Account, bound: &Bound<'_>) -> ModelError {
    let tokens = |of: Metrics| of.input_tokens().saturating_add(of.output_tokens());
    let (spent, least) = (account.spent(), bound.at(bound.least()));
    let limits = [
        (budget.max_llm_calls(), spent.llm_calls(), 1, "model calls"),
        (budget.max_tokens(), tokens(spent), tokens(least), "tokens"),
        (budget.max_cost(), spent.cost(), least.cost(), "units of cost"),
    ];
    let why = limits.into_iter().find_map(|(limit, spent, needs, unit)| {
        let limit = limit.filter(|limit| spent.saturating_add(needs) > *limit)?;
        Some(format!("{spent} of its {limit} {unit}, and the request needs room for {needs}"))
    });
    let why = why.unwrap_or_default();
    let message = format!("the account {key:?} has spent {why}: raise its budget, or use another");
    ModelError::new(ModelErrorKind::Budget, message)
}

fn failed(error: StoreError) -> ModelError {
    ModelError::other(error).without_fallback()
}

impl Reserved<'_> {
    /// Renews the reservation for as long as it is polled, which a stalled call's is not.
    pub(crate) async fn keep(&self, context: &InvokeContext) {
        while let Some(store) = self.tab.bank.accounts().ok().filter(|_| has_clock(context)) {
            context.sleep(store.lease() / 3).await;
            if let Err(error) = store.renew(&self.reservation).await {
                tracing::warn!(%error, "a reservation could not be renewed");
            }
        }
        pending().await
    }

    /// The error for a reply that its limit has made useless, if the accounts set that limit.
    pub(crate) fn too_little(&self) -> Option<ModelError> {
        let message = format!(
            "an account had room for a reply of only {} tokens, which was too little for an answer: \
             raise the account's budget",
            self.output
        );
        self.is_lowered.then(|| ModelError::new(ModelErrorKind::Budget, message))
    }

    /// Charges the accounts what was used. It does not wait, so that a destructor can do it.
    pub(crate) fn settle(&self, used: Metrics) {
        if !self.is_open.swap(false, Relaxed) {
            return;
        }
        let (bank, reservation) = (self.tab.bank.clone(), self.reservation.clone());
        self.tab.begin(Box::pin(async move {
            let settling = async { bank.accounts()?.settle(&reservation, used).await };
            if let Err(error) = settling.await {
                tracing::warn!(%error, "a reservation could not be settled, and is charged whole");
            }
            reservation.accounts().iter().for_each(|(key, _)| bank.lines.wake(key));
        }));
    }
}

impl Drop for Reserved<'_> {
    fn drop(&mut self) {
        self.settle(Metrics::default());
    }
}
