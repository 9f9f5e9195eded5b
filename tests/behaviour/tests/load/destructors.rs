//! A second panic while one unwinds aborts the process, and smol aborts on any in a task's drop.

use crate::prelude::*;

everywhere!(tools_whose_guards_panic_time_out_together_and_say_so);
on_executors!(
    tools_whose_guards_panic_are_cancelled_together,
    all_that_a_call_owns_may_panic_when_it_is_dropped,
    a_detached_tasks_result_may_panic_when_it_is_dropped,
);

struct Bomb<const N: u8>(Signal);

impl<const N: u8> Drop for Bomb<N> {
    fn drop(&mut self) {
        self.0.set();
        panic!("in a destructor");
    }
}

fn two_guarded_tools(started: &Signal) -> AgentBuilder {
    let guarded = |name, started| {
        tool(name, started, |started: Signal| async move {
            let _guard = Bomb::<0>(Signal::default());
            started.set();
            pending().await
        })
    };
    let tools = [guarded("a", &Signal::default()), guarded("b", started)];
    agent(script![calls(&["a", "b"]), done()]).tools(tools).middleware(Guarding)
}

/// Its guard is dropped with the tool's, if the tool has not returned.
struct Guarding;

impl middleware::Middleware for Guarding {
    fn tool<'a>(
        &'a self,
        call: ToolCall,
        next: middleware::NextTool<'a>,
    ) -> BoxFuture<'a, Result<Content, ToolError>> {
        Box::pin(async move {
            let guard = Bomb::<0>(Signal::default());
            let result = next.run(call).await;
            std::mem::forget(guard);
            result
        })
    }
}

async fn tools_whose_guards_panic_time_out_together_and_say_so(host: Host) {
    let agent = two_guarded_tools(&Signal::default()).tool_timeout(Duration::from_millis(5));
    let output = host.runtime(agent).invoke(go()).await.unwrap();
    assert_eq!(results(output.conversation()), ["timed out after 5ms, may have taken effect"; 2]);
}

async fn tools_whose_guards_panic_are_cancelled_together(host: Host) {
    let started = Signal::default();
    let call = host.runtime(two_guarded_tools(&started)).invoke_async(go());
    started.wait().await;
    call.cancel();
    assert_eq!(results(call.await.unwrap_err().conversation()), [INTERRUPTED; 2]);
}

async fn all_that_a_call_owns_may_panic_when_it_is_dropped(host: Host) {
    let dropped: [Signal; 8] = Default::default();
    let bomb = |index: usize| Bomb::<0>(dropped[index].clone());
    let hook = |bomb: Bomb<0>| {
        Hook::new(move |_| {
            let _held = &bomb;
            ready(Ok(Decision::allow()))
        })
    };
    let holding = |name: &str, bomb: Bomb<0>| {
        Tool::new(name, "", move |(): ()| {
            let _held = &bomb;
            ready(Ok(()))
        })
    };
    let context = InvokeContext::builder().hooks([hook(bomb(0)), hook(bomb(1))]).build();
    let own = calling(holding("a", bomb(2))).tool(holding("b", bomb(3))).build().unwrap();
    let (for_chunks, for_tools) = (bomb(4), bomb(5));
    let call = Invocation::new(own, "Go.")
        .context(context)
        .on_chunk(move |_| _ = &for_chunks)
        .on_tool_event(move |_| _ = &for_tools)
        .extension(bomb(6))
        .extension(Bomb::<1>(dropped[7].clone()));
    let runtime = host.runtime(agent(script![done()]));
    assert_eq!(runtime.invoke_async(call).await.unwrap().text(), "Done.");
    for dropped in dropped {
        dropped.wait().await;
    }
    assert!(runtime.invoke_async(go()).await.is_ok());
}

async fn a_detached_tasks_result_may_panic_when_it_is_dropped(host: Host) {
    let detach = tool("detach", &(), |()| async {
        let (detached, dropped) = (Signal::default(), Signal::default());
        let (is_detached, bomb) = (detached.clone(), Bomb::<0>(dropped.clone()));
        drop(spawn(async move {
            is_detached.wait().await;
            bomb
        }));
        detached.set();
        dropped.wait().await;
        Ok("survived".to_owned())
    });
    let output = host.runtime(calling(detach)).invoke_async(go()).await.unwrap();
    assert_eq!(results(output.conversation()), ["survived"]);
}
