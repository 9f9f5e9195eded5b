//! What the conformance suite leaves out: refreshing, saving, tenants, and a user who says no.

use std::collections::BTreeMap;
use std::future::ready;
use std::sync::{Arc, Mutex};

use futures::executor::block_on;
use invocant_mcp::{McpConnection, McpErrorKind, McpServer, OAuth};
use reqwest::Url;
use serde_json::{Value, json};

use crate::serve::Http;
use crate::support::{as_tenant, call, per_tenant, until};

const REDIRECT: &str = "http://127.0.0.1/callback";

pub(crate) fn route(http: &Http, path: &str, status: u16, body: Value) {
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
pub(crate) fn protected() -> Http {
    let http = Http::start(json!({"routes": {}}));
    let origin = http.url.trim_end_matches("/mcp");
    let resource = json!({"resource": http.url, "authorization_servers": [origin]});
    route(&http, "/.well-known/oauth-protected-resource/mcp", 200, resource);
    route(&http, "/.well-known/oauth-authorization-server", 200, metadata(origin));
    route(&http, "/register", 201, json!({"client_id": "client", "redirect_uris": [REDIRECT]}));
    issue(&http, "access-1");
    http
}

pub(crate) fn metadata(origin: &str) -> Value {
    json!({
        "issuer": origin, "authorization_endpoint": format!("{origin}/authorize"),
        "token_endpoint": format!("{origin}/token"),
        "registration_endpoint": format!("{origin}/register"),
        "response_types_supported": ["code"], "code_challenge_methods_supported": ["S256"],
    })
}

pub(crate) type Shown = Arc<Mutex<Vec<Option<String>>>>;

/// The user's browser comes back with `query`, in which `STATE` stands for the state that was sent.
pub(crate) fn user(query: &'static str, shown: &Shown) -> OAuth {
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

/// The store that replicas share. Each load takes the first text, until only one is left.
type Shared = Arc<Mutex<Vec<String>>>;

fn replica(http: &Http, oauth: OAuth, shared: &Shared) -> McpConnection {
    let (load, save) = (shared.clone(), shared.clone());
    let oauth = oauth.store(
        move |_| {
            let mut texts = load.lock().unwrap();
            ready(Ok(if texts.len() > 1 { Some(texts.remove(0)) } else { texts.first().cloned() }))
        },
        move |_, text| {
            *save.lock().unwrap() = vec![text];
            ready(Ok(()))
        },
    );
    let streams = || {
        http.requests_with("GET /mcp")
            .into_iter()
            .filter(|it| it.contains_key("mcp-session-id"))
            .count()
    };
    let before = streams();
    let mcp = block_on(McpServer::http(&http.url).oauth(oauth).connect()).unwrap();
    // Its request for a stream goes in the background, and must not meet the test's next token.
    block_on(until(|| streams() > before));
    mcp
}

#[test]
fn a_replica_takes_up_anothers_refresh_even_if_it_has_lost_a_race_for_it() {
    for loses_a_race in [false, true] {
        let (http, shown, shared) = (protected(), Shown::default(), Shared::default());
        let [first, second] =
            [(); 2].map(|()| replica(&http, user("code=c&state=STATE", &shown), &shared));
        let old = shared.lock().unwrap()[0].clone();
        issue(&http, "access-2");
        block_on(call(&first, "variables", json!({}))).unwrap();
        http.set("spent", json!("refresh_token=after-access-1"));
        if loses_a_race {
            // The first one's save lands only after the second has looked twice.
            shared.lock().unwrap().splice(0..0, [old.clone(), old]);
        }
        block_on(call(&second, "variables", json!({}))).unwrap();
        let refreshes = http.requests_with("refresh_token=after-access-1").len();
        assert_eq!(refreshes, 1 + usize::from(loses_a_race));

        // What the second has taken up expires before the first has seen it.
        for (token, mcp) in [("access-3", &second), ("access-4", &first)] {
            issue(&http, token);
            block_on(call(mcp, "variables", json!({}))).unwrap();
        }
        assert_eq!(http.requests_with("refresh_token=after-access-2").len(), 1);
        assert_eq!(shown.lock().unwrap().len(), 1);
    }
}

#[test]
fn replicas_that_share_a_lock_refresh_once() {
    let (http, shown, shared) = (protected(), Shown::default(), Shared::default());
    let lock = Arc::new(smol::lock::Mutex::new(()));
    let replicas = [(); 4].map(|()| {
        let lock = lock.clone();
        let oauth = user("code=c&state=STATE", &shown).lock(move |_| {
            let lock = lock.clone();
            async move { Ok(lock.lock_arc().await) }
        });
        replica(&http, oauth, &shared)
    });
    issue(&http, "access-2");
    let calls = replicas.iter().map(|mcp| call(mcp, "variables", json!({})));
    block_on(futures::future::try_join_all(calls)).unwrap();
    assert_eq!(http.requests_with("grant_type=refresh_token").len(), 1);
}

#[test]
fn a_registered_clients_secret_outlasts_a_restart() {
    let (http, shown, shared) = (protected(), Shown::default(), Shared::default());
    let registered = json!({"client_id": "client", "client_secret": "hush", "redirect_uris": []});
    route(&http, "/register", 201, registered);
    block_on(replica(&http, user("code=c&state=STATE", &shown), &shared).close());
    for token in ["access-2", "access-3"] {
        issue(&http, token);
        block_on(replica(&http, user("code=c&state=STATE", &shown), &shared).close());
    }
    let refreshes = http.requests_with("grant_type=refresh_token");
    let credentials = Vec::from_iter(refreshes.iter().map(|it| it.get("authorization").cloned()));
    assert_eq!(credentials, vec![Some("Basic Y2xpZW50Omh1c2g=".to_owned()); 2]);
}

#[test]
fn a_sign_in_that_an_earlier_release_saved_is_taken_up_and_not_written_back() {
    let (http, shown) = (protected(), Shown::default());
    let saved = json!({
        "client_id": "client", "granted_scopes": [], "token_received_at": 1,
        "token_response": {"access_token": "access-1", "token_type": "bearer"},
        "issuer": http.url.trim_end_matches("/mcp"),
    });
    let shared = Shared::new(Mutex::new(vec![format!("{saved:#}")]));
    block_on(replica(&http, user("code=c&state=STATE", &shown), &shared).close());
    assert!(shown.lock().unwrap().is_empty());
    assert_eq!(*shared.lock().unwrap(), [format!("{saved:#}")]);
}

#[test]
fn a_client_registers_as_the_type_that_its_redirect_needs() {
    for (redirect, kind) in [
        ("https://app.example/callback", "web"),
        ("http://localhost:8976/callback", "native"),
        ("example.app:/callback", "native"),
    ] {
        let http = protected();
        let oauth = OAuth::sign_in(redirect, |_| ready(Err("the user has left".into())));
        block_on(McpServer::http(&http.url).oauth(oauth).connect()).unwrap_err();
        let sent: Value = http.requests_with("POST /register")[0]["body"].parse().unwrap();
        assert_eq!(sent["application_type"], kind);
    }
}

#[test]
fn a_listing_that_nobody_waits_for_asks_for_no_sign_in() {
    let (http, shown) = (protected(), Shown::default());
    http.set("ttl", json!(1));
    let server = McpServer::http(&http.url).oauth(user("code=c&state=STATE", &shown));
    let _mcp = block_on(server.connect()).unwrap();
    http.set("spent", json!("refresh_token"));
    issue(&http, "access-2");
    block_on(until(|| {
        shown.lock().unwrap().len() > 1
            || !http.requests_with("grant_type=refresh_token").is_empty()
    }));
    let listings = http.requests_with("tools/list").len();
    block_on(until(|| http.requests_with("tools/list").len() > listings));
    assert_eq!(shown.lock().unwrap().len(), 1);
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
