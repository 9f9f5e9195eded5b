//! Adapts another executor, and checks the adapter.
//!
//! `cargo run --example thread_pool`. The model is scripted.

use futures::executor::{ThreadPool, block_on};
use invocant::executor::{Executor, Job};
use invocant::testing::{ScriptedModel, check_executor};
use invocant::{Agent, Invocation, Reply, Runtime};

struct Pool(ThreadPool);

// The pool has no timers and no threads for blocking work, so those methods keep their defaults.
impl Executor for Pool {
    fn spawn(&self, job: Job) {
        self.0.spawn_ok(job);
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let pool = ThreadPool::new()?;
    block_on(check_executor(Pool(pool.clone())))?;
    println!("The adapter passes the conformance suite.");

    let model = ScriptedModel::new([Reply::text("Hello from the pool.")]);
    let agent = Agent::builder("greeter", model).build()?;
    let runtime = Runtime::builder().executor(Pool(pool)).agent(agent).build()?;
    let call = runtime.invoke_async(Invocation::new("greeter", "Hello."));
    println!("{}", block_on(call)?.text());
    Ok(())
}
