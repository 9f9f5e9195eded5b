//! What the conformance suite leaves out: refreshing, saving, tenants, and a user who says no.

use std::collections::BTreeMap;
use std::future::ready;
use std::sync::{Arc, Mutex};

use futures::executor::block_on;
use invocant_mcp::{McpErrorKind, McpServer, OAuth};
use reqwest::Url;
use serde_json::{Value, json};

use crate::serve::Http;
use crate::support::{as_tenant, call, per_tenant};

const REDIRECT: &str = "http://127.0.0.1/callback";

fn route(http: &Http, path: &str, status: u16, body: Value) {
    let raw = format!("{status} X\r\ncontent-type: application/json|{body}");
    http.mock.state.lock().unwrap().settings["routes"][path] = raw.into();
}

/// From now on the authorization server gives out this token, and the MCP server takes no other.
fn issue(http: &Http, token: &str) {
    let refresh = format!("after-{token}");
    let body = json!({"access_token": token, "token_type": "Bearer", "refresh_token": refresh});
    route(http, "/token", 200, body);
    http.set("tokens", json!([token]));
}

/// An MCP server that is its own authorization server.
fn protected() -> Http {
    let http = Http::start(json!({"routes": {}}));
    let origin = http.url.trim_end_matches("/mcp");
    let resource = json!({"resource": http.url, "authorization_servers": [origin]});
    route(&http, "/.well-known/oauth-protected-resource/mcp", 200, resource);
    route(&http, "/.well-known/oauth-authorization-server", 200, metadata(origin));
    route(&http, "/register", 201, json!({"client_id": "client", "redirect_uris": [REDIRECT]}));
    issue(&http, "access-1");
    http
}

fn metadata(origin: &str) -> Value {
    json!({
        "issuer": origin, "authorization_endpoint": format!("{origin}/authorize"),
        "token_endpoint": format!("{origin}/token"),
        "registration_endpoint": format!("{origin}/register"),
        "response_types_supported": ["code"], "code_challenge_methods_supported": ["S256"],
    })
}

type Shown = Arc<Mutex<Vec<Option<String>>>>;

/// The user's browser comes back with `query`, in which `STATE` stands for the state that was sent.
fn user(query: &'static str, shown: &Shown) -> OAuth {
    let shown = shown.clone();
    OAuth::sign_in(REDIRECT, move |sign_in| {
        shown.lock().unwrap().push(sign_in.tenant().map(str::to_owned));
        let url = Url::parse(sign_in.url()).unwrap();
        let (_, state) = url.query_pairs().find(|(name, _)| name == "state").unwrap();
        ready(Ok(format!("{REDIRECT}?{}", query.replace("STATE", &state))))
    })
}

#[test]
fn a_user_signs_in_once_and_refreshed_tokens_outlast_the_connection() {
    let (http, shown) = (protected(), Shown::default());
    let saved = Arc::new(Mutex::new(BTreeMap::new()));
    let connect = || {
        let (load, save) = (saved.clone(), saved.clone());
        let oauth = user("code=c&state=STATE", &shown).store(
            move |tenant| ready(Ok(load.lock().unwrap().get(&tenant).cloned())),
            move |tenant, text| {
                save.lock().unwrap().insert(tenant, text);
                ready(Ok(()))
            },
        );
        block_on(per_tenant(McpServer::http(&http.url)).oauth(oauth).connect()).unwrap()
    };
    for tokens in [["access-1", "access-2"], ["access-2", "access-3"]] {
        let mcp = connect();
        for token in tokens {
            issue(&http, token);
            block_on(as_tenant("ada", call(&mcp, "variables", json!({})))).unwrap();
        }
        block_on(mcp.close());
    }
    assert_eq!(*shown.lock().unwrap(), [None, Some("ada".to_owned())]);
    assert!(!http.requests_with("refresh_token=after-access-2").is_empty());
    assert!(saved.lock().unwrap()[&Some("ada".to_owned())].contains("after-access-3"));
}

#[test]
fn a_sign_in_that_is_denied_or_is_not_ours_gets_no_token() {
    for (query, why) in [("error=access_denied", "access_denied"), ("code=c&state=other", "state")]
    {
        let http = protected();
        let server = McpServer::http(&http.url).oauth(user(query, &Shown::default()));
        let error = block_on(server.connect()).unwrap_err();
        assert_eq!(error.kind(), McpErrorKind::Unauthorized);
        assert!(error.to_string().contains(why), "{error}");
        assert!(http.requests_with("POST /token").is_empty());
    }
}

#[test]
fn a_server_that_takes_no_token_gets_one_sign_in() {
    let (http, shown) = (protected(), Shown::default());
    http.set("tokens", json!([]));
    let server = McpServer::http(&http.url).oauth(user("code=c&state=STATE", &shown));
    assert_eq!(block_on(server.connect()).unwrap_err().kind(), McpErrorKind::Unauthorized);
    assert_eq!(shown.lock().unwrap().len(), 1);
}

#[test]
fn only_a_web_page_is_handed_to_the_browser() {
    let (http, shown) = (protected(), Shown::default());
    let mut metadata = metadata(http.url.trim_end_matches("/mcp"));
    metadata["authorization_endpoint"] = "file:///page.html".into();
    route(&http, "/.well-known/oauth-authorization-server", 200, metadata);
    let server = McpServer::http(&http.url).oauth(user("code=c&state=STATE", &shown));
    assert_eq!(block_on(server.connect()).unwrap_err().kind(), McpErrorKind::Unauthorized);
    assert!(shown.lock().unwrap().is_empty());
}
