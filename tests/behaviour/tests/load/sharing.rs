//! Threads are shared with the rest of the program.

use std::pin::pin;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::task::{Context, Waker};

use futures::executor::block_on;

use crate::prelude::*;

/// The most model requests that were made within one poll of the call.
fn longest_poll(
    build: impl Fn(&dyn Fn(Vec<&'static str>, usize) -> ScriptedModel) -> Agent,
) -> u32 {
    let requests = Arc::new(AtomicU32::new(0));
    // A model that calls these tools in each of its first turns, and then answers.
    let model = |tools: Vec<&'static str>, turns: usize| {
        let requests = requests.clone();
        ScriptedModel::from_fn(move |request| {
            requests.fetch_add(1, Relaxed);
            if request.messages().len() > turns * (tools.len() + 1) {
                return done();
            }
            let call = |name: &&str| ToolCall::new("", name, r#"{"input":"Go."}"#);
            Reply::default().with_tool_calls(tools.iter().map(call))
        })
    };
    let runtime = Runtime::builder().build().unwrap();
    let mut call = pin!(runtime.invoke(Invocation::new(build(&model), "Go.")));
    let (mut longest, mut total) = (0, 0);
    loop {
        let poll = call.as_mut().poll(&mut Context::from_waker(Waker::noop()));
        let made = requests.swap(0, Relaxed);
        (longest, total) = (longest.max(made), total + made);
        if let std::task::Poll::Ready(output) = poll {
            assert!(output.is_ok() && total > 1000, "{total}");
            return longest;
        }
    }
}

#[test]
fn a_call_that_is_always_ready_gives_way_to_other_tasks() {
    let many_turns = longest_poll(|model| {
        agent(model(vec!["a"], 1000)).tool(named("a").polling()).max_turns(2000).build().unwrap()
    });
    let children = longest_poll(|model| {
        let leaf = agent(model(vec![], 0)).build().unwrap();
        let above = |below: Agent| agent(model(vec!["agent"], 10)).tool(below.as_tool().polling());
        (0..3).fold(leaf, |below, _| above(below).build().unwrap())
    });
    let nested_calls = longest_poll(|model| {
        let leaf = agent(model(vec![], 0)).build().unwrap();
        let repeat = tool("repeat", &leaf, |leaf| async move {
            for _ in 0..1000 {
                Runtime::try_current().unwrap().invoke(Invocation::new(&leaf, "Go.")).await?;
            }
            Ok(String::new())
        });
        agent(model(vec!["repeat"], 1)).tool(repeat).build().unwrap()
    });
    let longest = [many_turns, children, nested_calls];
    assert!(longest.iter().all(|&requests| requests <= 64), "{longest:?}");
}

#[cfg(all(target_os = "linux", target_pointer_width = "64"))]
#[test]
fn a_thread_that_cannot_be_started_is_named_as_the_cause() {
    let [this, arguments @ ..] = arguments_for("sharing::with_no_threads");
    // No address space has room for a stack of this size.
    let run = Command::new(this)
        .args(arguments)
        .env("RUST_MIN_STACK", (1_u64 << 60).to_string())
        .output();
    let printed = String::from_utf8(run.unwrap().stdout).unwrap();
    assert!(printed.contains("1 passed"), "{printed}");
}

#[test]
#[ignore = "the test above runs it"]
fn with_no_threads() {
    let error = block_on(spawn_blocking(|| ())).unwrap_err();
    assert!(error.to_string().starts_with("no thread could be started"), "{error}");
}
