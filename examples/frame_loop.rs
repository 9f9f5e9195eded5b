//! A game loop with no executor: each frame polls the call once, and a tool borrows the world.

use std::cell::RefCell;
use std::error::Error;
use std::future::poll_fn;
use std::pin::pin;
use std::task::{Context, Poll, Waker};
use std::thread;
use std::time::Duration;

use invocant::executor::LocalScope;
use invocant::testing::ScriptedModel;
use invocant::{Agent, Invocation, Reply, Runtime};

#[derive(Default)]
struct World {
    guard: i32,
    goal: i32,
    /// The tool that waits for the guard to arrive.
    waiting: Option<Waker>,
}

impl World {
    fn update(&mut self) {
        if self.guard != self.goal {
            self.guard += if self.goal > self.guard { 1 } else { -1 };
            println!("the guard is at {}", self.guard);
        }
        self.waiting.take().into_iter().for_each(Waker::wake);
    }

    fn poll_arrived(&mut self, cx: &Context<'_>) -> Poll<()> {
        self.waiting = Some(cx.waker().clone());
        if self.guard == self.goal { Poll::Ready(()) } else { Poll::Pending }
    }
}

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Walk {
    to: i32,
}

fn main() -> Result<(), Box<dyn Error>> {
    let world = RefCell::new(World::default());
    let scope = LocalScope::new();
    let walk = scope.tool("walk", "Walk to a place on the wall", async |Walk { to }| {
        world.borrow_mut().goal = to;
        // This takes several frames, and holds no borrow between them.
        poll_fn(|cx| world.borrow_mut().poll_arrived(cx)).await;
        "arrived"
    });

    let model =
        ScriptedModel::new([Reply::tool_call("walk", r#"{"to":3}"#), Reply::text("All clear.")]);
    let agent = Agent::builder("guard", model).tool(walk).build()?;
    let runtime = Runtime::builder().agent(agent).build()?;
    let mut call =
        pin!(scope.run_until(runtime.invoke(Invocation::new("guard", "Check the gate."))));

    loop {
        world.borrow_mut().update();
        // The next frame comes anyway, so nothing needs to wake this loop.
        if let Poll::Ready(output) = call.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
            println!("guard: {}", output?.text());
            return Ok(());
        }
        thread::sleep(Duration::from_millis(16));
    }
}
