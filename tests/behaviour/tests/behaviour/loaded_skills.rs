//! Skills that the model loads, and how long they stay.

use crate::long_sessions::{answering, breaks, cutters, say};
use crate::prelude::*;

tests_on!([smol_own, simulated, bare]:
    a_loaded_skill_lasts_through_calls_and_cuts,
    the_runtimes_skills_are_offered_and_their_files_read_once_loaded,
);

pub fn load(id: &str) -> Reply {
    Reply::tool_call("load_skill", &json!({ "id": id }).to_string())
}

async fn a_loaded_skill_lasts_through_calls_and_cuts(host: Host) {
    for cutter in cutters(&answering("the gist"), 1000) {
        for thread in Thread::both(&host) {
            let model =
                ScriptedModel::from_fn(|request| match request.messages().last().unwrap().text() {
                    "Go." => load("review"),
                    _ => done(),
                });
            let (model, body) = (model.recording(), "Find faults. ".repeat(60));
            let review = Skill::new("review", "", &body)
                .allow_tools(["read"])
                .with_directory("skills/review");
            let agent = agent(model.clone()).tools(["read", "write"].map(named)).skills([review]);
            let agent = agent.offer_skills(true).middleware(cutter.clone()).build().unwrap();
            thread.call(&[&agent], go()).await.unwrap();
            for number in 0..20 {
                thread.call(&[&agent], say(number)).await.unwrap();
            }
            for request in &model.requests()[1..] {
                let has_it = |message: &&Message| {
                    message.text().contains(&body) && message.text().contains("skills/review")
                };
                assert_eq!(request.messages().iter().filter(has_it).count(), 1);
                assert_eq!(request.tools(), ["read", "load_skill"]);
            }
        }
    }
}

async fn the_runtimes_skills_are_offered_and_their_files_read_once_loaded(host: Host) {
    let reader =
        Tool::with_schema("reader", "", json!({}), |arguments: Value| ready(Ok(arguments)));
    let read = || Reply::tool_call("read_skill_file", r#"{"id":"forms","path":"a.md"}"#);
    let model = script![read(), load("forms"), read(), done()];
    let runtime =
        host.builder().skills([Skill::new("forms", "", "Read a.md.").with_file_reader(reader)]);
    let runtime =
        runtime.agent(agent(model.clone()).offer_skills(true).build().unwrap()).build().unwrap();
    let output = runtime.invoke(go()).await.unwrap();
    let [early, loaded, file] = results(output.conversation())[..] else { panic!() };
    assert!(
        early.contains("not loaded")
            && loaded.starts_with("Read a.md.")
            && loaded.contains("read_skill_file")
    );
    assert_eq!((file, breaks(&model.requests())), (r#"{"path":"a.md"}"#, 0));
}
