//! Documents, audio, citations and arguments, on their way to a model and back.

use crate::prelude::*;
use invocant::message::{Audio, Citation, Document, ProviderToolCall, Source};

everywhere!(
    a_model_that_knows_no_attachments_gets_text_and_the_conversation_keeps_them,
    a_model_that_reads_attachments_gets_them,
    each_use_of_a_providers_tool_is_announced_once_with_its_sources,
);

/// A model as one was written before there were attachments or settings.
pub struct Plain(pub ScriptedModel);

impl Model for Plain {
    fn reply<'a>(&'a self, request: ModelRequest<'a>) -> BoxFuture<'a, Result<Reply, ModelError>> {
        self.0.reply(request)
    }
}

fn pdf() -> Document {
    Document::from_bytes("application/pdf", b"%PDF-1.7").with_name("terms.pdf")
}

fn question() -> Content {
    let notes = Document::from_bytes("text/markdown", "# Notes");
    Content::from("Read these.").with_document(pdf()).with_document(notes)
}

fn listening(model: impl Model) -> AgentBuilder {
    let sound = || Content::from(Audio::from_bytes("audio/wav", b"RIFF"));
    agent(model).tool(Tool::new("listen", "Listen", move |(): ()| ready(Ok(sound()))))
}

/// What the `left_out` events name.
pub async fn left_out(stream: &mut InvokeStream) -> Vec<String> {
    let what = |event: Event| match event.kind() {
        EventKind::LeftOut { what, .. } => Some(what.clone()),
        _ => None,
    };
    stream.filter_map(|event| ready(what(event))).collect().await
}

async fn a_model_that_knows_no_attachments_gets_text_and_the_conversation_keeps_them(host: Host) {
    let busy = overloaded().with_retry_after(Duration::ZERO);
    let model = script![calls(&["listen"]), Step::from(done()).after_failure(busy)];
    let runtime = host.runtime(listening(Plain(model.clone())));
    let mut stream = runtime.invoke_stream(Invocation::new("agent", question()));
    assert_eq!(left_out(&mut stream).await, ["a document", "a document", "audio"]);

    let sent = model.requests().pop().unwrap().messages().to_vec();
    let why = "is left out: the model does not read documents or audio.]";
    let expected = format!(
        "Read these.\n[Document \"terms.pdf\" (application/pdf) {why}\n[Document (text/markdown):]\n# Notes"
    );
    assert_eq!(sent[0].content(), &Content::from(expected));
    assert_eq!(sent[2].content(), &Content::from(format!("[Audio (audio/wav) {why}")));

    let kept = stream.output().await.unwrap().into_conversation();
    assert_eq!(kept.messages()[0].content(), &question());
    assert_eq!(kept.messages()[2].content().audio()[0].base64(), "UklGRg==");
    assert_eq!(serde_json::from_value::<Conversation>(json!(kept)).unwrap(), kept);
}

async fn a_model_that_reads_attachments_gets_them(host: Host) {
    let model = script![done()];
    let runtime = host.runtime(listening(model.clone()));
    let mut stream = runtime.invoke_stream(Invocation::new("agent", pdf()));
    assert!(left_out(&mut stream).await.is_empty());
    assert_eq!(model.requests()[0].messages(), [Message::user(pdf())]);
}

/// Searches twice, and streams only the first search.
struct Searching;

impl Model for Searching {
    fn reply<'a>(&'a self, request: ModelRequest<'a>) -> BoxFuture<'a, Result<Reply, ModelError>> {
        Box::pin(async move {
            let source = Source::new().with_url("https://example.com/").with_title("Example");
            let search = |id| ProviderToolCall::new(id, "web_search", "{}");
            let first = search("s1").with_sources([source.clone()]);
            request.stream_provider_tool_call(&first).await;
            request.stream_text("Done.").await;
            let reply = done().with_provider_tool_call(first).with_provider_tool_call(search("s2"));
            let citation = Citation::new(source).with_range(0..4).with_quote("Done");
            Ok(reply.with_citation(citation).with_response_id("r1").with_model("m-1"))
        })
    }
}

async fn each_use_of_a_providers_tool_is_announced_once_with_its_sources(host: Host) {
    let mut stream = host.runtime(agent(Searching)).invoke_stream(go());
    let events: Vec<Value> = stream.by_ref().map(|event| json!(event)).collect().await;
    let types = Vec::from_iter(events.iter().map(|event| event["type"].as_str().unwrap()));
    assert_eq!(types.join(" "), "provider_tool_call text provider_tool_call model_reply end");
    assert_eq!(
        (&events[0]["sources"][0]["title"], &events[2]["id"]),
        (&json!("Example"), &json!("s2"))
    );
    assert!(events.iter().all(|event| serde_json::from_value::<Event>(event.clone()).is_ok()));

    let stored = json!(stream.output().await.unwrap().conversation());
    let stored: Conversation = serde_json::from_value(stored).unwrap();
    let reply = stored.messages()[1].as_reply().unwrap();
    assert_eq!((reply.response_id(), reply.model()), (Some("r1"), Some("m-1")));
    assert_eq!((reply.citations()[0].range(), reply.provider_tool_calls().len()), (Some(0..4), 2));
}

#[test]
fn only_arguments_that_a_strict_parser_reads_are_sent_back() {
    let nested = |depth| format!(r#"{{"a":{}{}}}"#, "[".repeat(depth), "]".repeat(depth));
    let sent = |arguments: &str| ToolCall::new("", "t", arguments).valid_arguments().to_owned();
    for good in
        [r#" {"text":"\ud83d\ude00","n":[-1.5e300,18446744073709551616,null,true]} "#, &nested(63)]
    {
        assert_eq!(sent(good), good);
    }
    let halves = [r#"{"text":"cut \ud83d"}"#, r#"{"\ude00":1}"#, r#"{"a":["\ud83d\u0041"]}"#];
    for bad in
        halves.into_iter().chain([r#"{"n":1e999}"#, "{} {}", "[]", "{\"a\":\"\n\"}", &nested(64)])
    {
        assert_eq!(sent(bad), "{}", "{bad}");
    }
}
