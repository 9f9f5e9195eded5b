//! What `RewriteText` hides beside a reply's text, and what it leaves as it was.

use invocant::message::{Citation, ProviderToolCall, Source};
use invocant::middleware::{RewriteText, Summarize};

use crate::prelude::*;

everywhere!(
    a_summary_is_rewritten_whichever_middleware_comes_first,
    keys_and_repeated_keys_are_rewritten_and_all_else_stays_byte_for_byte,
    citations_move_with_their_text,
    quotes_and_the_arguments_of_a_providers_tool_are_rewritten,
);

const CARD: &str = "4111111111111111";

fn hide() -> RewriteText {
    RewriteText::new(|text| text.replace(CARD, "[card]"))
}

async fn rewritten(host: &Host, reply: Reply) -> Reply {
    let runtime = host.runtime(agent(script![reply, done()]).middleware(hide()));
    let output = runtime.invoke(go()).await.unwrap();
    output.conversation().messages()[1].as_reply().unwrap().clone()
}

async fn a_summary_is_rewritten_whichever_middleware_comes_first(host: Host) {
    for rewrites_first in [true, false] {
        let summarizer = ScriptedModel::from_fn(|_| Reply::text(format!("The card is {CARD}.")));
        let (model, summarize) = (script![done(), done()], Summarize::new(summarizer, 1000));
        let agent = match rewrites_first {
            true => agent(model.clone()).middleware(hide()).middleware(summarize),
            false => agent(model.clone()).middleware(summarize).middleware(hide()),
        };
        let earlier = [Message::user("word ".repeat(2000)), done().into()];
        let call = go().conversation(earlier.into_iter().collect());
        let output = host.runtime(agent).invoke(call).await.unwrap();
        let stored = serde_json::to_string(output.conversation()).unwrap();
        assert!(stored.contains("The card is [card].") && !stored.contains(CARD));
        assert!(model.requests()[0].messages()[0].text().ends_with("The card is [card]."));
    }
}

async fn keys_and_repeated_keys_are_rewritten_and_all_else_stays_byte_for_byte(host: Host) {
    let cases = [
        (r#"{"CARD": true}"#, r#"{"[card]": true}"#),
        (r#"{"a":"CARD","a":"x"}"#, r#"{"a":"[card]","a":"x"}"#),
        (
            r#"{"z":12345678901234567890123, "b":[CARD,1.10,-1e400,"\u00e9\""]}"#,
            r#"{"z":12345678901234567890123, "b":["[card]",1.10,-1e400,"\u00e9\""]}"#,
        ),
        (r#"{"a":"\u0034111111111111111"}"#, r#"{"a":"[card]"}"#),
        (r#"{"a":"CARD"#, r#"{"a":"[card]"#),
    ];
    for (written, expected) in cases {
        let reply = rewritten(&host, Reply::tool_call("a", &written.replace("CARD", CARD))).await;
        assert_eq!(reply.tool_calls()[0].arguments(), expected);
    }
}

async fn citations_move_with_their_text(host: Host) {
    let text = format!("Één. Card {CARD} is old. Twee. Card {CARD} is new. Drie.");
    let cite = |part: &str| {
        let start = text.find(part).unwrap();
        Citation::new(Source::new()).with_range(start..start + part.len())
    };
    let parts =
        ["Één.", "Twee.", "Drie.", &format!("Card {CARD} is new."), "Card 4111", "11 is old."];
    let reply = rewritten(&host, Reply::text(&text).with_citations(parts.map(cite))).await;
    let cited = reply.citations().iter().map(|it| &reply.content().text()[it.range().unwrap()]);
    assert_eq!(
        Vec::from_iter(cited),
        ["Één.", "Twee.", "Drie.", "Card [card] is new.", "Card [card]", "[card] is old."]
    );
}

async fn quotes_and_the_arguments_of_a_providers_tool_are_rewritten(host: Host) {
    let search = ProviderToolCall::new("s", "web_search", &format!(r#"{{"query":"{CARD}"}}"#));
    let citation = Citation::new(Source::new()).with_quote(format!("Card {CARD}"));
    let reply = done().with_provider_tool_call(search).with_citation(citation);
    let mut stream = host.runtime(agent(script![reply]).middleware(hide())).invoke_stream(go());
    let events: Vec<Value> = stream.by_ref().map(|event| json!(event)).collect().await;
    assert!(events.iter().any(|event| event["type"] == "provider_tool_call"));
    assert!(!json!(events).to_string().contains(CARD), "{events:?}");
    let output = stream.output().await.unwrap();
    let stored = output.conversation().messages()[1].as_reply().unwrap();
    assert_eq!(stored.provider_tool_calls()[0].arguments(), r#"{"query":"[card]"}"#);
    assert_eq!(stored.citations()[0].quote(), Some("Card [card]"));
}
