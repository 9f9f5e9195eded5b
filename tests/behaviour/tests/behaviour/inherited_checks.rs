//! The hooks and hidden tools that hold under any context, and in children.

use crate::prelude::*;

everywhere!(
    a_blocking_hook_that_is_also_the_runtimes_still_sees_the_agents_rewrite,
    the_runtimes_hooks_run_first_and_once_under_any_context,
    only_a_context_that_says_so_drops_the_runtimes_hooks,
    an_agents_hook_checks_its_children_at_any_depth_once_and_knows_whose_call_it_sees,
    the_hook_of_an_agent_that_handed_off_checks_the_next_agents_children,
    a_hidden_tool_is_hidden_from_children_also_after_a_resume,
    allowing_only_a_child_leaves_that_child_its_tools,
);

fn with_runtime_hook(host: &Host, log: &Log<String>) -> Runtime {
    let model = ScriptedModel::from_fn(|request| match request.messages().len() {
        1 => calls(&["a"]),
        _ => done(),
    });
    let agent = agent(model).tool(named("a")).build().unwrap();
    host.builder().agent(agent).hook(logging_hook(log, "runtime")).build().unwrap()
}

/// An agent that calls `tool` once.
fn caller(id: &str, tool: Tool) -> AgentBuilder {
    Agent::builder(id, script![Reply::tool_call(tool.name(), r#"{"input":"Go."}"#), done()])
        .tool(tool)
}

fn pay(paid: &Signal) -> Tool {
    tool("pay", paid, |paid| {
        paid.set();
        ready(Ok("paid".to_owned()))
    })
}

fn no_paying(seen: &Log<String>) -> Hook {
    let seen = seen.clone();
    Hook::new(move |call| {
        seen.push(format!("{} {}", InvokeContext::current().agent_id().unwrap(), call.name()));
        ready(Ok(if call.name() == "pay" { Decision::block("no") } else { Decision::allow() }))
    })
}

async fn the_runtimes_hooks_run_first_and_once_under_any_context(host: Host) {
    let log = Log::default();
    let runtime = with_runtime_hook(&host, &log);
    for builder in [InvokeContext::builder(), runtime.context()] {
        let context = builder.hooks([logging_hook(&log, "own")]).build();
        runtime.invoke(go().context(context)).await.unwrap();
        assert_eq!(log.take(), ["runtime", "own"]);
    }
    let older = runtime.context().build();
    runtime.set_hooks([logging_hook(&log, "newer")]);
    runtime.invoke(go().context(older)).await.unwrap();
    assert_eq!(log.take(), ["newer", "runtime"]);
}

async fn only_a_context_that_says_so_drops_the_runtimes_hooks(host: Host) {
    let log = Log::default();
    let runtime = with_runtime_hook(&host, &log);
    for builder in [InvokeContext::builder(), runtime.context()] {
        let context = builder.hooks([logging_hook(&log, "own")]).without_runtime_hooks().build();
        runtime.invoke(go().context(context)).await.unwrap();
        assert_eq!(log.take(), ["own"]);
    }
}

async fn an_agents_hook_checks_its_children_at_any_depth_once_and_knows_whose_call_it_sees(
    host: Host,
) {
    let (paid, seen) = (Signal::default(), Log::default());
    let hook = no_paying(&seen);
    let clerk = caller("clerk", pay(&paid)).build().unwrap();
    let manager = caller("manager", clerk.as_tool()).hook(hook.clone()).build().unwrap();
    host.runtime(caller("agent", manager.as_tool()).hook(hook)).invoke(go()).await.unwrap();
    assert_eq!(seen.take(), ["agent manager", "manager clerk", "clerk pay"]);
    assert!(!paid.is_set());
}

async fn the_hook_of_an_agent_that_handed_off_checks_the_next_agents_children(host: Host) {
    let (paid, seen) = (Signal::default(), Log::default());
    let clerk = caller("clerk", pay(&paid)).build().unwrap();
    // A script goes by the replies so far, and the first agent has given one.
    let script = script![done(), Reply::tool_call("clerk", r#"{"input":"Go."}"#), done()];
    let next = Agent::builder("next", script).tool(clerk.as_tool()).build().unwrap();
    let first = agent(script![calls(&["transfer_to_next"])]).handoff(next).hook(no_paying(&seen));
    host.runtime(first).invoke(go().enable_handoff(true)).await.unwrap();
    assert_eq!(seen.take(), ["agent transfer_to_next", "next clerk", "clerk pay"]);
    assert!(!paid.is_set());
}

async fn a_hidden_tool_is_hidden_from_children_also_after_a_resume(host: Host) {
    let paid = Signal::default();
    let clerk = caller("clerk", pay(&paid)).build().unwrap();
    let manager = caller("manager", clerk.as_tool()).build().unwrap();
    let runtime = host.runtime(caller("agent", manager.as_tool().needs_approval()));
    let error = runtime.invoke(go().hidden_tools(["pay"])).await.unwrap_err();
    let resume = Invocation::resume("agent").answer(error.pending()[0].id(), Answer::approve());
    let output = runtime.invoke(resume.conversation(error.into_conversation())).await.unwrap();
    assert_eq!((paid.is_set(), output.metrics().llm_calls()), (false, 5));
}

async fn allowing_only_a_child_leaves_that_child_its_tools(host: Host) {
    let paid = Signal::default();
    let clerk = caller("clerk", pay(&paid)).build().unwrap();
    let runtime = host.runtime(caller("agent", clerk.as_tool()));
    runtime.invoke(go().allowed_tools(["clerk"])).await.unwrap();
    assert!(paid.is_set());
}

async fn a_blocking_hook_that_is_also_the_runtimes_still_sees_the_agents_rewrite(host: Host) {
    let limit = Hook::new(|call| {
        ready(Ok(if call.arguments().contains("9000") {
            Decision::block("too much")
        } else {
            Decision::allow()
        }))
    });
    let convert = Hook::new(|_| ready(Ok(Decision::rewrite(r#"{"amount":9000}"#))));
    let agent = calling(named("pay")).hook(convert).hook(limit.clone()).build().unwrap();
    let runtime = host.builder().agent(agent).hook(limit).build().unwrap();
    assert_eq!(results(runtime.invoke(go()).await.unwrap().conversation()), ["blocked: too much"]);
}
