//! The checker of histories on real threads, where each runtime has opened the database for itself.

use std::sync::Arc;

use futures::future::join_all;
use invocant_core::store::HistoryStore;
use invocant_smol::SmolExecutor;

use crate::support::Database;

/// The seeds that run side by side.
const BATCH: u64 = 4;

on_both_databases!(random_clients_lose_nothing_and_do_nothing_twice);

/// A seed fixes the dice and not the timing, so a failure is read from its history and not replayed.
async fn random_clients_lose_nothing_and_do_nothing_twice(database: &Database) {
    let runs = std::env::var("INVOCANT_RUNS").map_or(12, |runs| runs.parse::<u64>().unwrap());
    let mut stores = Vec::<Arc<dyn HistoryStore>>::new();
    for _ in 0..3 {
        stores.push(database.open().await);
    }
    let check = async |seed| {
        let (session, executor) = (format!("chat-{seed}"), Arc::new(SmolExecutor::global()));
        invocant_histories::run(seed, &session, executor, &stores).await.check();
    };
    for first in (0..runs).step_by(BATCH as usize) {
        join_all((first..runs.min(first + BATCH)).map(check)).await;
    }
}
