//! A server's questions for the user.

use std::time::Duration;

use futures::StreamExt;
use futures::executor::block_on;
use futures::future::{Either, select};
use invocant_core::{Agent, Answer, EventKind, Invocation, Reply};
use invocant_mcp::{McpErrorKind, McpServer};
use invocant_testing::ScriptedModel;
use serde_json::{Value, json};

use crate::serve::{Http, command};
use crate::support::{Host, agent, answering, both, call, go, kind, result};

on_each_executor!(a_question_suspends_the_call_and_the_server_gets_its_answer);

const PAGE: &str = "https://app.example/connect?id=7";

fn form() -> Value {
    let fields = json!({"who": {"type": "string"}, "seats": {"type": "integer", "default": 2}});
    json!({"message": "Who?", "requestedSchema": {"type": "object", "properties": fields}})
}

/// Two rounds of two questions each.
fn rounds() -> Value {
    let question = json!({"method": "elicitation/create", "params": form()});
    json!({"rounds": 2, "ask": {"a": question, "b": question}})
}

fn ada() -> Answer {
    Answer::result(r#"{"who": "Ada"}"#)
}

async fn a_question_suspends_the_call_and_the_server_gets_its_answer(host: Host) {
    for (modern, tool, arguments, asked) in
        [(false, "ask", form(), 1), (true, "rounds", rounds(), 4)]
    {
        for (server, http) in both(json!({"names": [tool], "modern": modern})) {
            let mcp = server.named("desk").prefix("").allow_questions().connect().await.unwrap();
            for (answer, parts) in [
                (ada(), &[r#""action":"accept""#, r#""who":"Ada""#, r#""seats":2"#][..]),
                (Answer::deny("no"), &[r#"{"action":"decline"}"#]),
                (Answer::result("Ada"), &[r#"{"action":"cancel"}"#]),
            ] {
                let agent = agent(&mcp, tool, arguments.clone());
                let (result, questions) = answering(&host.runtime(), agent, answer).await;
                assert!(
                    parts.iter().all(|it| result.content().text().contains(it)),
                    "{}",
                    result.content().text()
                );
                assert_eq!(questions.len(), asked);
                assert!(questions[0]["server"].as_str().unwrap().starts_with("\"desk\""));
                assert_eq!(questions[0]["message"], "Who?");
                assert_eq!(questions[0]["schema"], form()["requestedSchema"]);
            }
            if let Some(http) = http {
                assert_eq!(http.requests_with("tools/call").len(), if modern { 9 } else { 3 });
            }
        }
    }
}

#[test]
fn another_process_goes_on_with_a_newer_servers_question_and_never_repeats_an_older_ones_call() {
    for (modern, tool, arguments, text, sent) in [
        (true, "rounds", json!({"rounds": 1, "ask": {"a": rounds()["ask"]["a"]}}), "Ada", 2),
        (false, "ask", form(), "may have taken effect", 1),
    ] {
        let http = Http::start(json!({"names": [tool], "modern": modern}));
        let connect = || block_on(McpServer::http(&http.url).allow_questions().connect()).unwrap();
        let (first, runtime) = (connect(), Host::Bare.runtime());
        let error = block_on(runtime.invoke(go(agent(&first, tool, arguments)))).unwrap_err();
        drop(first);

        let (second, id) = (connect(), error.pending()[0].id().to_owned());
        let agent = agent(&second, tool, json!({}));
        let resume = Invocation::new(agent.build().unwrap(), "").answer(id, ada());
        let output =
            block_on(runtime.invoke(resume.conversation(error.into_conversation()))).unwrap();
        assert!(result(&output).content().text().contains(text));
        assert_eq!(http.requests_with("tools/call").len(), sent);
    }
}

#[test]
fn a_question_never_reaches_another_users_call() {
    for (server, http) in both(json!({"names": ["ask"]})) {
        let mcp = block_on(server.allow_questions().connect()).unwrap();
        let runtime = Host::Bare.runtime();
        let other = runtime.invoke(go(agent(&mcp, "hang", json!({}))).session_id("grace"));
        let own = Box::pin(async {
            call(&mcp, "await", json!({})).await.unwrap();
            answering(&runtime, agent(&mcp, "ask", form()), ada()).await.0
        });
        let Either::Right((result, _)) = block_on(select(Box::pin(other), own)) else { panic!() };
        // Only HTTP says which request a question belongs to.
        let expected = if http.is_some() { "Ada" } else { r#""action":"cancel""# };
        assert!(result.content().text().contains(expected), "{}", result.content().text());
    }
}

#[test]
fn a_question_that_may_be_for_anothers_cancelled_request_reaches_nobody() {
    let server = McpServer::stdio(command(json!({"names": ["ask"]})));
    let (mcp, runtime) =
        (block_on(server.allow_questions().connect()).unwrap(), Host::Bare.runtime());
    let other = runtime.invoke(go(agent(&mcp, "hang", json!({}))).session_id("grace"));
    drop(block_on(select(Box::pin(other), Box::pin(call(&mcp, "await", json!({}))))));
    block_on(call(&mcp, "await", json!({"cancelled": true}))).unwrap();
    let (_, questions) = block_on(answering(&runtime, agent(&mcp, "ask", form()), ada()));
    assert!(questions.is_empty());
}

#[test]
fn a_childs_question_is_answered_through_its_parent() {
    let http = Http::start(json!({"names": ["ask"]}));
    let mcp = block_on(McpServer::http(&http.url).allow_questions().connect()).unwrap();
    let child = ScriptedModel::from_fn(|request| match request.messages().get(2) {
        None => Reply::tool_call("ask", &form().to_string()),
        Some(result) => Reply::text(result.text()),
    });
    let child = Agent::builder("clerk", child).toolset(mcp.toolset()).build().unwrap();
    let parent = agent(&mcp, "clerk", json!({"input": "Go"})).tool(child.as_tool());
    let (result, _) = block_on(answering(&Host::Bare.runtime(), parent, ada()));
    assert!(result.content().text().contains("Ada"), "{}", result.content().text());
    assert_eq!(http.requests_with("tools/call").len(), 1);
}

#[test]
fn cancelling_a_call_that_waits_for_an_answer_cancels_its_request() {
    for (server, _http) in both(json!({"names": ["ask"]})) {
        let mcp = block_on(server.allow_questions().connect()).unwrap();
        let waits = go(agent(&mcp, "ask", form())).wait_for_answers(Duration::from_secs(3600));
        let mut events = Host::Bare.runtime().invoke_stream(waits);
        while let Some(event) = block_on(events.next()) {
            if matches!(event.kind(), EventKind::Request { .. }) {
                events.cancel();
            }
        }
        let seen = block_on(call(&mcp, "await", json!({"cancelled": true})));
        assert_eq!(seen.unwrap().text(), "seen");
    }
}

fn guarded(url: &str) -> Http {
    let page = json!({"mode": "url", "elicitationId": "7", "url": url, "message": "Link it."});
    let guard = json!({"code": -32042, "message": "More.", "data": {"elicitations": [page]}});
    Http::start(json!({"names": ["guarded"], "guard": guard}))
}

#[test]
fn a_page_that_the_user_must_visit_is_in_the_error() {
    let (http, text) =
        (guarded(PAGE), format!("not run: the user must first open {PAGE} (Link it.)"));
    let mcp = block_on(McpServer::http(&http.url).connect()).unwrap();
    let error = block_on(call(&mcp, "guarded", json!({}))).unwrap_err();
    assert_eq!((error.model_text(), kind(&error)), (&*text, McpErrorKind::Unauthorized));
    assert!(http.requests_with("elicitation").is_empty(), "questions were not allowed");

    let mcp = block_on(McpServer::http(&http.url).allow_questions().connect()).unwrap();
    let agent = agent(&mcp, "guarded", json!({}));
    let (result, _) = block_on(answering(&Host::Bare.runtime(), agent, Answer::deny("no")));
    assert_eq!(result.content().text(), text);
    assert_eq!(http.requests_with("tools/call").len(), 2);
}

#[test]
fn a_request_goes_on_once_the_user_has_visited_its_page() {
    let (http, runtime) = (guarded(PAGE), Host::Bare.runtime());
    let mcp = block_on(McpServer::http(&http.url).allow_questions().connect()).unwrap();
    let error = block_on(runtime.invoke(go(agent(&mcp, "guarded", json!({}))))).unwrap_err();
    let request = &error.pending()[0];
    assert_eq!(request.question().unwrap()["url"], PAGE);
    http.set("guard", Value::Null);
    let output =
        block_on(runtime.invoke(error.resume().answer(request.id(), Answer::result("ok"))));
    assert_eq!(result(&output.unwrap()).content().text(), "done");
}

#[test]
fn only_a_web_page_is_put_to_the_user() {
    let http = guarded("file:///page.html");
    let mcp = block_on(McpServer::http(&http.url).allow_questions().connect()).unwrap();
    assert_eq!(block_on(Host::Bare.ask(&mcp, "guarded", json!({}))).content().text(), "More.");
}
