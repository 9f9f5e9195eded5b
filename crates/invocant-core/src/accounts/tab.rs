//! The accounts that a call is under. They hang on its meter, so they cover all that its budget does.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::mem;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use invocant_context::unwind::catch;
use invocant_context::{BoxFuture, Budget, InvokeContext};

use super::bank::{Bank, check_key, lacks_accounts};
use crate::error::{Failure, InvokeErrorKind};
use crate::log::AccountList;
use crate::sync::Mutex;

const MAX_ACCOUNTS: usize = 16;

pub(crate) struct Tab {
    pub(super) bank: Arc<Bank>,
    /// The call's own. They change when it turns out to go on with a logged call.
    accounts: Mutex<AccountList>,
    /// The settlements that the store has begun and not confirmed.
    settling: Mutex<Vec<BoxFuture<'static, ()>>>,
}

impl Tab {
    /// Puts the call under these accounts, in place of any that it had of its own.
    pub(crate) fn open(
        context: &InvokeContext,
        bank: Option<&Arc<Bank>>,
        accounts: Option<&AccountList>,
    ) -> Result<(), Failure> {
        let meter = context.meter();
        let Some(accounts) = accounts else {
            meter.slot::<Self>().inspect(|tab| *tab.accounts.lock() = AccountList::default());
            return Ok(());
        };
        let invalid = |why: &dyn std::fmt::Display| InvokeErrorKind::InvalidInput.because(why);
        if accounts.len() > MAX_ACCOUNTS {
            let count = accounts.len();
            return Err(invalid(&format_args!(
                "the call names {count} accounts, and the limit is {MAX_ACCOUNTS}: name fewer"
            )));
        }
        accounts.iter().try_for_each(|(key, _)| check_key(key)).map_err(|why| invalid(&why))?;
        let bank = bank.ok_or_else(lacks_accounts)?;
        bank.accounts()?;
        if meter.slots::<Self>().any(|tab| !Arc::ptr_eq(&tab.bank, bank)) {
            return Err(invalid(
                &"the call names accounts and is under those of another runtime, and no request can \
                  reserve in two stores at once: name them all on one runtime",
            ));
        }
        meter.fill_slot(|| Self {
            bank: bank.clone(),
            accounts: Mutex::default(),
            settling: Mutex::default(),
        });
        meter.slot::<Self>().inspect(|tab| *tab.accounts.lock() = accounts.clone());
        Ok(())
    }

    /// The outermost tab that the context is under.
    pub(crate) fn of(context: &InvokeContext) -> Option<&Self> {
        context.meter().slots().last()
    }

    /// Each account that the context is under, once, with the least of its limits.
    pub(super) fn all_accounts(context: &InvokeContext) -> Vec<(String, Budget)> {
        let mut all = BTreeMap::<String, Budget>::new();
        for tab in context.meter().slots::<Self>() {
            for (key, budget) in tab.accounts.lock().iter() {
                let least = all.entry(key.clone()).or_default();
                *least = least.and(*budget);
            }
        }
        all.into_iter().collect()
    }

    /// Begins a settlement, which then needs no polling. The call goes on meanwhile, so its next
    /// append can share the commit.
    pub(super) fn begin(&self, mut settlement: BoxFuture<'static, ()>) {
        if is_pending(&mut settlement, &mut Context::from_waker(Waker::noop())) {
            self.settling.lock().push(settlement);
        }
    }

    /// Waits until the store has confirmed the settlements so far.
    pub(crate) async fn settled(&self) {
        let mut taken = Taken { tab: self, settling: mem::take(&mut *self.settling.lock()) };
        poll_fn(|cx| {
            taken.settling.retain_mut(|settlement| is_pending(settlement, cx));
            if taken.settling.is_empty() { Poll::Ready(()) } else { Poll::Pending }
        })
        .await;
    }
}

/// A store that panics here may do so inside a destructor, which would end the process.
fn is_pending(settlement: &mut BoxFuture<'static, ()>, cx: &mut Context<'_>) -> bool {
    matches!(catch(|| settlement.as_mut().poll(cx)), Ok(Poll::Pending))
}

/// A child that is stopped while it waits for settlements leaves them to its parent.
struct Taken<'a> {
    tab: &'a Tab,
    settling: Vec<BoxFuture<'static, ()>>,
}

impl Drop for Taken<'_> {
    fn drop(&mut self) {
        self.tab.settling.lock().append(&mut self.settling);
    }
}
