//! From `VENDOR/NAME` to a model. The mock answers from memory, so no vendor's URL is ever opened.

use invocant_core::Model;

use crate::support::child::is_child_with;
use crate::support::*;

/// Where a request for this name goes, and the key that it carries.
fn destination(protocol: Protocol, name: &str) -> String {
    let mut talk = Talk::new(protocol);
    talk.model = invocant_providers::model(talk.mock.clone(), name).unwrap();
    if let Err(error) = talk.call("Go.", |call| call) {
        return error.model_error().unwrap().to_string();
    }
    let request = talk.mock.requests().remove(0);
    let keys = request.headers().values().filter(|value| value.is_sensitive());
    format!("{} {}", request.uri(), String::from_iter(keys.map(|key| key.to_str().unwrap())))
}

#[test]
fn each_vendor_has_its_own_url_and_its_own_key() {
    let variables = [
        ("OPENAI_API_KEY", "one"),
        ("ANTHROPIC_API_KEY", "two"),
        ("GEMINI_API_KEY", "three"),
        ("AWS_BEARER_TOKEN_BEDROCK", "four"),
        ("AWS_REGION", "eu-central-1"),
        ("OPENROUTER_API_KEY", "five"),
        ("AZURE_OPENAI_ENDPOINT", "https://mine.openai.azure.com/"),
        ("AZURE_OPENAI_API_KEY", "six"),
        ("GOOGLE_CLOUD_PROJECT", "p"),
        ("CLOUDSDK_AUTH_ACCESS_TOKEN", "seven"),
        ("CLOUD_ML_REGION", "us-east5"),
        ("ANTHROPIC_FOUNDRY_RESOURCE", "mine"),
        ("ANTHROPIC_FOUNDRY_API_KEY", "eight"),
        ("VLLM_BASE_URL", "http://gpu.invalid/v1"),
    ];
    if !is_child_with(|| variables.map(|(name, value)| (name, value.into())).into()) {
        return;
    }
    let cases = [
        (Responses, "openai/m", "https://api.openai.com/v1/responses Bearer one"),
        (Chat, "openai-chat/m", "https://api.openai.com/v1/chat/completions Bearer one"),
        (Messages, "anthropic/m", "https://api.anthropic.com/v1/messages two"),
        (
            Gemini,
            "google/m",
            "https://generativelanguage.googleapis.com/v1beta/models/m:streamGenerateContent?alt=sse three",
        ),
        (
            Converse,
            "bedrock/a/m:0",
            "https://bedrock-runtime.eu-central-1.amazonaws.com/model/a%2Fm%3A0/converse-stream Bearer four",
        ),
        (Chat, "openrouter/a/m", "https://openrouter.ai/api/v1/chat/completions Bearer five"),
        (Responses, "azure/m", "https://mine.openai.azure.com/openai/v1/responses Bearer six"),
        (
            Gemini,
            "vertex/m",
            "https://aiplatform.googleapis.com/v1/projects/p/locations/global/publishers/google/models/m:streamGenerateContent?alt=sse Bearer seven",
        ),
        (
            Messages,
            "vertex/claude-haiku-4-5@20251001",
            "https://us-east5-aiplatform.googleapis.com/v1/projects/p/locations/us-east5/publishers/anthropic/models/claude-haiku-4-5@20251001:streamRawPredict Bearer seven",
        ),
        (
            Messages,
            "foundry/claude-opus-5-5",
            "https://mine.services.ai.azure.com/anthropic/v1/messages eight",
        ),
        (Chat, "ollama/m:7b", "http://localhost:11434/v1/chat/completions "),
        (Chat, "vllm/m", "http://gpu.invalid/v1/chat/completions "),
        (Chat, "groq/m", "there is no API key for api.groq.com: set GROQ_API_KEY, or call api_key"),
    ];
    for (protocol, name, expected) in cases {
        assert_eq!(destination(protocol, name), expected);
    }
}

#[test]
fn vertex_in_all_of_the_eu_has_a_host_of_its_own() {
    let variables = [
        ("GOOGLE_CLOUD_PROJECT", "p"),
        ("GOOGLE_CLOUD_LOCATION", "eu"),
        ("CLOUDSDK_AUTH_ACCESS_TOKEN", "t"),
    ];
    if is_child_with(|| variables.map(|(name, value)| (name, value.into())).into()) {
        let start =
            "https://aiplatform.eu.rep.googleapis.com/v1/projects/p/locations/eu/publishers";
        assert!(destination(Gemini, "vertex/gemini-3.8-flash").starts_with(start));
        assert!(destination(Messages, "vertex/claude-sonnet-5-6").starts_with(start));
        assert_eq!(Talk::new(Gemini).at(start).model.provider(), "gcp.vertex_ai");
    }
}

#[test]
fn a_name_that_cannot_work_says_what_would() {
    if is_child_with(Vec::new) {
        let cases = [
            ("acme/m", "anthropic, google"),
            ("m", "VENDOR/NAME"),
            ("openai/", "VENDOR/NAME"),
            ("azure/m", "AZURE_OPENAI_ENDPOINT"),
            ("foundry/m", "ANTHROPIC_FOUNDRY_RESOURCE"),
        ];
        for (name, advice) in cases {
            assert!(
                invocant_providers::model(Mock::new(Chat, []), name)
                    .unwrap_err()
                    .to_string()
                    .contains(advice)
            );
        }
    }
}

#[test]
fn a_vendors_dialect_stays_behind_another_url() {
    let mut talk = Talk::new(Chat);
    talk.model = invocant_providers::model(talk.mock.clone(), "deepseek/ours")
        .unwrap()
        .base_url(URL)
        .unwrap()
        .api_key("key");
    talk.say("Go.");
    assert!(talk.sent_text().contains("reasoning_content"));
}
