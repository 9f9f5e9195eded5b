//! Values that tools and hooks keep with a session.

use invocant::store::{Fork, HistoryStore, InMemoryStore, Session};

use crate::durable_children::delegate;
use crate::prelude::*;
use crate::refunds::{asking, refund, refund_of, resume, waiting};
use crate::stores::stored;

everywhere!(
    a_hook_remembers_always_across_restarts_and_for_children,
    a_child_has_conversation_values_of_its_own,
    values_outlast_a_cut_and_go_with_an_edit_or_a_fork,
);

fn ask_once() -> Hook {
    Hook::new(|call| async move {
        let context = InvokeContext::current();
        let values = context.session_values().ok_or("not in a tool call")?;
        if context.is_approved_always() {
            values.set(call.name(), true)?;
        }
        let is_allowed = call.name() != "refund" || values.get(call.name()).is_some();
        Ok(if is_allowed { Decision::allow() } else { Decision::ask("it pays") })
    })
}

/// Counts its runs in the conversation's values.
fn count() -> Tool {
    tool("count", &(), |()| async {
        let context = InvokeContext::current();
        let values = context.conversation_values().unwrap();
        let count = values.get("count").and_then(|it| it.as_u64()).unwrap_or(0) + 1;
        assert!(values.set("large", "x".repeat(5000)).is_err());
        values.set("count", count).map(|()| count.to_string())
    })
}

async fn a_hook_remembers_always_across_restarts_and_for_children(host: Host) {
    for thread in Thread::both(&host) {
        let paid = Log::default();
        let clerk =
            script![asking([refund_of(1)]), asking([refund_of(2)]), asking([refund_of(3)]), done()];
        let clerk = Agent::builder("clerk", clerk).tool(refund(&paid)).build().unwrap();
        let top =
            agent(script![asking([delegate("clerk")]), done(), asking([refund_of(4)]), done()]);
        let top = top.tools([clerk.as_tool(), refund(&paid)]).hook(ask_once()).build().unwrap();
        let id = &waiting(thread.call(&[&top], go()).await)[0];
        let id = &waiting(thread.call(&[&top], resume().answer(id, Answer::approve())).await)[0];
        thread.call(&[&top], resume().answer(id, Answer::approve().always())).await.unwrap();
        let output = thread.call(&[&top], go()).await.unwrap();
        assert_eq!(
            (paid.take(), output.conversation().value("refund")),
            (vec![1, 2, 3, 4], Some(json!(true)))
        );
    }
}

async fn a_child_has_conversation_values_of_its_own(host: Host) {
    let child =
        Agent::builder("clerk", script![calls(&["count"]), done()]).tool(count()).build().unwrap();
    let top =
        agent(script![calls(&["count"]), asking([delegate("clerk")]), calls(&["count"]), done()]);
    let output = host.runtime(top.tools([count(), child.as_tool()])).invoke(go()).await.unwrap();
    assert_eq!(results(output.conversation()), ["1", "Done.", "2"]);
    assert_eq!(results(output.conversation().children()[0].conversation()), ["1"]);
}

async fn values_outlast_a_cut_and_go_with_an_edit_or_a_fork(host: Host) {
    let model = ScriptedModel::from_fn(|request| {
        match request.messages().last().unwrap().as_tool_result() {
            Some(result) => Reply::text(result.content().text()),
            None => calls(&["count"]),
        }
    });
    let store = InMemoryStore::new();
    let top = agent(model).tool(count()).middleware(middleware::Window::new(700)).build().unwrap();
    let runtime = stored(&host, store.clone(), &top);
    let say =
        async |call: Invocation, session| runtime.invoke(call.session_id(session)).await.unwrap();
    for count in 1..=4 {
        let output = say(
            Invocation::new("agent", "word ".repeat(200)).client_message_id(format!("m{count}")),
            "s",
        )
        .await;
        assert_eq!(
            (output.text(), output.conversation().is_whole() && count == 4),
            (&*count.to_string(), false)
        );
    }
    assert_eq!(say(Invocation::new("agent", "No.").replacing("m3"), "s").await.text(), "3");
    store.fork(Fork::new(Session::new("s"), Session::new("copy"))).await.unwrap();
    assert_eq!(say(go(), "copy").await.text(), "1");
}
