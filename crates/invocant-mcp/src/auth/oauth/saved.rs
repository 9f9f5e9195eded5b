//! One tenant's sign-in in the application's store, which other processes may share.

use std::sync::Arc;

use rmcp::transport::auth::StoredCredentials;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::http::Registration;
use super::settings::OAuth;
use crate::error::BoxError;

#[derive(Serialize, Deserialize)]
pub(super) struct Saved {
    #[serde(flatten)]
    pub(super) tokens: StoredCredentials,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) registration: Option<Registration>,
}

pub(super) struct Shelf {
    oauth: Arc<OAuth>,
    tenant: Option<String>,
    /// What the store held when this session last read or wrote it.
    seen: Value,
}

impl Shelf {
    pub(super) fn new(oauth: Arc<OAuth>, tenant: Option<String>) -> Self {
        Self { oauth, tenant, seen: Value::Null }
    }

    /// The application's guard, if it has a lock.
    pub(super) async fn lock(&self) -> Result<Option<Box<dyn Send>>, BoxError> {
        let Some(lock) = &self.oauth.lock else { return Ok(None) };
        lock(self.tenant.clone()).await.map(Some)
    }

    /// The saved sign-in, unless this session has seen it already.
    pub(super) async fn load(&mut self) -> Result<Option<Saved>, BoxError> {
        let store = self.oauth.store.as_ref().filter(|_| self.oauth.browser.is_some());
        let Some(store) = store else { return Ok(None) };
        let text = (store.load)(self.tenant.clone()).await?;
        let Some(saved) = text.and_then(|text| serde_json::from_str::<Saved>(&text).ok()) else {
            return Ok(None);
        };
        let now = serde_json::to_value(&saved)?;
        Ok((std::mem::replace(&mut self.seen, now) != self.seen).then_some(saved))
    }

    /// Makes the next `load` give whatever is saved.
    pub(super) fn forget(&mut self) {
        self.seen = Value::Null;
    }

    /// Saves only a change. Writing back what was read could undo another process's refresh.
    pub(super) async fn save(&mut self, saved: Saved) -> Result<(), BoxError> {
        let now = serde_json::to_value(saved)?;
        if let Some(store) = self.oauth.store.as_ref().filter(|_| now != self.seen) {
            (store.save)((self.tenant.clone(), now.to_string())).await?;
            self.seen = now;
        }
        Ok(())
    }
}
