//! What suspended calls leave behind in their process.

use std::alloc::System;
use std::io;
use std::ops::Range;
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use invocant_core::{Invocation, InvokeErrorKind, Runtime};
use invocant_postgres::PostgresStore;
use invocant_store_tests::{PATIENT, Store, open, shop};
use stats_alloc::{INSTRUMENTED_SYSTEM, StatsAlloc};

use crate::Result;

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

const AT_ONCE: usize = 50;

/// Suspends `calls` calls, each in a session of its own. It prints the bytes on the heap after the
/// first half and after all, and then stays alive until it reads a line.
pub(crate) async fn suspend_many(location: &str, calls: u32) -> Result {
    // Each connection has buffers that grow when it first meets a crowd, so there are few.
    let store: Arc<dyn Store> = match location.starts_with("postgres") {
        true => Arc::new(
            PostgresStore::builder(location).max_connections(2).timeout(PATIENT).connect().await?,
        ),
        false => open(location, PATIENT).await?,
    };
    let runtime = Runtime::builder().agent(shop(|_| async {}).build()?).history(store).build()?;
    for half in [0..calls / 2, calls / 2..calls] {
        suspend(&runtime, half).await?;
        let heap = ALLOCATOR.stats();
        println!("{}", heap.bytes_allocated - heap.bytes_deallocated);
    }
    io::stdin().read_line(&mut String::new())?;
    Ok(())
}

async fn suspend(runtime: &Runtime, sessions: Range<u32>) -> Result {
    let calls = stream::iter(sessions).map(async |number| -> Result {
        let order = number.to_string();
        match runtime.invoke(Invocation::new("a", &order).session_id(&order)).await {
            Err(error) if error.kind() == InvokeErrorKind::Suspended => Ok(()),
            Err(error) => Err(error.into()),
            Ok(_) => Err("the call did not suspend".into()),
        }
    });
    calls.buffer_unordered(AT_ONCE).try_collect().await
}
