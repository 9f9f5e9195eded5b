use futures::future::join;
use invocant_mcp::{McpErrorKind, McpServer};
use serde_json::json;

use crate::serve::Http;
use crate::support::{Host, call, kind, names, until};

on_each_executor!(
    headers_go_with_every_request_and_close_ends_the_session,
    a_server_that_goes_away_fails_its_tools_and_not_the_call,
);

async fn headers_go_with_every_request_and_close_ends_the_session(host: Host) {
    let http = Http::start(json!({"json": true}));
    let server = McpServer::http(http.url.replace("/mcp", "/moved"));
    let mcp = server.header("Authorization", "Bearer sk-123456\n").connect().await.unwrap();
    assert!(!host.ask(&mcp, "variables", json!({})).await.is_error());
    mcp.close().await;
    let requests = http.requests.lock().unwrap();
    assert!(requests.iter().all(|head| head["authorization"] == "Bearer sk-123456"));
    assert!(
        requests
            .iter()
            .any(|head| head[""].starts_with("DELETE") && head["mcp-session-id"] == "s1")
    );
}

async fn a_server_that_goes_away_fails_its_tools_and_not_the_call(host: Host) {
    let http = Http::start(json!({}));
    let mcp = McpServer::http(&http.url).connect().await.unwrap();
    let go_away = async {
        call(&mcp, "await", json!({})).await.unwrap();
        drop(http);
    };
    let (hung, ()) = join(host.ask(&mcp, "hang", json!({})), go_away).await;
    assert!(hung.is_error() && hung.content().text().contains("may have taken effect"));
    let error = call(&mcp, "variables", json!({})).await.unwrap_err();
    assert_eq!(kind(&error), McpErrorKind::Unreachable, "{error}");
}

#[test]
fn a_failed_request_does_not_end_the_connection() {
    let http = Http::start(json!({}));
    let mcp = smol::block_on(McpServer::http(&http.url).connect()).unwrap();
    for raw in [json!("503 Busy|"), json!(null)] {
        http.mock.state.lock().unwrap().settings["raw"] = raw.clone();
        assert_eq!(smol::block_on(call(&mcp, "variables", json!({}))).is_ok(), raw.is_null());
    }
}

#[test]
fn a_refusal_names_its_cause_and_no_key() {
    let other = Http::start(json!({}));
    let quoted = r#"{"jsonrpc":"2.0","id":0,"error":{"code":1,"message":"bad key sk-header"}}"#;
    for (raw, kind, why) in [
        ("401 No\r\nwww-authenticate: Bearer|".to_owned(), McpErrorKind::Unauthorized, "401"),
        ("401 No|sk-header is wrong".to_owned(), McpErrorKind::Unauthorized, "401"),
        ("403 No|".to_owned(), McpErrorKind::Unauthorized, "403"),
        ("404 No|".to_owned(), McpErrorKind::Protocol, "404"),
        ("500 No|sk-header ?key=sk-query".to_owned(), McpErrorKind::Protocol, "500"),
        ("200 OK\r\ncontent-type: text/html|<p>".to_owned(), McpErrorKind::Protocol, "text/html"),
        (
            format!("200 OK\r\ncontent-type: application/json|{quoted}"),
            McpErrorKind::Protocol,
            "bad key",
        ),
        (format!("307 Moved\r\nlocation: {}|", other.url), McpErrorKind::Protocol, "307"),
        ("nonsense|".to_owned(), McpErrorKind::Unreachable, "cannot be reached"),
    ] {
        let http = Http::start(json!({"raw": raw}));
        let server = McpServer::http(format!("{}?key=sk-query", http.url));
        let server = server.header("authorization", "Bearer sk-header");
        let debug = format!("{server:?}");
        let error = smol::block_on(server.connect()).unwrap_err();
        let text = format!("{debug} {error} {error:?}");
        assert!(
            error.kind() == kind && text.contains(why) && !text.contains("sk-"),
            "{raw}: {text}"
        );
        assert!(error.to_string().contains(http.url.trim_end_matches("/mcp")), "{error}");
    }
    assert!(other.requests.lock().unwrap().is_empty());
}

#[test]
fn a_bad_setting_is_refused_without_being_quoted() {
    let http = Http::start(json!({}));
    for server in [
        McpServer::http("mcp?key=sk-123456"),
        McpServer::http(&http.url).header("authorization: sk-123456", ""),
        McpServer::http(&http.url).header("authorization", "sk-123456\r\nx: y"),
        McpServer::http(&http.url).header("accept", "sk-123456"),
        McpServer::http(&http.url)
            .header("Authorization", "sk-123456")
            .fetch_token(|_| async { Ok("sk-123456".to_owned()) }),
        McpServer::stdio(crate::serve::command(json!({}))).per_tenant(|_| None),
        McpServer::stdio(crate::serve::command(json!({}))).header("authorization", "sk-123456"),
    ] {
        let error = smol::block_on(server.connect()).unwrap_err();
        assert_eq!(error.kind(), McpErrorKind::InvalidSetting, "{error}");
        assert!(!error.to_string().contains("sk-"), "{error}");
    }
    assert!(http.requests.lock().unwrap().is_empty());
}

#[test]
fn a_session_that_the_server_forgot_is_opened_again_with_its_new_tools() {
    let refusal = |message: &str| {
        let error = json!({"jsonrpc": "2.0", "error": {"code": -32000, "message": message}});
        format!("400 No\r\ncontent-type: application/json|{error}")
    };
    for unknown in [
        "404 No|".to_owned(),
        refusal("Bad Request: No valid session ID provided"),
        refusal("Bad Request: Server not initialized"),
    ] {
        let http = Http::start(json!({"unknown_session": unknown}));
        let mcp = smol::block_on(McpServer::http(&http.url).connect()).unwrap();
        http.set("names", json!(["new"]));
        http.set("session", json!("s2"));
        assert!(smol::block_on(call(&mcp, "variables", json!({}))).is_ok(), "{unknown}");
        smol::block_on(until(|| names(&mcp).contains(&"new".to_owned())));

        // Another refusal with no id is that request's answer, and costs no session.
        http.set("raw", json!(refusal("no such region")));
        let error = smol::block_on(call(&mcp, "variables", json!({}))).unwrap_err();
        assert_eq!(error.model_text(), "no such region");
        assert_eq!(http.requests_with("\"initialize\"").len(), 2);
    }
}
