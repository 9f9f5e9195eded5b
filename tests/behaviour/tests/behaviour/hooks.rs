//! Hooks on tool calls.

use futures::channel::{mpsc, oneshot};

use crate::prelude::*;

everywhere!(
    hooks_run_in_order_and_each_sees_the_last_rewrite,
    a_hook_that_blocks_fails_or_panics_stops_the_tool_and_later_hooks,
    a_hook_sees_its_call_and_its_tool_call,
    cancelling_during_a_hook_leaves_the_tool_not_run,
    a_tool_does_not_start_if_its_last_hook_cancels_the_call,
);
in_simulated_time!(a_hook_can_wait_for_a_person_longer_than_the_tools_timeout);

async fn hooks_run_in_order_and_each_sees_the_last_rewrite(host: Host) {
    let append = |word: &'static str| {
        Hook::new(move |call| async move {
            let before: Value = serde_json::from_str(call.arguments())?;
            Ok(Decision::rewrite(
                json!({ "path": format!("{}/{word}", before["path"].as_str().unwrap()) })
                    .to_string(),
            ))
        })
    };
    let echo = Tool::with_schema("echo", "", json!({}), |arguments: Value| ready(Ok(arguments)));
    let agent = agent(script![Reply::tool_call("echo", r#"{"path":"model"}"#), done()])
        .tool(echo)
        .hook(append("agent"));
    let builder = host.builder().agent(agent.build().unwrap());
    let output = builder
        .hook(append("one"))
        .hook(append("two"))
        .build()
        .unwrap()
        .invoke(go())
        .await
        .unwrap();
    assert_eq!(results(output.conversation()), [r#"{"path":"model/one/two/agent"}"#]);
    assert_eq!(
        output.conversation().messages()[1].as_reply().unwrap().tool_calls()[0].arguments(),
        r#"{"path":"model"}"#
    );
}

async fn a_hook_that_blocks_fails_or_panics_stops_the_tool_and_later_hooks(host: Host) {
    let log = Log::default();
    let hook = Hook::new(|call| async move {
        match call.name() {
            "blocked" => Ok(Decision::block("ask first")),
            "fails" => Err(std::io::Error::other("secret").into()),
            "panics" => panic!("secret"),
            _ => Ok(Decision::allow()),
        }
    });
    let names = ["blocked", "fails", "panics", "allowed"];
    let agent = agent(script![calls(&names), done()])
        .tools(names.map(named))
        .hook(hook)
        .hook(logging_hook(&log, "later"));
    let output = host.runtime(agent).invoke(go()).await.unwrap();
    let failed = "blocked: a check on this call failed";
    assert_eq!(results(output.conversation()), ["blocked: ask first", failed, failed, "allowed"]);
    assert_eq!(log.take(), ["later"]);
}

async fn a_hook_sees_its_call_and_its_tool_call(host: Host) {
    let hook = Hook::new(|call| async move {
        yield_now().await;
        Ok(Decision::block(format!(
            "{} {}",
            session(),
            InvokeContext::current().tool_call_id() == Some(call.id())
        )))
    });
    let agent = agent(script![calls(&["a", "a"]), done()]).tool(named("a")).hook(hook);
    let output = host.runtime(agent).invoke(go().session_id("s")).await.unwrap();
    assert_eq!(results(output.conversation()), ["blocked: s true"; 2]);
}

async fn cancelling_during_a_hook_leaves_the_tool_not_run(host: Host) {
    let asked = Signal::default();
    let signal = asked.clone();
    let hook = Hook::new(move |_| {
        signal.set();
        pending()
    });
    let mut call = host.runtime(calling(named("a")).hook(hook)).invoke(go());
    asked.drive(&mut call).await;
    call.control().cancel();
    assert_eq!(results(call.await.unwrap_err().conversation()), [NOT_RUN]);
}

async fn a_tool_does_not_start_if_its_last_hook_cancels_the_call(host: Host) {
    let hook = Hook::new(|_| {
        InvokeContext::current().token().unwrap().cancel();
        ready(Ok(Decision::allow()))
    });
    let agent = agent(script![calls(&["a", "a"]), done()]).tool(named("a")).hook(hook);
    let error = host.runtime(agent).invoke(go()).await.unwrap_err();
    assert_eq!(
        (results(error.conversation()), error.metrics().tool_calls()),
        (vec![NOT_RUN; 2], 1)
    );
}

async fn a_hook_can_wait_for_a_person_longer_than_the_tools_timeout(host: Host) {
    let (ask, mut questions) = mpsc::unbounded();
    let hook = Hook::new(move |_| {
        let (answer, answered) = oneshot::channel();
        ask.unbounded_send(answer).unwrap();
        async { Ok(answered.await?) }
    });
    let handle = host
        .runtime(calling(whoami()).hook(hook).tool_timeout(SECOND))
        .invoke_async(go().session_id("a"));
    let answer = questions.next().await.unwrap();
    host.executor().sleep(SECOND * 3600).await;
    answer.send(Decision::allow()).unwrap();
    assert_eq!(results(handle.await.unwrap().conversation()), ["a"]);
}
