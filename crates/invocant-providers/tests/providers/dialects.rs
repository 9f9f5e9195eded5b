//! The table of dialects goes by host and name, and a user can correct it.

use invocant_core::Model;
use invocant_providers::{OpenAiChat, TransportOptions};

use crate::support::rig::Rig;
use crate::support::server::Server;
use crate::support::*;

#[test]
fn traces_name_the_true_provider_and_its_address() {
    let cases = [
        (Responses, "https://api.openai.com/v1", "openai", 443),
        (Chat, "https://mine.openai.azure.com/openai/v1", "azure.ai.openai", 443),
        (Chat, "https://api.groq.com/openai/v1", "groq", 443),
        (Chat, "http://notmistral.ai:81/v1", "openai", 81),
        (Messages, "https://api.deepseek.com/anthropic", "deepseek", 443),
        (
            Gemini,
            "https://europe-west4-aiplatform.googleapis.com/v1/projects/p/locations/europe-west4",
            "gcp.vertex_ai",
            443,
        ),
        (Converse, "http://localhost", "aws.bedrock", 80),
    ];
    for (protocol, url, provider, port) in cases {
        let model = Talk::new(protocol).at(url).model;
        let (host, given) = model.server_address().unwrap();
        assert_eq!((model.provider(), url.contains(host), given), (provider, true, port));
    }
}

#[test]
fn a_correction_holds_whether_it_comes_before_or_after_the_url() {
    let correct = |model: invocant_providers::HttpModel| {
        model.max_output_tokens(9).dialect(|dialect| {
            dialect.like("api.deepseek.com", "deepseek-v4-pro").max_completion_tokens(true)
        })
    };
    for mut talk in [
        Talk::with(Chat, "ours").changed(correct).at(URL),
        Talk::with(Chat, "ours").at(URL).changed(correct),
    ] {
        talk.say("Go.");
        assert!(
            talk.model.provider() == "deepseek" && talk.sent_text().contains("reasoning_content")
        );
        assert_eq!(talk.sent()["max_completion_tokens"], 9);
    }
}

#[test]
fn a_proxys_answer_for_a_local_model_names_the_proxy() {
    for rig in [Rig::tokio(), Rig::smol()] {
        let proxy = Server::start(None, |socket| {
            socket.write_all(b"HTTP/1.1 503 X\r\ncontent-length: 0\r\n\r\n")
        });
        let transport = rig.transport(&TransportOptions::new().proxy(&proxy.origin).unwrap());
        let model = OpenAiChat::new(transport, "m").base_url(URL).unwrap();
        let runtime =
            rig.runtime(invocant_core::Agent::builder("a", model).max_retries(0).build().unwrap());
        let call = runtime.invoke_async(invocant_core::Invocation::new("a", "Go."));
        let shown =
            futures::executor::block_on(call).unwrap_err().model_error().unwrap().to_string();
        assert!(
            shown.contains(proxy.origin.trim_start_matches("http://"))
                && shown.contains("NO_PROXY"),
            "{shown}"
        );
    }
}
