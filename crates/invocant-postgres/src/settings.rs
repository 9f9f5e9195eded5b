//! What a store is made from.

use std::sync::Arc;
use std::time::Duration;

use invocant_core::BoxFuture;
use tokio::task::JoinSet;

use crate::error::{Result, invalid};

#[derive(Clone)]
pub(crate) struct Settings {
    pub(crate) url: String,
    pub(crate) roots: Option<Vec<u8>>,
    pub(crate) schema: Option<String>,
    pub(crate) password: Option<Password>,
    pub(crate) max_connections: usize,
    pub(crate) lease: Duration,
    pub(crate) timeout: Duration,
}

impl Settings {
    pub(crate) fn check(&self) -> Result {
        for (name, time) in [("lease", self.lease), ("timeout", self.timeout)] {
            if !(Duration::from_millis(10)..=Duration::from_secs(86_400)).contains(&time) {
                return Err(invalid(format!(
                    "the {name} is {time:?}: set it between 10 ms and a day"
                )));
            }
        }
        if !(1..=1000).contains(&self.max_connections) {
            let size = self.max_connections;
            return Err(invalid(format!("max_connections is {size}: set it between 1 and 1,000")));
        }
        Ok(())
    }
}

type PasswordFn = Box<dyn Fn() -> BoxFuture<'static, Result<String, String>> + Send + Sync>;

/// The application's function for a password.
#[derive(Clone)]
pub(crate) struct Password(Arc<PasswordFn>);

impl Password {
    pub(crate) fn new(function: PasswordFn) -> Self {
        Self(Arc::new(function))
    }

    /// Runs the function in a task of its own, which ends if this future is dropped.
    pub(crate) async fn get(self) -> Result<String, String> {
        let mut task = JoinSet::new();
        task.spawn(async move { (self.0)().await });
        match task.join_next().await {
            Some(Ok(password)) => password,
            _ => Err("it panicked".to_owned()),
        }
    }
}
