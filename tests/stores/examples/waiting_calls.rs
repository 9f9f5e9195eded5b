//! `waiting_calls LOCATION CALLS`: a replica with so many calls that wait for their model. It says when
//! they all do, and runs until it is killed. `benches/replicas` counts what it asks of the database.
#![expect(clippy::print_stdout, reason = "the benchmark waits for its line")]

use std::error::Error;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;
use std::{env, future};

use invocant_core::{
    Agent, BoxFuture, Invocation, Model, ModelError, ModelRequest, Reply, Runtime,
};
use invocant_postgres::PostgresStore;
use invocant_tokio::TokioExecutor;

/// So many calls may be on their way to the model, which keeps the start within the store's timeout.
const STARTING: usize = 200;

/// Counts its requests, and answers none.
struct Silent(Arc<AtomicUsize>);

impl Model for Silent {
    fn reply<'a>(&'a self, _: ModelRequest<'a>) -> BoxFuture<'a, Result<Reply, ModelError>> {
        self.0.fetch_add(1, Relaxed);
        Box::pin(future::pending())
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let [_, url, calls] = &Vec::from_iter(env::args())[..] else {
        return Err("usage: waiting_calls LOCATION CALLS".into());
    };
    let (calls, waiting) = (calls.parse()?, Arc::new(AtomicUsize::new(0)));
    tokio::runtime::Runtime::new()?.block_on(async {
        let runtime = Runtime::builder()
            .executor(TokioExecutor::current())
            .history(PostgresStore::connect(url).await?)
            .agent(Agent::builder("a", Silent(waiting.clone())).build()?)
            .build()?;
        let mut handles = Vec::new();
        while waiting.load(Relaxed) < calls {
            for session in handles.len()..calls.min(waiting.load(Relaxed) + STARTING) {
                let call =
                    Invocation::new("a", "A question.").session_id(format!("user/{session}"));
                handles.push(runtime.invoke_async(call));
            }
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        println!("{calls} calls wait");
        Ok(runtime.keep_recovering(|_, call| future::ready(Some(call))).await?)
    })
}
