//! Where a request goes, which key it carries, and where keys never show.

use std::sync::Arc;

use futures::executor::block_on;
use invocant_core::*;
use invocant_providers::{Anthropic, OpenAiChat, OpenAiResponses};

use crate::support::child::is_child_with;
use crate::support::*;

fn ask(model: &dyn Model) -> Result<Reply, ModelError> {
    block_on(model.reply(ModelRequest::new(&[Message::user("Go.")])))
}

/// The last request's URL and its headers that can carry a key.
fn destination(mock: &Mock) -> String {
    let request = mock.requests().pop().unwrap();
    let header =
        |name| Some(format!(" {name}: {}", request.headers().get(name)?.to_str().unwrap()));
    let keys = ["authorization", "x-api-key", "api-key"].into_iter().filter_map(header);
    format!("{}{}", request.uri(), String::from_iter(keys))
}

fn destinations_from_environment() -> [String; 3] {
    PROTOCOLS.map(|protocol| {
        let mock = Mock::new(protocol, []);
        let model: Arc<dyn Model> = match protocol {
            Chat => Arc::new(OpenAiChat::from_env(mock.clone(), "m").unwrap()),
            Responses => Arc::new(OpenAiResponses::from_env(mock.clone(), "m").unwrap()),
            Messages => Arc::new(Anthropic::from_env(mock.clone(), "m").unwrap()),
            Gemini | Converse => unreachable!(),
        };
        ask(&model).map_or_else(|error| error.to_string(), |_| destination(&mock))
    })
}

#[test]
fn keys_in_the_environment_go_to_the_vendors() {
    if is_child_with(|| {
        vec![
            ("OPENAI_API_KEY", "one\n".into()),
            ("ANTHROPIC_API_KEY", "two".into()),
            ("OPENAI_BASE_URL", "".into()),
        ]
    }) {
        assert_eq!(
            destinations_from_environment(),
            [
                "https://api.openai.com/v1/chat/completions authorization: Bearer one",
                "https://api.openai.com/v1/responses authorization: Bearer one",
                "https://api.anthropic.com/v1/messages x-api-key: two",
            ]
        );
    }
}

#[test]
fn a_server_named_in_the_environment_needs_no_key() {
    let urls = [
        ("OPENAI_BASE_URL", "http://a.invalid/v1/"),
        ("ANTHROPIC_BASE_URL", "http://b.invalid"),
        ("ANTHROPIC_AUTH_TOKEN", "t"),
    ];
    if is_child_with(|| urls.map(|(name, value)| (name, value.into())).into()) {
        assert_eq!(
            destinations_from_environment(),
            [
                "http://a.invalid/v1/chat/completions",
                "http://a.invalid/v1/responses",
                "http://b.invalid/v1/messages authorization: Bearer t",
            ]
        );
    }
}

#[test]
fn with_no_key_in_the_environment_a_vendor_is_sent_nothing_and_the_variable_is_named() {
    if is_child_with(Vec::new) {
        let variables = ["OPENAI_API_KEY", "OPENAI_API_KEY", "ANTHROPIC_API_KEY"];
        for (error, variable) in destinations_from_environment().iter().zip(variables) {
            assert!(
                error.starts_with("there is no API key") && error.contains(variable),
                "{error}"
            );
        }
    }
}

#[test]
fn headers_query_and_the_keys_header_can_be_set() {
    for (protocol, path) in PROTOCOLS.into_iter().zip(["chat/completions", "responses", "messages"])
    {
        let mock = Mock::new(protocol, []);
        let model = model!(protocol, mock, |model| {
            let model = model
                .query("a b", "c&d=é")
                .unwrap()
                .base_url("https://x.invalid:8/v1?v=1")
                .unwrap();
            model.api_key_header("api-key").unwrap().api_key("k").header("X-Title", "Mine").unwrap()
        });
        ask(&model).unwrap();
        assert_eq!(
            destination(&mock),
            format!("https://x.invalid:8/v1/{path}?v=1&a%20b=c%26d%3D%C3%A9 api-key: k")
        );
        let headers = mock.requests()[0].headers().clone();
        assert_eq!(
            (&headers["x-title"], &headers["content-type"]),
            (&"Mine".parse().unwrap(), &"application/json".parse().unwrap())
        );
        assert_eq!(headers.contains_key("anthropic-version"), protocol == Messages);
    }
}

struct TenantKey(&'static str);

#[test]
fn each_tenant_uses_its_own_key_and_one_without_does_not_get_the_services() {
    for protocol in PROTOCOLS {
        let mock = Mock::new(protocol, []);
        let model = model!(protocol, mock, |model| {
            model
                .api_key("service")
                .api_key_from(|context| Some(context.extension::<TenantKey>()?.0.into()))
        });
        let runtime = Runtime::builder()
            .agent(Agent::builder("a", model.clone()).build().unwrap())
            .build()
            .unwrap();
        let call = || Invocation::new("a", "Go.");
        for key in ["alice", "bob"] {
            block_on(runtime.invoke(call().extension(TenantKey(key)))).unwrap();
            assert!(destination(&mock).ends_with(key));
        }
        for call in [
            call(),
            call().extension(TenantKey(" ")),
            call().extension(TenantKey("a\r\nx-evil: 1")),
        ] {
            let error = block_on(runtime.invoke(call)).unwrap_err();
            assert_eq!(error.model_error().unwrap().kind(), ModelErrorKind::Authentication);
        }
        assert_eq!(ask(&model).unwrap_err().kind(), ModelErrorKind::Authentication);
        assert_eq!(mock.requests().len(), 2);
    }
}

#[test]
fn keys_show_in_no_debug_output_and_no_error_that_quotes_them() {
    let echo = r#"{"error":{"message":"Wrong: hunter-1, hunter-2, hunter-3."}}"#;
    let mock = Mock::new(Chat, [Canned::ok(echo).status(401), Canned::ok(echo)]);
    let model = OpenAiChat::new(mock.clone(), "m").base_url(URL).unwrap().api_key("hunter-1");
    let model =
        model.header("x-gateway-token", "hunter-2").unwrap().query("key", "hunter-3").unwrap();
    let errors = [ask(&model), ask(&model)].map(Result::unwrap_err);
    let shown = format!("{model:?} {errors:?} {:?}", mock.requests()[0].headers());
    assert!(
        shown.contains("Wrong: [hidden], [hidden], [hidden].") && !shown.contains("hunter"),
        "{shown}"
    );
}

#[test]
fn settings_that_cannot_work_are_refused_without_showing_them() {
    let model = OpenAiChat::new(Mock::new(Chat, []), "m");
    let urls = [
        "",
        "hunter:8080/v1",
        "ftp://hunter/v1",
        "https://me:hunter@x.invalid",
        "http://x:hunter/",
        "http://x:99999",
    ];
    let mut results = Vec::from(urls.map(|url| model.clone().base_url(url)));
    results.extend([
        model.clone().header("x", "hunter\r\ny: z"),
        model.clone().header("x: hunter", ""),
    ]);
    for result in results {
        assert!(!format!("{:?}", result.unwrap_err()).contains("hunter"));
    }
}
