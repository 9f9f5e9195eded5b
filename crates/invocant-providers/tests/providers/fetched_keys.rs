//! Credentials from an async function.

use std::sync::Arc;
use std::time::Duration;

use futures::future::{join_all, pending};
use invocant_core::*;
use invocant_middleware::Fallback;
use invocant_providers::{AwsCredentials, Bedrock};

use crate::support::*;

struct Tenant(&'static str);

#[test]
fn each_request_fetches_its_own_tenants_key_while_others_wait() {
    for protocol in ALL {
        let barrier = Arc::new(smol::lock::Barrier::new(2));
        let talk = Talk::new(protocol).changed(|model| {
            model.fetch_api_key(move || {
                let barrier = barrier.clone();
                async move {
                    barrier.wait().await;
                    InvokeContext::current()
                        .extension::<Tenant>()
                        .map(|tenant| format!("key-of-{}", tenant.0))
                        .ok_or("no tenant")
                }
            })
        });
        let runtime = Runtime::builder().agent(talk.agent().build().unwrap()).build().unwrap();
        let calls = ["alice", "bob"]
            .map(|name| runtime.invoke(Invocation::new("a", name).extension(Tenant(name))));
        assert!(futures::executor::block_on(join_all(calls)).iter().all(Result::is_ok));
        assert_eq!(talk.mock.requests().len(), 4);
        for request in talk.mock.requests() {
            let key = request
                .headers()
                .values()
                .find(|value| value.is_sensitive())
                .unwrap()
                .to_str()
                .unwrap();
            assert!(
                String::from_utf8_lossy(request.body()).contains(key.rsplit('-').next().unwrap())
            );
        }
    }
}

#[test]
fn a_call_without_its_own_key_is_sent_neither_here_nor_to_a_fallback() {
    let changes: [fn(_) -> _; 3] = [
        |model: invocant_providers::HttpModel| {
            model.fetch_api_key(|| async { Err("the vault is sealed") })
        },
        |model| model.fetch_api_key(|| async { Ok::<_, ModelError>(String::new()) }),
        |model| model.api_key_from(|_| None),
    ];
    for change in changes {
        let (talk, platform) = (Talk::new(Responses).changed(change), Talk::new(Messages));
        let agent = talk.agent().middleware(Fallback::new(platform.model.clone())).build().unwrap();
        let error = futures::executor::block_on(
            Runtime::builder().build().unwrap().invoke(Invocation::new(agent, "Go.")),
        )
        .unwrap_err();
        assert_eq!(error.model_error().unwrap().kind(), ModelErrorKind::Authentication);
        assert!(talk.mock.requests().is_empty() && platform.mock.requests().is_empty());
    }
}

#[test]
fn a_function_that_never_returns_times_out() {
    let mut scene = Scene::new(Chat, []);
    scene.model = model!(Chat, scene.mock, |model| model
        .fetch_api_key(pending::<Result<String, ModelError>>));
    let played = scene.play();
    assert_eq!(
        (played.error().kind(), played.took),
        (ModelErrorKind::Timeout, Duration::from_secs(300))
    );
    assert!(played.error().to_string().contains("credentials"));
}

#[test]
fn a_fetched_key_that_the_server_quotes_is_hidden() {
    let mut talk = Talk::new(Gemini)
        .changed(|model| model.fetch_api_key(|| async { Ok::<_, ModelError>("hunter-1".into()) }));
    talk.mock.push(refusal(401, "hunter-1 has expired"));
    assert!(talk.fail("Go.").to_string().contains("[hidden] has expired"));
}

/// How many requests the operator's fallback gets when the server answers `talk` with this.
fn fallbacks_after(talk: &Talk, status: u16, message: &str) -> usize {
    let platform = Talk::new(Messages);
    talk.mock.push(refusal(status, message));
    let agent = talk.agent().middleware(Fallback::new(platform.model.clone())).build().unwrap();
    let runtime = Runtime::builder().build().unwrap();
    let result = futures::executor::block_on(runtime.invoke(Invocation::new(agent, "Go.")));
    assert_eq!(result.is_ok(), !platform.mock.requests().is_empty());
    platform.mock.requests().len()
}

const FAULTS_OF_A_KEY: [(u16, &str); 4] = [
    (401, "The key is revoked."),
    (400, "API key not valid."),
    (402, "Pay first."),
    (429, "You exceeded your current quota."),
];

#[test]
fn a_calls_own_key_that_is_refused_or_spent_does_not_put_it_on_the_fallbacks_key() {
    let chosen = ALL.map(|protocol| {
        Talk::new(protocol).changed(|model| model.api_key_from(|_| Some("junk".into())))
    });
    let fetched = Talk::new(Chat)
        .changed(|model| model.fetch_api_key(|| async { Ok::<_, ModelError>("junk".into()) }));
    let signed = on_bedrock(|model| {
        model.fetch_credentials(|| async { Ok::<_, ModelError>(AwsCredentials::new("a", "b")) })
    });
    for talk in chosen.iter().chain([&fetched, &signed]) {
        for (status, message) in FAULTS_OF_A_KEY {
            assert_eq!(fallbacks_after(talk, status, message), 0, "{message}");
        }
        assert!(fallbacks_after(talk, 503, "Overloaded.") > 0, "an outage is no fault of the key");
    }
    // Gemini says this of a key whose quota for the day is spent.
    let spent = "You exceeded your current quota. Please retry in 34s.";
    assert_eq!(fallbacks_after(&chosen[3], 429, spent), 0);
}

#[test]
fn the_operators_own_key_falls_back_when_it_is_refused_or_spent() {
    let signed = on_bedrock(|model| model.credentials(AwsCredentials::new("a", "b")));
    for talk in [Talk::new(Chat), signed] {
        for (status, message) in FAULTS_OF_A_KEY {
            assert!(fallbacks_after(&talk, status, message) > 0, "{message}");
        }
    }
}

fn on_bedrock(change: impl FnOnce(Bedrock) -> Bedrock) -> Talk {
    let talk = Talk::new(Converse);
    let model = change(Bedrock::new(talk.mock.clone(), current(Converse)));
    talk.changed(|_| model.into())
}
