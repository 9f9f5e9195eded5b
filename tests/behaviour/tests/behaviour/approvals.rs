//! Calls that suspend for an approval or for an external tool's result.

use crate::prelude::*;
use crate::refunds::*;

everywhere!(
    a_call_suspends_after_its_other_tools_and_resumes_in_another_runtime,
    arguments_that_do_not_parse_are_never_shown,
    an_external_tool_gets_its_result_through_the_middleware,
    a_sequential_tool_keeps_its_place_across_the_wait,
    a_structured_call_resumes_through_any_entry_point,
    a_stream_ends_with_what_is_pending,
    a_pending_id_differs_where_the_models_call_id_does_not,
    an_answer_can_come_through_invoke_generate,
);
on_executors!(a_handle_suspends_and_hands_back_its_steering);

async fn a_call_suspends_after_its_other_tools_and_resumes_in_another_runtime(host: Host) {
    for thread in Thread::both(&host) {
        let (paid, ran) = (Log::default(), Log::<String>::default());
        let other = tool("other", &ran, |ran| async move {
            yield_now().await;
            ran.push("other");
            Ok("looked".into())
        });
        let first = asking([refund_of(80), ToolCall::new("", "other", "{}")]);
        let agent = billing(first, &paid).tool(other).build().unwrap();
        let error = thread.call(&[&agent], go()).await.unwrap_err();
        let [pending] = error.pending() else { panic!("{error}") };
        assert_eq!((pending.tool(), pending.arguments()), ("refund", r#"{"euros":80}"#));
        assert_eq!((pending.reason(), pending.is_external()), (None, false));
        assert_eq!(results(error.conversation()), ["waiting for an answer", "looked"]);
        let kept = thread.kept().await;
        assert!(kept.contains("looked") && !kept.contains(NOT_RUN) && !kept.contains(INTERRUPTED));
        assert!(paid.take().is_empty() && error.unsaved().is_empty());

        let output = thread.call(&[&agent], approve(pending.id())).await.unwrap();
        assert_eq!(texts(output.conversation()), ["Go.", "", "paid 80", "looked", "Done."]);
        assert_eq!((paid.take(), ran.take().len()), (vec![80], 1));
    }
}

async fn arguments_that_do_not_parse_are_never_shown(host: Host) {
    let bad = [r#"{"euros":"all"}"#, r#"{"euros":1,"euros":900}"#, "{"];
    let first = asking(bad.map(|arguments| ToolCall::new("", "refund", arguments)));
    let output = host.runtime(billing(first, &Log::default())).invoke(go()).await.unwrap();
    assert!(
        results(output.conversation()).iter().all(|text| text.starts_with("invalid arguments"))
    );
}

struct Shout;

impl middleware::Middleware for Shout {
    fn tool<'a>(
        &'a self,
        call: ToolCall,
        next: middleware::NextTool<'a>,
    ) -> BoxFuture<'a, Result<Content, ToolError>> {
        Box::pin(async move { Ok(next.run(call).await?.text().to_uppercase().into()) })
    }
}

async fn an_external_tool_gets_its_result_through_the_middleware(host: Host) {
    for thread in Thread::both(&host) {
        let locate = Tool::external::<()>("locate", "");
        let agent =
            agent(script![calls(&["locate", "locate", "guarded"]), done()]).middleware(Shout);
        let guarded = Tool::external::<()>("guarded", "").needs_approval();
        let agent = agent.tools([locate, guarded]).build().unwrap();
        let error = thread.call(&[&agent], go()).await.unwrap_err();
        assert_eq!(
            Vec::from_iter(error.pending().iter().map(Pending::is_external)),
            [true, true, false]
        );
        let ids = waiting::<()>(Err(error));
        let refused = thread.call(&[&agent], approve(&ids[0])).await.unwrap_err();
        assert!(refused.to_string().contains("waits for a result"), "{refused}");

        let given = approve(&ids[2])
            .answer(&ids[0], Answer::result("Oslo"))
            .answer(&ids[1], Answer::error("no GPS"));
        let error = thread.call(&[&agent], given).await.unwrap_err();
        assert!(error.pending()[0].is_external());
        let last = resume().answer(error.pending()[0].id(), Answer::result("ok"));
        assert_eq!(
            results(thread.call(&[&agent], last).await.unwrap().conversation()),
            ["OSLO", "no GPS", "OK"]
        );
    }
}

async fn a_sequential_tool_keeps_its_place_across_the_wait(host: Host) {
    for thread in Thread::both(&host) {
        let order = Log::default();
        let audit = tool("audit", &order, |order: Log<u32>| async move {
            order.push(0_u32);
            Ok(String::new())
        });
        let first = asking([refund_of(80), ToolCall::new("", "audit", "{}")]);
        let agent = billing(first, &order).tool(audit.sequential()).build().unwrap();
        let id = &waiting(thread.call(&[&agent], go()).await)[0];
        thread.call(&[&agent], approve(id)).await.unwrap();
        assert_eq!(order.take(), [80, 0]);
    }
}

async fn a_structured_call_resumes_through_any_entry_point(host: Host) {
    for is_typed in [true, false] {
        for thread in Thread::both(&host) {
            let model = script![
                asking([refund_of(8)]),
                Reply::text("Eight."),
                Reply::text(r#"{"euros":8}"#)
            ];
            let agent = agent(model.clone())
                .tool(refund(&Log::default()).needs_approval())
                .build()
                .unwrap();
            let runtime = thread.runtime(&[&agent]);
            let id =
                &waiting(thread.keep(runtime.invoke_structured::<Refund>(thread.join(go())).await))
                    [0];
            if is_typed {
                let output = runtime.invoke_structured::<Refund>(thread.join(approve(id))).await;
                assert_eq!(output.unwrap().value().euros, 8);
            } else {
                assert_eq!(
                    thread.call(&[&agent], approve(id)).await.unwrap().text(),
                    r#"{"euros":8}"#
                );
            }
            let requests = model.requests();
            assert!(
                requests[2]
                    .output_schema()
                    .is_some_and(|it| Some(it) == requests[0].output_schema())
            );
        }
    }
}

async fn a_stream_ends_with_what_is_pending(host: Host) {
    let runtime = host.runtime(billing(asking([refund_of(80)]), &Log::default()));
    let mut stream = runtime.invoke_stream(go());
    let events: Vec<Value> = stream.by_ref().map(|event| json!(event)).collect().await;
    let [_, call, request, end] = &events[..] else { panic!("{events:?}") };
    assert_eq!(request["request"], end["pending"][0]);
    assert_eq!((&end["status"], stream.status()), (&json!("suspended"), InvokeStatus::Suspended));
    assert_eq!(
        (&end["pending"][0]["tool"], &end["pending"][0]["tool_call_id"]),
        (&json!("refund"), &call["id"])
    );

    let id = end["pending"][0]["id"].as_str().unwrap();
    let resumed = approve(id).conversation(stream.output().await.unwrap_err().into_conversation());
    let types: Vec<String> =
        runtime.invoke_stream(resumed).map(|event| type_of(&event)).collect().await;
    assert_eq!(types, ["tool_call", "tool_result", "text", "model_reply", "end"]);
}

async fn a_handle_suspends_and_hands_back_its_steering(host: Host) {
    let steer = Hook::new(|_| {
        InvokeContext::current().steering().push("Hurry.").unwrap();
        ready(Ok(Decision::allow()))
    });
    let runtime = host.runtime(billing(asking([refund_of(80)]), &Log::default()).hook(steer));
    let handle = runtime.invoke_async(go());
    let control = handle.control();
    let error = handle.await.unwrap_err();
    assert_eq!(
        (control.status(), error.undelivered()),
        (InvokeStatus::Suspended, &["Hurry.".into()][..])
    );
    assert!(runtime.shutdown(Duration::ZERO).await.cancelled().is_empty());
}

async fn a_pending_id_differs_where_the_models_call_id_does_not(host: Host) {
    let same =
        ScriptedModel::from_fn(|_| asking([ToolCall::new("c1", "refund", r#"{"euros":1}"#)]));
    let paid = Log::default();
    let runtime = host.runtime(agent(same).tool(refund(&paid).needs_approval()));
    let first = runtime.invoke(go()).await.unwrap_err();
    let again = || approve(first.pending()[0].id());
    let second =
        runtime.invoke(again().conversation(first.conversation().clone())).await.unwrap_err();
    let third =
        runtime.invoke(again().conversation(second.conversation().clone())).await.unwrap_err();
    assert!(second.pending() != first.pending() && third.pending() == second.pending());
    assert_eq!(paid.take(), [1]);
}

async fn an_answer_can_come_through_invoke_generate(host: Host) {
    let paid = Log::default();
    let runtime = host.runtime(billing(asking([refund_of(80)]), &paid));
    let error = runtime.invoke(go()).await.unwrap_err();
    runtime
        .invoke_generate(
            approve(error.pending()[0].id()).conversation(error.conversation().clone()),
        )
        .await
        .unwrap();
    assert_eq!(paid.take(), [80]);
}
