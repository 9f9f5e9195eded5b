//! What a tool adds to a request: a preview, or a question of its own.

use crate::prelude::*;
use crate::refunds::{Refund, asking, refund, refund_of, resume, waiting};

everywhere!(
    a_request_has_its_tools_preview_and_a_failed_one_asks_nobody,
    a_tool_asks_and_runs_again_with_each_answer,
    a_tool_that_asks_without_end_is_stopped,
);

async fn a_request_has_its_tools_preview_and_a_failed_one_asks_nobody(host: Host) {
    let preview = |Refund { euros }| {
        ready(if euros > 0 {
            Ok(json!({ "left": 100 - euros }))
        } else {
            Err(ToolError::message("too little"))
        })
    };
    let pay = refund(&Log::default()).needs_approval().with_preview(preview);
    let top = agent(script![asking([refund_of(0), refund_of(80)])]).tool(pay);
    let error = host.runtime(top).invoke(go()).await.unwrap_err();
    assert_eq!(
        Vec::from_iter(error.pending().iter().map(Pending::preview)),
        [Some(&json!({ "left": 20 }))]
    );
    assert_eq!(results(error.conversation())[0], "too little");
}

/// Asks so many times, and gives all the replies.
fn asks(times: usize) -> Tool {
    tool("asks", &(), move |()| async move {
        let context = InvokeContext::current();
        let mut replies =
            context.tool_answer().and_then(|it| it.state().as_array().cloned()).unwrap_or_default();
        replies.extend(
            context.tool_answer().map(|it| json!(it.reply().map_or_else(|why| why, Content::text))),
        );
        match replies.len() {
            asked if asked < times => Err(ToolError::ask(json!(asked), replies.into())),
            _ => Ok(Value::from(replies).to_string()),
        }
    })
}

async fn a_tool_asks_and_runs_again_with_each_answer(host: Host) {
    for thread in Thread::both(&host) {
        let top = calling(asks(4).needs_approval()).build().unwrap();
        let id = &waiting(thread.call(&[&top], go()).await)[0];
        let mut outcome = thread.call(&[&top], resume().answer(id, Answer::approve())).await;
        for (asked, answer) in
            [Answer::result("a"), Answer::deny("no"), Answer::result("c"), Answer::result("d")]
                .into_iter()
                .enumerate()
        {
            let error = outcome.unwrap_err();
            assert_eq!(error.pending()[0].question(), Some(&json!(asked)));
            outcome = thread.call(&[&top], resume().answer(error.pending()[0].id(), answer)).await;
        }
        assert_eq!(results(outcome.unwrap().conversation()), [r#"["a","no","c","d"]"#]);
    }
}

async fn a_tool_that_asks_without_end_is_stopped(host: Host) {
    let (mut stream, mut asked) = (host.runtime(calling(asks(usize::MAX))).invoke_stream(go()), 0);
    while let Some(event) = stream.next().await {
        if let EventKind::Request { request, .. } = event.kind() {
            stream.answer(request.id(), Answer::result("")).unwrap();
            asked += 1;
        }
    }
    assert!(
        asked == 32
            && results(stream.output().await.unwrap().conversation())[0].starts_with("blocked: ")
    );
}
