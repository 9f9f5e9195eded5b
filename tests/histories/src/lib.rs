//! A checker of histories. Random clients give commands to several runtimes that share a store. All
//! that happens is written down, and checked when the run is over. It uses only the public API.
//!
//! | File | Has |
//! |---|---|
//! | `commands` | what a client can do, and how it chooses |
//! | `calls` | one call, and what goes wrong while it runs |
//! | `handles` | a session's handle, and the replicas' own recovery |
//! | `agent`, `store` | the models, the tools and the store, which report to the history |
//! | `history`, `checks` | what happened, and what must hold of it |
//!
//! To add a command, add it to `Command`, to `choose` and to `perform`, all in `commands.rs`.

mod agent;
mod calls;
mod checks;
mod commands;
mod handles;
mod history;
mod store;
mod world;

use std::sync::Arc;

use futures::future::join_all;
use invocant_core::Executor;
use invocant_core::InvokeErrorKind::{Cancelled, Timeout};
use invocant_core::store::HistoryStore;

pub use crate::history::History;
use crate::world::World;

const CLIENTS: usize = 4;
const ROUNDS: usize = 10;

/// Makes one run, with a runtime for each of `stores`, which must all reach the same sessions.
///
/// The clients use `session`, which must be new, and forks whose ids start with it.
pub async fn run(
    seed: u64,
    session: &str,
    executor: Arc<dyn Executor>,
    stores: &[Arc<dyn HistoryStore>],
) -> History {
    let world = World::new(seed, session, executor, stores);
    let client = async || {
        let mut stopped = None;
        for _ in 0..ROUNDS {
            world.surroundings.pause(if stopped.is_some() { 2 } else { 30 }).await;
            for order in commands::choose(&world, stopped.as_deref()) {
                let session = order.session.clone();
                let kind = commands::perform(&world, order).await.kind();
                stopped = matches!(kind, Some(Cancelled | Timeout)).then_some(session);
            }
        }
    };
    join_all((0..CLIENTS).map(|_| client())).await;
    if world.recovers {
        handles::await_recovery(&world).await;
    }
    commands::finish_sessions(&world).await;
    world.shut_down().await;
    let have_ended = async || world.known().tasks == 0;
    handles::wait_until(&world.surroundings, "the end of a watch or a recovery", have_ended).await;
    commands::read_back(&world).await;
    world.surroundings.take_history()
}
