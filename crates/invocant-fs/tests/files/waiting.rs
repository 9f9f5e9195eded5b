//! Writes that wait for one file hold up nothing else.

use std::sync::mpsc;

use futures::channel::oneshot;
use futures::future::{Either, join_all, select};
use futures::poll;
use invocant_core::{Agent, Invocation, InvokeContext, Tool};
use invocant_fs::Workspace;
use serde_json::json;

use crate::support::{Host, Site, model};

/// Starts a call of the session `name`, whose tool adds that name to the file `log`.
fn append(name: String) -> Invocation {
    let tool = Tool::new("append", "", |(): ()| async {
        let name = || format!("{} ", InvokeContext::current().session_id()).into_bytes();
        Workspace::current()?.update("log", move |old| Ok([old, name()].concat())).await
    });
    let agent = Agent::builder("a", model(&[("append", json!({}))])).tool(tool);
    Invocation::new(agent.build().unwrap(), "Go").session_id(name)
}

#[test]
fn they_take_no_thread_and_run_in_order_in_their_own_calls_even_if_not_polled() {
    // With one thread in the pool, jobs start in the order in which they were handed in.
    let tokio = tokio::runtime::Builder::new_current_thread().max_blocking_threads(1).build();
    tokio.unwrap().block_on(async {
        let site = Site::new(Host::Tokio);
        site.put("log", "");
        site.put("other", "free");
        let workspace = Workspace::open(&site.inside).unwrap();
        let ((started, has_started), (resume, resumed)) = (oneshot::channel(), mpsc::channel());
        // Outside a call this gets a thread of its own.
        let holder = Box::pin(workspace.update("log", move |old| {
            started.send(()).unwrap();
            resumed.recv().unwrap();
            Ok(old)
        }));
        let Either::Right((_, holder)) = select(holder, has_started).await else { panic!() };

        let mut waiting = Vec::new();
        for n in 0..20 {
            waiting.push(Box::pin(site.runtime.invoke(append(n.to_string()))));
            assert!(poll!(&mut waiting[n]).is_pending());
        }
        assert_eq!(site.call("read_file", json!({"path": "other"})).await.unwrap(), "free");

        drop(waiting.remove(3));
        resume.send(()).unwrap();
        waiting.pop().unwrap().await.unwrap();
        let expected = String::from_iter((0..20).filter(|&n| n != 3).map(|n| format!("{n} ")));
        assert_eq!(site.get("log"), expected);
        assert!(holder.await.is_ok() && join_all(waiting).await.iter().all(Result::is_ok));
    });
}
