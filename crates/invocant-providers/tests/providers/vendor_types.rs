//! Writes a varied set of requests, which `scripts/check-vendor-types` holds to the vendors' own SDKs.

use std::collections::BTreeMap;
use std::fmt::Write;

use futures::executor::block_on;
use invocant_core::message::{Audio, Document};
use invocant_core::model::{ProviderTool, ReasoningEffort};
use invocant_core::*;
use invocant_providers::{AwsCredentials, Bedrock};
use serde_json::json;

use crate::settings::every_setting;
use crate::support::*;

fn attachments(image_url: &str) -> Content {
    Content::from("See.")
        .with_image(Image::from_bytes("image/png", png(8, 8)))
        .with_image(Image::from_url(image_url))
        .with_document(Document::from_bytes("application/pdf", "%PDF-1.7").with_name("a.pdf"))
        .with_document(Document::from_url("application/pdf", "https://x.invalid/a.pdf"))
        .with_document(Document::from_text("Five days."))
        .with_audio(Audio::from_bytes("audio/wav", "RIFF"))
}

#[derive(serde::Deserialize, schemars::JsonSchema)]
#[expect(dead_code, reason = "only its schema matters")]
struct Answer {
    reasons: Option<Vec<String>>,
}

/// Calls that between them use every part of a request. One may fail for a setting that is refused.
fn exercise(talk: &mut Talk) {
    let asked = attachments(if talk.protocol == Converse {
        "s3://bucket/a.png"
    } else {
        "https://x.invalid/a.png"
    });
    let result = asked.clone().with_text("");
    talk.call("Try 3.", |call| call.note("It is late.")).unwrap();
    talk.tools
        .insert(0, Tool::new("look", "", move |(): ()| std::future::ready(Ok(result.clone()))));
    talk.say(asked);
    talk.tools.insert(
        0,
        Tool::new("fail", "Fails", |(): ()| async { Err::<(), _>(ToolError::message("no")) }),
    );
    talk.say("Go.");
    for choice in [ToolChoice::None, ToolChoice::Required, ToolChoice::named("f"), ToolChoice::Auto]
    {
        talk.choice = choice;
        _ = talk.call("Go.", |call| call);
    }
    for effort in [ReasoningEffort::Off, ReasoningEffort::Medium, ReasoningEffort::Max] {
        talk.extras.settings = every_setting().with_reasoning(effort);
        talk.say("Go.");
    }
    let search = ProviderTool::web_search().with_max_uses(2);
    let search = if matches!(talk.protocol, Responses | Messages) {
        search.with_allowed_domains(["docs.rs"])
    } else {
        search
    };
    talk.extras.provider_tools =
        vec![search, ProviderTool::web_fetch(), ProviderTool::code_execution()];
    talk.say("Go.");
    (talk.tools, talk.extras) = Default::default();
    talk.model = talk.model.clone().streaming(false);
    let call = Invocation::new(talk.agent().build().unwrap(), "Go.")
        .conversation(talk.conversation.clone());
    _ = block_on(Runtime::builder().build().unwrap().invoke_structured::<Answer>(call));
}

#[test]
#[ignore = "writes the file that WIRE_REQUESTS names"]
fn write_requests() {
    let older = [
        (Chat, "gpt-5.2"),
        (Chat, "gpt-6-luna"),
        (Chat, "gpt-audio"),
        (Responses, "gpt-5.4"),
        (Responses, "gpt-6.3-astra"),
        (Messages, "claude-haiku-4-5"),
        (Gemini, "gemini-2.5-flash"),
    ];
    let mut talks = Vec::from_iter(
        ALL.map(Talk::new)
            .into_iter()
            .chain(older.map(|(protocol, name)| Talk::with(protocol, name))),
    );
    let credentials = AwsCredentials::new("AKIDEXAMPLE", "example-secret");
    let signed = [
        ("us.amazon.nova-2-lite-v1:0", credentials.clone(), None),
        (
            "arn:aws:bedrock:eu-west-3:123456789012:application-inference-profile/a1",
            credentials.with_session_token("example/token=="),
            Some("http://127.0.0.1:9/a%20b?x=1"),
        ),
    ];
    for (name, credentials, url) in signed {
        let mut talk = Talk::new(Converse);
        let model = Bedrock::new(talk.mock.clone(), name)
            .region("eu-west-3")
            .unwrap()
            .credentials(credentials);
        talk.model = model.header("x-title", "two  spaces").unwrap().into();
        talks.push(url.into_iter().fold(talk, Talk::at));
    }

    let mut lines = String::new();
    for mut talk in talks {
        exercise(&mut talk);
        for (request, parsed) in talk.mock.requests().iter().zip(talk.mock.parsed()) {
            let headers = BTreeMap::from_iter(
                request
                    .headers()
                    .iter()
                    .map(|(name, value)| (name.as_str(), value.to_str().unwrap())),
            );
            let (protocol, body) =
                (format!("{:?}", parsed.protocol), str::from_utf8(request.body()).unwrap());
            let line = json!({"protocol": protocol, "model": parsed.model, "url": parsed.url, "headers": headers, "body": body});
            writeln!(lines, "{line}").unwrap();
        }
    }
    std::fs::write(std::env::var("WIRE_REQUESTS").expect("WIRE_REQUESTS must name a file"), lines)
        .unwrap();
}
