//! Tools that end the call, leave partial output, report progress or are deferred.

use crate::prelude::*;
use crate::refunds::{approve, refund};
use invocant::tool::ToolAnnotations;

everywhere!(
    a_tool_ends_the_call_once_its_siblings_have_finished,
    a_final_tool_that_fails_lets_the_model_go_on,
    a_final_result_is_a_structured_calls_value,
    a_cancelled_tool_leaves_the_end_of_its_partial_output,
    progress_comes_before_the_result_and_never_after,
    a_hook_sees_the_tools_annotations,
    a_deferred_tool_is_found_and_called_under_an_unchanged_prefix,
    a_deferred_tool_is_checked_and_asked_about_by_its_real_name,
);
in_simulated_time!(a_tool_that_times_out_leaves_its_partial_output);

async fn a_tool_ends_the_call_once_its_siblings_have_finished(host: Host) {
    for thread in Thread::both(&host) {
        let model = script![calls(&["whoami", "final"]), done()];
        let agent =
            agent(model.clone()).tools([whoami(), named("final").ends_call()]).build().unwrap();
        let output = thread.call(&[&agent], go()).await.unwrap();
        assert_eq!(
            (output.text(), output.finish(), model.requests().len()),
            ("final", &Finish::Stop, 1)
        );
        assert_eq!(results(output.conversation()).len(), 2);
        let blank = thread.call(&[&agent], Invocation::new("agent", "")).await.unwrap_err();
        assert_eq!(blank.kind(), InvokeErrorKind::InvalidInput);
        assert_eq!(thread.call(&[&agent], go()).await.unwrap().text(), "Done.");
    }
}

async fn a_final_tool_that_fails_lets_the_model_go_on(host: Host) {
    let fails = tool("final", &(), |()| ready(Err(ToolError::message("no")))).ends_call();
    assert_eq!(host.runtime(calling(fails)).invoke(go()).await.unwrap().text(), "Done.");
}

async fn a_final_result_is_a_structured_calls_value(host: Host) {
    let numbers = tool("final", &(), |()| ready(Ok("[1,2]".into()))).ends_call();
    let output = host.runtime(calling(numbers)).invoke_structured::<Vec<u8>>(go()).await.unwrap();
    assert_eq!((output.metrics().llm_calls(), output.into_value()), (1, vec![1, 2]));
}

fn chatty(started: &Signal) -> Tool {
    tool("chatty", started, |started| async move {
        let _last_words = OnDrop(|| InvokeContext::current().add_partial_output("end"));
        (0..100)
            .for_each(|line| InvokeContext::current().add_partial_output(&format!("é{line}\n")));
        started.set();
        pending().await
    })
}

async fn a_cancelled_tool_leaves_the_end_of_its_partial_output(host: Host) {
    let started = Signal::default();
    let mut call = host.runtime(calling(chatty(&started)).max_tool_result_bytes(12)).invoke(go());
    started.drive(&mut call).await;
    call.control().cancel();
    let error = call.await.unwrap_err();
    assert_eq!(
        results(error.conversation()),
        [format!("{INTERRUPTED}\nOutput so far:\n98\né99\nend")]
    );
}

async fn a_tool_that_times_out_leaves_its_partial_output(host: Host) {
    let output = host
        .runtime(calling(chatty(&Signal::default()).timeout(SECOND)))
        .invoke(go())
        .await
        .unwrap();
    let result = results(output.conversation())[0];
    assert!(result.starts_with("timed out") && result.ends_with("é99\nend"), "{result}");
}

async fn progress_comes_before_the_result_and_never_after(host: Host) {
    let contexts = Log::default();
    let first = tool("first", &contexts, |contexts: Log<InvokeContext>| async move {
        InvokeContext::current().report_progress(json!({ "done": 1 })).await;
        contexts.push(InvokeContext::current());
        Ok(String::new())
    });
    let second = tool("second", &contexts, |contexts| async move {
        contexts.take()[0].report_progress("late").await;
        Ok(String::new())
    });
    let agent = agent(script![calls(&["first", "second"]), done()])
        .tools([first, second])
        .tool_concurrency(1);
    let events: Vec<Event> = host.runtime(agent).invoke_stream(go()).collect().await;
    let types = Vec::from_iter(events[1..6].iter().map(type_of));
    assert_eq!(types, ["tool_call", "tool_progress", "tool_result", "tool_call", "tool_result"]);
    assert_eq!(json!(events[2])["progress"], json!({ "done": 1 }));
}

async fn a_hook_sees_the_tools_annotations(host: Host) {
    let hook = Hook::new(|_| async {
        let is_read_only = InvokeContext::current().tool_annotations().is_read_only();
        Ok(if is_read_only { Decision::allow() } else { Decision::block("it writes") })
    });
    let tools = [
        named("read").with_annotations(ToolAnnotations::new().with_read_only(true)),
        named("write"),
    ];
    let runtime =
        host.runtime(agent(script![calls(&["read", "write"]), done()]).tools(tools).hook(hook));
    assert_eq!(
        results(runtime.invoke(go()).await.unwrap().conversation()),
        ["read", "blocked: it writes"]
    );
}

fn many(paid: &Log<u32>) -> Toolset {
    let (set, filler) = (Toolset::new(), (0..200).map(|number| named(&format!("list_{number}"))));
    set.replace(filler.chain([refund(paid), named("hidden_refund")])).unwrap();
    set.deferred()
}

fn search(query: &str) -> Reply {
    Reply::tool_call("search_tools", &json!({ "query": query }).to_string())
}

fn call_tool(name: &str, arguments: Value) -> ToolCall {
    ToolCall::new("", "call_tool", &json!({ "name": name, "arguments": arguments }).to_string())
}

async fn a_deferred_tool_is_found_and_called_under_an_unchanged_prefix(host: Host) {
    let paid = Log::default();
    let calls = [
        call_tool("refund", json!(r#"{"euros":1}"#)),
        call_tool("refund", json!({ "euros": 2 })),
        call_tool("hidden_refund", json!("")),
        ToolCall::new("", "call_tool", "{}"),
    ];
    let model =
        script![search("list the refunds"), Reply::default().with_tool_calls(calls), done()];
    let allowed = (0..200).map(|number| format!("list_{number}")).chain(["refund".to_owned()]);
    let agent = agent(model.clone())
        .toolset(many(&paid))
        .skills([Skill::new("s", "", "").allow_tools(allowed)]);
    let output = host.runtime(agent).invoke(go().skills(["s"])).await.unwrap();

    let [found, one, two, hidden, nameless] = results(output.conversation())[..] else { panic!() };
    let best = found.split("\n\n").nth(1).unwrap();
    assert!(
        best.starts_with("refund: ") && best.contains("\"euros\"") && !found.contains("hidden"),
        "{found}"
    );
    assert_eq!(([one, two], paid.take()), (["paid 1", "paid 2"], vec![1, 2]));
    assert!(hidden.starts_with("there is no tool") && nameless.contains("`name`"));
    let requests = model.requests();
    assert!(requests.iter().all(|request| request.tools() == ["search_tools", "call_tool"]));
    assert!(requests.iter().all(|request| request.system_prompt() == requests[0].system_prompt()));
}

async fn a_deferred_tool_is_checked_and_asked_about_by_its_real_name(host: Host) {
    for thread in Thread::both(&host) {
        let paid = Log::default();
        let hook = Hook::new(|call| {
            ready(Ok(if call.name() == "refund" { Decision::ask("") } else { Decision::allow() }))
        });
        let model = script![
            Reply::default().with_tool_call(call_tool("refund", json!({ "euros": 2 }))),
            done()
        ];
        let agent = agent(model).toolset(many(&paid)).hook(hook).build().unwrap();
        let error = thread.call(&[&agent], go()).await.unwrap_err();
        assert_eq!(
            (error.pending()[0].tool(), error.pending()[0].arguments()),
            ("refund", r#"{"euros":2}"#)
        );
        let output = thread.call(&[&agent], approve(error.pending()[0].id())).await.unwrap();
        // Providers match a result to its call by name too.
        assert_eq!(
            output.conversation().messages()[2].as_tool_result().unwrap().name(),
            "call_tool"
        );
        assert_eq!(paid.take(), [2]);
    }
}
