//! Against llama.cpp with a small real model, at the URL in `MODEL_SERVER`. The server must be
//! otherwise idle, so these run one at a time.

use std::sync::{Mutex, mpsc};

use bytes::Bytes;
use futures::TryStreamExt;
use futures::executor::block_on;
use invocant_core::*;
use invocant_providers::{SmolTransport, Transport, TransportOptions};
use serde_json::Value;

use crate::support::rig::{Rig, on_both_transports};
use crate::support::{PROTOCOLS, model};

on_both_transports![
    #[ignore = "needs the model server in MODEL_SERVER"]
    concurrent_calls_on_three_protocols_each_answer_from_their_own_session,
    #[ignore = "needs the model server in MODEL_SERVER"]
    a_cancel_in_mid_stream_ends_the_request_at_the_server,
];

static ALONE: Mutex<()> = Mutex::new(());

fn origin() -> String {
    let url = std::env::var("MODEL_SERVER").expect("MODEL_SERVER must be the model server's URL");
    url.trim_end_matches('/').trim_end_matches("/v1").to_owned()
}

fn direct() -> TransportOptions {
    TransportOptions::new().no_proxy()
}

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Place {
    city: String,
}

const WEATHER: [(&str, &str); 3] = [("alice", "17"), ("bob", "23"), ("carol", "31")];

fn three_calls(rig: &Rig, streaming: bool) {
    let _alone = ALONE.lock();
    let weather = Tool::new("get_weather", "Get weather", |place: Place| async move {
        assert_eq!(place.city, "Oslo");
        let context = InvokeContext::current();
        let (_, degrees) =
            WEATHER.iter().find(|(session, _)| *session == context.session_id()).unwrap();
        Ok(format!("{degrees} degrees"))
    });
    let (transport, url) = (rig.transport(&direct()), format!("{}/v1", origin()));
    let agents = PROTOCOLS.map(|protocol| {
        let model = model!(protocol, transport, "smollm2-135m", |model| model
            .base_url(&url)
            .unwrap()
            .streaming(streaming));
        let agent = Agent::builder(format!("{protocol:?}"), model).tool(weather.clone());
        // Without this prompt the model, small as it is, mostly answers from memory.
        agent.system_prompt("Use the tool.").list_tools(false).build().unwrap()
    });
    let runtime = rig.runtime(agents[0].clone());
    let calls = Vec::from_iter(agents.into_iter().zip(WEATHER).map(|(agent, (session, _))| {
        runtime.invoke_async(
            Invocation::new(agent, "What is the weather in Oslo?").session_id(session),
        )
    }));
    for (call, (_, own)) in calls.into_iter().zip(WEATHER) {
        let output = block_on(call).unwrap();
        for (_, degrees) in WEATHER {
            assert_eq!(
                output.text().contains(degrees),
                degrees == own,
                "{:?}",
                output.conversation()
            );
        }
        assert!(output.metrics().tool_calls() >= 1 && output.metrics().output_tokens() > 0);
    }
}

fn concurrent_calls_on_three_protocols_each_answer_from_their_own_session(rig: &Rig) {
    three_calls(rig, true);
}

#[test]
#[ignore = "needs the model server in MODEL_SERVER"]
fn the_tool_loop_runs_without_streaming_on_three_protocols() {
    three_calls(&Rig::smol(), false);
}

fn slots(transport: &SmolTransport) -> Vec<Value> {
    let request = http::Request::get(format!("{}/slots", origin())).body(Bytes::new()).unwrap();
    let body = block_on(transport.send(request)).unwrap().into_body();
    serde_json::from_slice(&block_on(body.try_collect::<Vec<_>>()).unwrap().concat()).unwrap()
}

fn a_cancel_in_mid_stream_ends_the_request_at_the_server(rig: &Rig) {
    const TOKENS: u64 = 250;
    let _alone = ALONE.lock();
    let model = invocant_providers::OpenAiChat::new(rig.transport(&direct()), "smollm2-135m");
    let model = model.base_url(format!("{}/v1", origin())).unwrap();
    let model = model.max_output_tokens(TOKENS as u32).body_field("ignore_eos", true);
    let runtime = rig.runtime(Agent::builder("a", model).build().unwrap());
    let observer = SmolTransport::with_options(&direct()).unwrap();

    let (sender, heard) = mpsc::channel();
    let call = runtime
        .invoke_async(Invocation::new("a", "Tell a story.").on_chunk(move |_| _ = sender.send(())));
    heard.recv().unwrap();
    let is_ours =
        |slot: &Value| slot["is_processing"] == true && slot["params"]["ignore_eos"] == true;
    let ours = slots(&observer).iter().position(is_ours).expect("a slot is at work on the request");
    call.cancel();
    assert_eq!(block_on(call).unwrap_err().kind(), InvokeErrorKind::Cancelled);

    // The server answers between two tokens, so this loop is paced by its work.
    let slot = std::iter::repeat_with(|| slots(&observer).swap_remove(ours))
        .find(|slot| !is_ours(slot))
        .unwrap();
    let decoded = slot["next_token"][0]["n_decoded"].as_u64().unwrap();
    assert!(decoded < TOKENS, "the server went on to its limit: {slot}");
}
