//! One server, tenant or caller that misbehaves holds up no other.

use std::sync::{Mutex, mpsc};

use futures::executor::block_on;
use futures::future::join_all;
use futures::{FutureExt, poll};
use invocant_mcp::McpServer;
use serde_json::json;

use crate::serve::{Http, command};
use crate::support::{as_tenant, both, call, per_tenant, until};

#[test]
fn a_server_that_keeps_its_thread_busy_delays_no_other() {
    let http = Http::start(json!({}));
    let ((busy, is_busy), (_release, released)) = (mpsc::channel(), mpsc::channel::<()>());
    let released = Mutex::new(released);
    let mut stuck = Box::pin(
        McpServer::http(&http.url)
            .fetch_token(move |_| {
                busy.send(()).unwrap();
                let waited = released.lock().unwrap().recv();
                async move { Ok(format!("{:?}", waited?)) }
            })
            .connect(),
    );
    assert!(stuck.as_mut().now_or_never().is_none());
    is_busy.recv().unwrap();
    for (server, _http) in both(json!({})) {
        let mcp = block_on(server.connect()).unwrap();
        assert!(block_on(call(&mcp, "variables", json!({}))).is_ok());
    }
}

#[test]
fn a_server_that_floods_its_output_still_answers_and_closes() {
    let log = json!({"jsonrpc": "2.0", "method": "notifications/message", "params": {}});
    for line in [json!("y"), log] {
        block_on(async {
            let server = McpServer::stdio(command(json!({"names": ["flood"]})));
            let mcp = server.connect().await.unwrap();
            let mut flood = Box::pin(call(&mcp, "flood", json!({"line": line})));
            assert!(poll!(&mut flood).is_pending());
            for _ in 0..5 {
                assert!(call(&mcp, "variables", json!({})).await.is_ok());
            }
            drop(flood);
            mcp.close().await;
        });
    }
}

#[test]
fn callers_that_are_no_longer_polled_hold_no_place() {
    block_on(async {
        let mcp = McpServer::stdio(command(json!({"names": ["echo"]}))).connect().await.unwrap();
        let calls = std::iter::repeat_with(|| Box::pin(call(&mcp, "echo", json!({}))));
        let pending = calls.filter_map(|mut it| (&mut it).now_or_never().is_none().then_some(it));
        let stalled = Vec::from_iter(pending.take(600));
        assert!(call(&mcp, "variables", json!({})).await.is_ok());
        assert!(join_all(stalled).await.iter().all(Result::is_ok));
    });
}

#[test]
fn a_tenant_that_fills_its_places_takes_none_of_anothers() {
    block_on(async {
        let http = Http::start(json!({}));
        let mcp = per_tenant(McpServer::http(&http.url)).connect().await.unwrap();
        let ask = |tenant, tool| Box::pin(as_tenant(tenant, call(&mcp, tool, json!({}))));
        ask("noisy", "variables").await.unwrap();
        // A request that is accepted and never answered keeps its place, and no socket.
        http.set("raw", json!("202 Accepted|"));
        let (mut noisy, sent) = (Vec::new(), || http.requests_with("\"name\":\"hang\"").len());
        for count in 1..=300 {
            noisy.push(ask("noisy", "hang"));
            assert!(poll!(noisy.last_mut().unwrap()).is_pending());
            until(|| sent() == count.min(256)).await;
        }
        http.set("raw", json!(null));
        assert!(ask("quiet", "variables").await.is_ok());
        assert_eq!(sent(), 256);
    });
}
