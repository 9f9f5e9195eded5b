//! Children, and agents as tools.

use crate::prelude::*;

everywhere!(
    a_parent_is_told_of_an_answer_that_is_not_whole,
    two_sub_agents_see_only_their_own_input_and_stay_out_of_the_stream,
    a_child_inherits_what_it_should_and_no_more,
    usage_is_added_to_each_call_above_once,
    cancelling_the_root_stops_all_three,
    a_child_that_cancels_itself_gives_its_parent_a_tool_error,
    events_reach_the_root_on_request_with_both_ids,
);
on_executors!(a_child_on_its_own_task_reaches_the_stream_and_ends_with_its_parent);
in_simulated_time!(a_child_keeps_the_earlier_of_two_deadlines);

fn delegate(to: &str, input: &str) -> ToolCall {
    ToolCall::new("", to, &json!({ "input": input }).to_string())
}

/// The agent `id`, which hands a task to `child` and then answers. Each reply uses three tokens.
fn above(id: &str, child: AgentBuilder) -> AgentBuilder {
    let child = child.build().unwrap();
    let replies = [Reply::default().with_tool_call(delegate(child.id(), "Do it.")), done()];
    Agent::builder(id, ScriptedModel::new(replies.map(|reply| reply.with_usage(Usage::new(2, 1)))))
        .tool(child.as_tool())
}

fn leaf(tool: Tool) -> AgentBuilder {
    Agent::builder("leaf", script![calls(&[tool.name()]), done()]).tool(tool)
}

async fn two_sub_agents_see_only_their_own_input_and_stay_out_of_the_stream(host: Host) {
    let echo = ScriptedModel::from_fn(|request| match request.messages() {
        [_] => calls(&["whoami"]),
        messages => Reply::text(format!("{} of {}", messages[0].text(), messages.len())),
    });
    let child = Agent::builder("echo", echo).tool(whoami()).build().unwrap();
    let both = Reply::default().with_tool_calls([delegate("echo", "one"), delegate("echo", "two")]);
    let mut stream =
        host.runtime(agent(script![both, done()]).tool(child.as_tool())).invoke_stream(go());
    let events: Vec<Event> = stream.by_ref().collect().await;
    let is_progress = |event: &&Event| type_of(event) == "tool_progress";
    assert_eq!((events.len(), events.iter().filter(is_progress).count()), (12, 4));
    assert!(events.iter().all(|event| event.call_id() == stream.call_id()));
    assert_eq!(results(stream.output().await.unwrap().conversation()), ["one of 3", "two of 3"]);
}

async fn a_child_inherits_what_it_should_and_no_more(host: Host) {
    let (log, seen) = (Log::default(), Log::<InvokeContext>::default());
    let look = tool("look", &seen, |seen| {
        seen.push(InvokeContext::current());
        ready(Ok(String::new()))
    });
    let root = above("agent", leaf(look))
        .skills([Skill::new("x", "", "")])
        .hook(logging_hook(&log, "agent"));
    let context = InvokeContext::builder()
        .session_id("s")
        .hooks([logging_hook(&log, "context")])
        .skills(["x"])
        .build();
    context.followup().push("For the root.").unwrap();
    let options = go()
        .context(context)
        .extension(7_u8)
        .system_prompt_appendix("Secret.")
        .timeout(SECOND * 3600);
    let error = host.runtime(root).invoke(options).await.unwrap_err();
    assert_eq!(
        texts(error.conversation())[2..],
        ["Done.", "Done.", "For the root."],
        "the script ends there"
    );
    let child = seen.take().remove(0);
    assert_eq!(
        (child.session_id(), child.extension(), child.parent_id()),
        ("s", Some(&7_u8), Some(error.call_id()))
    );
    assert!(
        child.deadline().is_some()
            && child.system_prompt_appendix().is_none()
            && child.skills().is_empty()
    );
    assert_eq!(
        (child.metrics().llm_calls(), log.take().join(" ")),
        (2, "context agent context agent".into())
    );
}

async fn usage_is_added_to_each_call_above_once(host: Host) {
    let (runtime, context) =
        (host.runtime(above("agent", above("middle", leaf(named("a"))))), context_of("s"));
    let metrics = runtime.invoke(go().context(context.clone())).await.unwrap().metrics();
    assert_eq!(
        (
            metrics.llm_calls(),
            metrics.tool_calls(),
            metrics.input_tokens(),
            metrics.output_tokens()
        ),
        (6, 3, 8, 4)
    );
    assert_eq!((context.metrics(), runtime.metrics()), (metrics, metrics));
}

async fn cancelling_the_root_stops_all_three(host: Host) {
    let (started, seen) = (Signal::default(), Log::<InvokeContext>::default());
    let log = seen.clone();
    let hook = Hook::new(move |_| {
        log.push(InvokeContext::current());
        ready(Ok(Decision::allow()))
    });
    let runtime = host.runtime(above("agent", above("middle", leaf(stuck(&started)))));
    runtime.set_hooks([hook]);
    let mut call = runtime.invoke(go());
    started.drive(&mut call).await;
    call.control().cancel();
    assert_eq!(
        Vec::from_iter(seen.take().iter().map(|context| context.token().unwrap().is_cancelled())),
        [true; 3]
    );
    let told = format!(
        "{INTERRUPTED}\nThe agent middle had called: leaf (1 interrupted), stuck (1 interrupted)."
    );
    assert_eq!(results(call.await.unwrap_err().conversation()), [told]);
    assert!(runtime.shutdown(Duration::ZERO).await.cancelled().is_empty());
}

async fn a_child_that_cancels_itself_gives_its_parent_a_tool_error(host: Host) {
    let quits = tool("quits", &(), |()| {
        InvokeContext::current().token().unwrap().cancel();
        pending()
    });
    let output = host.runtime(above("agent", leaf(quits))).invoke(go()).await.unwrap();
    let told = format!(
        "the agent was cancelled\nIts last tool calls:\n- quits {{}}: {INTERRUPTED}\n\
         The agent leaf had called: quits (1 interrupted)."
    );
    assert_eq!((results(output.conversation()), output.text()), (vec![&*told], "Done."));
}

async fn events_reach_the_root_on_request_with_both_ids(host: Host) {
    let log = Log::<Option<CallId>>::default();
    let (tools, chunks) = (log.clone(), log.clone());
    let options = go()
        .child_events(true)
        .on_tool_event(move |_| tools.push(InvokeContext::current().call_id()));
    let runtime = host.runtime(above("agent", above("middle", leaf(named("a")))));
    let stream = runtime.invoke_stream(options.on_chunk(move |_| chunks.push(None)));
    let root = Some(stream.call_id());
    let ends: Vec<Event> = stream.filter(|event| ready(type_of(event) == "end")).collect().await;
    let parents = Vec::from_iter(ends.iter().map(Event::parent_id));
    assert_eq!(parents, [Some(ends[1].call_id()), root, None]);
    assert_eq!(log.take(), [root, root, root, root, root, root, None]);
}

async fn a_child_on_its_own_task_reaches_the_stream_and_ends_with_its_parent(host: Host) {
    let (started, handles) = (Signal::default(), Log::<InvokeHandle>::default());
    let child = leaf(stuck(&started)).build().unwrap();
    let starts = tool(
        "starts",
        &(child, started, handles.clone()),
        |(child, started, handles)| async move {
            let options = Invocation::new(child, "Go.").child_of(&InvokeContext::current());
            handles.push(Runtime::try_current().unwrap().invoke_async(options));
            started.wait().map(|()| Ok(String::new())).await
        },
    );
    let events: Vec<Event> =
        host.runtime(calling(starts)).invoke_stream(go().child_events(true)).collect().await;
    assert_eq!(
        type_of(events.iter().find(|event| event.parent_id().is_some()).unwrap()),
        "model_reply"
    );
    assert_eq!(
        (type_of(events.last().unwrap()), events.last().unwrap().parent_id()),
        ("end".into(), None)
    );
    assert_eq!(handles.take().remove(0).await.unwrap_err().kind(), InvokeErrorKind::Cancelled);
}

async fn a_child_keeps_the_earlier_of_two_deadlines(host: Host) {
    let reads = ScriptedModel::from_fn(|_| {
        Reply::text(format!("{:?}", InvokeContext::current().deadline().unwrap().remaining()))
    });
    let starts = tool("starts", &agent(reads).build().unwrap(), |child| async move {
        let start = |timeout| {
            Invocation::new(&child, "Go.").child_of(&InvokeContext::current()).timeout(timeout)
        };
        let runtime = Runtime::try_current().unwrap();
        Ok(format!(
            "{} {}",
            runtime.invoke(start(SECOND)).await?.text(),
            runtime.invoke(start(SECOND * 99)).await?.text()
        ))
    });
    let output = host.runtime(calling(starts)).invoke(go().timeout(SECOND * 9)).await.unwrap();
    assert_eq!(results(output.conversation()), ["1s 9s"]);
}

#[test]
fn the_stack_of_a_small_thread_holds_at_the_depth_limit() {
    let hook = logging_hook(&Log::default(), "");
    let wrapped = |agent: AgentBuilder| {
        agent.middleware(middleware::Window::new(9999)).tool_timeout(SECOND * 3600)
    };
    let deep = (0..20).fold(leaf(named("a")), |child, _| wrapped(above("agent", child)));
    let runtime = Runtime::builder().agent(deep.build().unwrap()).hook(hook).build().unwrap();
    let events = runtime.invoke_stream(go().child_events(true)).collect::<Vec<_>>();
    let small = std::thread::Builder::new()
        .stack_size(2 << 20)
        .spawn(|| futures::executor::block_on(events));
    let events = small.unwrap().join().unwrap();
    assert!(json!(events).to_string().contains("agents are nested too deep"));
    assert_eq!(runtime.metrics().tool_calls(), 17);
}

async fn a_parent_is_told_of_an_answer_that_is_not_whole(host: Host) {
    let cut_off = "the agent's answer was cut off by its token limit: ask for a shorter one";
    for (reply, told, is_error) in [
        (
            Reply::text("Half").with_finish(Finish::Length),
            format!("{cut_off}. It wrote:\nHalf"),
            true,
        ),
        (Reply::text("").with_finish(Finish::Refused), "the agent declined the task".into(), true),
        (Reply::text(" "), "the agent has ended, and wrote no answer".into(), false),
    ] {
        let child = Agent::builder("child", script![reply]).build().unwrap();
        let parent = agent(script![Reply::tool_call("child", r#"{"input":"Go."}"#), done()]);
        let output = host.runtime(parent.tool(child.as_tool())).invoke(go()).await.unwrap();
        let result = output.conversation().messages()[2].as_tool_result().unwrap();
        assert_eq!((result.content().text(), result.is_error()), (&*told, is_error));
    }
}
