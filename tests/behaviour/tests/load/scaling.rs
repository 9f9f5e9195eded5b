//! Ten times the work costs about ten times the instructions. `.ci/scaling` runs this.

use std::io::Write;
use std::process::Command;

use futures::executor::block_on;
use futures::future::join_all;

use crate::prelude::*;

/// Each kind of work, and its smaller size.
const WORK: [(&str, usize); 6] = [
    ("tools in a toolset", 400),
    ("active skills", 200),
    ("offered skills", 200),
    ("runs of one tool", 100),
    ("runs of as many tools", 100),
    ("writers of progress", 400),
];

#[test]
#[ignore = "needs valgrind: run .ci/scaling"]
fn ten_times_the_work_costs_about_ten_times_as_much() {
    let ratios = WORK.map(|(work, size)| {
        let ratio = instructions(work, 10 * size) / instructions(work, size);
        std::io::stderr().write_all(format!("{work}: {ratio:.1}\n").as_bytes()).unwrap();
        ratio
    });
    // Sorting makes it a little more than ten. Much less would mean that the work was not counted.
    assert!(ratios.iter().all(|ratio| (5.0..15.0).contains(ratio)), "{ratios:?}");
}

fn instructions(work: &str, size: usize) -> f64 {
    let folder = tempfile::tempdir().unwrap();
    let mut valgrind = Command::new("valgrind");
    valgrind.args(["--tool=callgrind", "--toggle-collect=*scaling::counted"]).current_dir(&folder);
    valgrind.args(arguments_for("scaling::under_callgrind"));
    let run = valgrind.env("WORK", work).env("SIZE", size.to_string()).output().unwrap();
    let report = String::from_utf8(run.stderr).unwrap();
    assert!(run.status.success(), "{report}");
    report.split("Collected :").nth(1).unwrap().split_whitespace().next().unwrap().parse().unwrap()
}

#[test]
#[ignore = "the test above runs it"]
fn under_callgrind() {
    let size = std::env::var("SIZE").unwrap().parse().unwrap();
    counted(&std::env::var("WORK").unwrap(), size);
}

#[inline(never)]
fn counted(work: &str, size: usize) {
    let names = Vec::from_iter((0..size).map(|n| format!("name_{n:05}")));
    let skills = |prefix: &str| {
        let skill = |id| Skill::new(format!("{prefix}{id}"), "", "Text.").allow_tools(["a"]);
        Vec::from_iter(names.iter().map(skill))
    };
    let giving_way = |name: &str| {
        tool(name, &(), |()| async {
            yield_now().await;
            Ok(String::new())
        })
    };
    let calling_all = |names: Vec<&str>| {
        let calls = names
            .iter()
            .enumerate()
            .map(|(n, name)| ToolCall::new(&format!("id_{n:05}"), name, "{}"));
        let reply = Reply::default().with_tool_calls(calls);
        // It is no `ScriptedModel`, whose checks of each request would be counted too.
        agent(Once(reply)).tool_concurrency(size)
    };
    let (mut runtime, mut call) = (Runtime::builder(), go());
    let agent = match work {
        "tools in a toolset" => {
            let toolset = Toolset::new();
            toolset.replace(names.iter().map(|name| named(name))).unwrap();
            calling_all(vec![&names[size - 1]]).toolset(toolset)
        }
        "active skills" => {
            call = call.skills(&names);
            calling_all(vec!["a"]).tool(named("a")).skills(skills(""))
        }
        "offered skills" => {
            runtime = runtime.skills(skills("b_"));
            calling_all(vec!["a"]).tool(named("a")).skills(skills("a_")).offer_skills(true)
        }
        "runs of one tool" => calling_all(vec!["a"; size]).tool(giving_way("a")),
        "runs of as many tools" => calling_all(names.iter().map(String::as_str).collect())
            .tools(names.iter().map(|name| giving_way(name))),
        _ => calling_all(vec!["a"]).tool(tool("a", &(), move |()| async move {
            let context = InvokeContext::current();
            join_all((0..size).map(|n| context.report_progress(n))).await;
            Ok(String::new())
        })),
    };
    let mut stream = runtime.agent(agent.build().unwrap()).build().unwrap().invoke_stream(call);
    block_on(async {
        while stream.next().await.is_some() {}
        let output = stream.output().await.unwrap();
        let mut results =
            output.conversation().messages().iter().filter_map(Message::as_tool_result);
        assert!(output.text() == "Done." && results.all(|result| !result.is_error()));
    });
}

/// Gives its reply, and then answers.
struct Once(Reply);

impl Model for Once {
    fn reply<'a>(&'a self, request: ModelRequest<'a>) -> BoxFuture<'a, Result<Reply, ModelError>> {
        Box::pin(ready(Ok(if request.messages().len() == 1 { self.0.clone() } else { done() })))
    }
}
