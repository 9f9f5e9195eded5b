use std::sync::{Arc, Mutex};

use futures::executor::block_on;
use futures::future::join_all;
use invocant_core::CancellationToken;
use invocant_mcp::{McpErrorKind, McpServer};
use serde_json::json;

use crate::serve::Http;
use crate::support::{Host, Tenant, agent, as_tenant, call, go, kind, per_tenant, result};

on_each_executor!(each_tenant_has_its_own_token_and_session);

type Refused = Arc<Mutex<Vec<Option<String>>>>;

/// Its tokens are `token-1`, `token-2` and so on.
fn counting(http: &Http) -> (McpServer, Refused) {
    let asked = Refused::default();
    let record = asked.clone();
    let server = McpServer::http(&http.url).fetch_token(move |request| {
        assert!(!format!("{request:?}").contains("token-"));
        let mut record = record.lock().unwrap();
        record.push(request.refused().map(str::to_owned));
        std::future::ready(Ok(format!("token-{}\n", record.len())))
    });
    (server, asked)
}

#[test]
fn requests_that_are_refused_together_share_one_new_token_and_run_once() {
    let http = Http::start(json!({"tokens": ["token-1"], "names": ["echo"]}));
    let (server, asked) = counting(&http);
    let mcp = block_on(server.connect()).unwrap();
    http.set("tokens", json!(["token-2"]));
    let results = block_on(join_all((0..20).map(|_| call(&mcp, "echo", json!({})))));
    assert!(results.iter().all(Result::is_ok), "{results:?}");
    assert_eq!(*asked.lock().unwrap(), [None, Some("token-1\n".to_owned())]);
    let sent = http.requests_with("tools/call");
    assert_eq!(sent.iter().filter(|head| head["authorization"] == "Bearer token-2").count(), 20);
}

#[test]
fn a_token_that_is_refused_again_fails_that_call_alone_and_is_never_shown() {
    let http = Http::start(json!({"tokens": ["token-1"]}));
    let mcp = block_on(counting(&http).0.connect()).unwrap();
    let quoted = json!({"error": {"code": 1, "message": "token-1 may not"}});
    assert_eq!(
        block_on(call(&mcp, "answer", quoted)).unwrap_err().model_text(),
        "[hidden] may not"
    );

    http.set("tokens", json!([]));
    let error = block_on(call(&mcp, "variables", json!({}))).unwrap_err();
    assert!(
        kind(&error) == McpErrorKind::Unauthorized && error.model_text().starts_with("not run")
    );
    assert_eq!(http.requests_with("variables").len(), 2);
    http.set("tokens", json!(null));
    assert!(block_on(call(&mcp, "variables", json!({}))).is_ok());
}

async fn each_tenant_has_its_own_token_and_session(host: Host) {
    for modern in [false, true] {
        let tokens = ["of-lister", "of-ada", "of-bob"];
        let http = Http::start(json!({"tokens": tokens, "names": ["echo"], "modern": modern}));
        let server = per_tenant(McpServer::http(&http.url)).fetch_token(|request| async move {
            Ok(format!("of-{}", request.tenant().unwrap_or("lister")))
        });
        let (mcp, runtime) = (server.connect().await.unwrap(), host.runtime());
        let calls = ["ada", "bob"].repeat(10).into_iter().map(|name| {
            runtime.invoke(go(agent(&mcp, "echo", json!({"for": name}))).extension(Tenant(name)))
        });
        assert!(join_all(calls).await.into_iter().all(|it| !result(&it.unwrap()).is_error()));
        for name in ["ada", "bob"] {
            let sent = http.requests_with(&format!("\"for\":\"{name}\""));
            assert_eq!(sent.len(), 10);
            assert!(sent.iter().all(|head| head["authorization"] == format!("Bearer of-{name}")));
        }
        assert_eq!(http.requests_with("\"initialize\"").len(), 3);

        let nobody = host.ask(&mcp, "echo", json!({})).await;
        assert!(nobody.is_error() && nobody.content().text().starts_with("not run"));
        assert_eq!(mcp.resources().await.unwrap_err().kind(), McpErrorKind::Unauthorized);
        assert_eq!(http.requests_with("tools/call").len(), 20);
        mcp.close().await;
        assert_eq!(http.requests_with("DELETE").len(), if modern { 0 } else { 3 });
    }
}

#[test]
fn a_tenant_whose_token_hangs_fails_or_panics_affects_no_other() {
    let (http, mended) = (Http::start(json!({})), CancellationToken::new());
    let is_mended = mended.clone();
    let server = per_tenant(McpServer::http(&http.url)).fetch_token(move |request| {
        let mended = is_mended.clone();
        async move {
            match request.tenant().filter(|_| !mended.is_cancelled()) {
                Some("hangs") => mended.cancelled().await,
                Some("fails") => return Err("the vault is sealed".into()),
                Some("panics") => panic!("in the token function"),
                Some("breaks") => return Ok("a\r\nx: y".to_owned()),
                _ => {}
            }
            Ok("a-token".to_owned())
        }
    });
    block_on(async {
        let mcp = server.connect().await.unwrap();
        let ask = |tenant| Box::pin(as_tenant(tenant, call(&mcp, "variables", json!({}))));
        let mut hanging = ask("hangs");
        assert!(futures::poll!(&mut hanging).is_pending());
        for (tenant, why) in [("fails", "sealed"), ("panics", "panicked"), ("breaks", "control")] {
            let error = ask(tenant).await.unwrap_err();
            assert_eq!(error.model_text(), "not run: there is no access to the tool's server");
            assert!(error.to_string().contains(why), "{error}");
        }
        assert!(ask("ada").await.is_ok());
        mended.cancel();
        assert!(hanging.await.is_ok() && ask("fails").await.is_ok());
    });
}
