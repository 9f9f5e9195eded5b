//! Two hundred calls at once, which differ in every option.

use invocant::fs::{Workspace, WorkspaceExt};
use invocant::testing::RecordedRequest;

use crate::prelude::*;

on_executors!(every_request_of_two_hundred_different_calls_holds_only_its_own);

const CALLS: usize = 200;

/// Reads the call's file, hands off if it may, and has a sub-agent read the file too.
fn step(request: ModelRequest<'_>) -> Reply {
    let has = |name| request.tools().iter().any(|tool| tool.name() == name);
    let read = Reply::tool_call("read_file", r#"{"path":"own.txt"}"#);
    let first = request.messages()[0].text();
    let last = request.messages().last().unwrap();
    match last.as_tool_result().map(ToolResult::name) {
        None => read,
        Some("read_file") if has("transfer_to_second") => calls(&["transfer_to_second"]),
        Some("read_file" | "transfer_to_second") if has("helper") => {
            Reply::tool_call("helper", &json!({ "input": format!("for {first}") }).to_string())
        }
        Some(_) => Reply::text(last.text()),
    }
}

fn runtime(host: &Host, model: &ScriptedModel) -> Runtime {
    let reader = |id| Agent::builder(id, model.clone()).tools(fs::tools()).list_tools(false);
    let helper = reader("helper").system_prompt("Help.").build().unwrap();
    let caller = |id| {
        reader(id).system_prompt_template(format!("{id} for <{{{{ n }}}}>")).tool(helper.as_tool())
    };
    let skill = |n| {
        let extra = ["list_files", "write_file", "edit_file"][n % 3];
        Skill::new(format!("skill {n}"), "", format!("overlay <{n}>")).allow_tools([
            "read_file",
            "helper",
            extra,
        ])
    };
    let builder = host.builder().agent(caller("agent").handoff("second").build().unwrap());
    builder.agent(caller("second").build().unwrap()).skills((0..CALLS).map(skill)).build().unwrap()
}

/// The numbers in angle brackets, which mark whose text it is.
fn owners(text: &str) -> Vec<usize> {
    text.split('<').skip(1).map(|rest| rest.split('>').next().unwrap().parse().unwrap()).collect()
}

fn check_requests(n: usize, call: CallId, requests: &[&RecordedRequest]) {
    let hands_off = n.is_multiple_of(2);
    let (own, helpers): (Vec<&RecordedRequest>, Vec<_>) =
        requests.iter().partition(|request| request.call_id() == Some(call));
    assert_eq!((own.len(), helpers.len()), (3 + usize::from(hands_off), 2));
    for (turn, request) in own.iter().enumerate() {
        let agent = if hands_off && turn >= 2 { "second" } else { "agent" };
        assert_eq!(
            request.system_prompt(),
            format!("{agent} for <{n}>\n\noverlay <{n}>\n\nappendix <{n}>")
        );
        let mut expected =
            vec!["read_file", "helper", ["list_files", "write_file", "edit_file"][n % 3]];
        expected.extend((hands_off && turn < 2).then_some("transfer_to_second"));
        assert!(
            request.tools().len() == expected.len()
                && request.tools().iter().all(|name| expected.contains(&&**name))
        );
    }
    assert!(
        helpers
            .iter()
            .all(|request| request.system_prompt() == "Help." && request.tools().len() == 4)
    );
    for request in requests {
        let owners = owners(&json!(request.messages()).to_string());
        assert!(!owners.is_empty() && owners.iter().all(|owner| *owner == n), "{request:?}");
    }
}

async fn every_request_of_two_hundred_different_calls_holds_only_its_own(host: Host) {
    let (model, folder) = (ScriptedModel::from_fn(step).recording(), tempfile::tempdir().unwrap());
    let (runtime, hooks_saw) = (runtime(&host, &model), Log::<(usize, String)>::default());
    let start = |n: usize| {
        let path = folder.path().join(n.to_string());
        std::fs::create_dir(&path).unwrap();
        std::fs::write(path.join("own.txt"), format!("file <{n}>")).unwrap();
        let log = hooks_saw.clone();
        let hook = Hook::new(move |_| {
            log.push((n, session()));
            yield_now().map(|()| Ok(Decision::allow()))
        });
        runtime.invoke_async(
            Invocation::new("agent", format!("message <{n}>"))
                .context(InvokeContext::builder().session_id(n.to_string()).hooks([hook]).build())
                .workspace(Workspace::open(path).unwrap())
                .skills([format!("skill {n}")])
                .variable("n", n)
                .system_prompt_appendix(format!("appendix <{n}>"))
                .enable_handoff(n.is_multiple_of(2)),
        )
    };
    let outputs = join_all((0..CALLS).map(start)).await;

    let (requests, hooks_saw) = (model.requests(), hooks_saw.take());
    assert_eq!((requests.len(), hooks_saw.len()), (CALLS * 11 / 2, CALLS * 7 / 2));
    assert!(hooks_saw.iter().all(|(n, session)| n.to_string() == *session));
    for (n, output) in outputs.into_iter().map(Result::unwrap).enumerate() {
        assert_eq!(
            (output.text(), output.agent_id()),
            (&*format!("file <{n}>"), ["second", "agent"][n % 2])
        );
        let session = n.to_string();
        check_requests(
            n,
            output.call_id(),
            &Vec::from_iter(requests.iter().filter(|it| it.session_id() == Some(&session))),
        );
    }
}
