//! Putting a call under accounts, and reading them.

use std::sync::Arc;

use invocant_context::Budget;

use super::{Invocation, Runtime};
use crate::accounts::{check_key, lacks_accounts};
use crate::error::StoreError;
use crate::store::{Account, Accounts};

impl Invocation {
    /// Charges the call and its children to an account in the runtime's store, and keeps all calls
    /// under that key, in every process, within `budget` together. [`Budget::new`] only counts.
    ///
    /// Repeat it for up to 16 accounts, as for a user and a company. Put a period into the key.
    ///
    /// Each attempt at a request first reserves the most that it can use. It waits while others'
    /// reservations are in the way, gets a lower limit on its reply if little is left, and fails as
    /// [`Budget`](crate::InvokeErrorKind::Budget) if nothing is. Under a limit on tokens or cost, a reply
    /// with no [limit](crate::model::ModelSettings::with_max_output_tokens) gets one of up to 8,192 tokens.
    ///
    /// The accounts are stored with the call, and whatever goes on with it stays under them. An
    /// invocation that names others replaces them, unless it [recovers](Self::recover) the call.
    /// With a store that keeps no [`Accounts`], the call fails before it does anything.
    ///
    /// A reservation counts earlier messages as the provider did, other input as a token a byte at its
    /// dearest price, and a web search's `max_uses`, or else 10. A request passes that only if the provider
    /// adds input or ignores the limit, a file is denser than its estimate, or a dearer model serves it. It
    /// is then charged in full. An attempt reserves after any rate limit, and keeps its place under a limit
    /// on concurrency while it waits. Reserving takes one commit, which concurrent calls share.
    ///
    /// ```
    /// # use invocant_core::{Budget, Invocation};
    /// let invocation = Invocation::new("support", "Hello.")
    ///     .account("user/ada/2027-03-14", Budget::new().tokens(200_000))
    ///     .account("company/acme/2027-03", Budget::new().tokens(50_000_000));
    /// ```
    pub fn account(mut self, key: impl Into<String>, budget: Budget) -> Self {
        Arc::make_mut(self.0.input.accounts.get_or_insert_default()).push((key.into(), budget));
        self
    }
}

impl Runtime {
    /// What has been charged to an [account](Invocation::account), by any process. It has all of each
    /// call that has returned, and zeros for a key that nothing was charged to.
    ///
    /// # Errors
    ///
    /// If the store fails or keeps no accounts, or no account can have this key.
    pub async fn account(&self, key: &str) -> Result<Account, StoreError> {
        self.accounts_for(key)?.read_account(key).await
    }

    /// Forgets an [account](Invocation::account), as when its period is over or its user has left.
    /// A later call under that key starts from zero.
    ///
    /// # Errors
    ///
    /// As [`account`](Self::account).
    pub async fn delete_account(&self, key: &str) -> Result<(), StoreError> {
        self.accounts_for(key)?.delete_account(key).await
    }

    fn accounts_for(&self, key: &str) -> Result<&dyn Accounts, StoreError> {
        check_key(key)?;
        self.0.bank.as_ref().ok_or_else(lacks_accounts)?.accounts()
    }
}
