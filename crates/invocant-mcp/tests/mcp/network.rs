//! A private certificate authority and a proxy, both set in code.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;

use futures::executor::block_on;
use invocant_mcp::{McpErrorKind, McpServer};
use rustls::pki_types::PrivateKeyDer;
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use serde_json::json;

use crate::oauth::{Shown, metadata, protected, route, user};
use crate::serve::Http;
use crate::support::call;

/// Puts TLS before `http`. It gives the new origin, and the root that its certificate has.
fn behind_tls(http: &Http) -> (String, String) {
    let mut root = rcgen::CertificateParams::default();
    root.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
    root.distinguished_name.push(rcgen::DnType::CommonName, "Private root");
    let root =
        rcgen::CertifiedIssuer::self_signed(root, rcgen::KeyPair::generate().unwrap()).unwrap();
    let key = rcgen::KeyPair::generate().unwrap();
    let leaf = rcgen::CertificateParams::new(["127.0.0.1".to_owned()]).unwrap();
    let chain = vec![leaf.signed_by(&key, &root).unwrap().der().clone()];
    #[allow(deprecated)]
    let config =
        ServerConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
    let config = config.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    let key = PrivateKeyDer::Pkcs8(key.serialize_der().into());
    let config = Arc::new(config.with_single_cert(chain, key).unwrap());

    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let origin = format!("https://{}", listener.local_addr().unwrap());
    let inner = http.url.split('/').nth(2).unwrap().to_owned();
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let tls = StreamOwned::new(ServerConnection::new(config.clone()).unwrap(), stream);
            let inner = inner.clone();
            thread::spawn(move || forward(tls, &inner));
        }
    });
    (origin, root.pem())
}

fn forward(mut tls: StreamOwned<ServerConnection, TcpStream>, to: &str) -> std::io::Result<()> {
    let (mut reader, mut head) = (BufReader::new(&mut tls), String::new());
    while reader.read_line(&mut head)? > 2 {}
    let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    let mut inner = TcpStream::connect(to)?;
    std::io::copy(&mut head.as_bytes().chain(reader.take(length.unwrap_or(0))), &mut inner)?;
    std::io::copy(&mut inner, &mut tls)?;
    tls.conn.send_close_notify();
    tls.flush()
}

#[test]
fn a_private_root_serves_the_server_and_its_sign_in() {
    let http = protected();
    let (origin, root) = behind_tls(&http);
    let url = format!("{origin}/mcp");
    let resource = json!({"resource": url, "authorization_servers": [origin]});
    route(&http, "/.well-known/oauth-protected-resource/mcp", 200, resource);
    route(&http, "/.well-known/oauth-authorization-server", 200, metadata(&origin));
    let server = || McpServer::http(&url).oauth(user("code=c&state=STATE", &Shown::default()));

    let error = block_on(server().connect()).unwrap_err();
    assert!(error.to_string().contains("add_root_certificates"), "{error}");
    let mcp = block_on(server().add_root_certificates(root).connect()).unwrap();
    block_on(call(&mcp, "variables", json!({}))).unwrap();
}

#[test]
fn a_proxy_gets_every_request_of_the_server_and_its_sign_in() {
    let http = protected();
    let proxy = http.url.replace("//", "//user:password@").replace("/mcp", "");
    let server = McpServer::http(&http.url).oauth(user("code=c&state=STATE", &Shown::default()));
    drop(block_on(server.proxy(proxy).connect()).unwrap());
    assert_eq!(http.requests_with("/token HTTP").len(), 1);
    for request in http.requests_with("HTTP") {
        assert!(request[""].contains(" http://"), "{request:?}");
        assert_eq!(request["proxy-authorization"], "Basic dXNlcjpwYXNzd29yZA==");
    }
}

#[test]
fn a_faulty_root_or_proxy_is_refused_and_not_quoted() {
    let http = Http::start(json!({}));
    let server = || McpServer::http(&http.url);
    for server in [server().add_root_certificates("hush"), server().proxy("user:hush")] {
        let error = block_on(server.connect()).unwrap_err();
        assert_eq!(error.kind(), McpErrorKind::InvalidSetting);
        assert!(!error.to_string().contains("hush"), "{error}");
    }
    assert!(http.requests_with("HTTP").is_empty());
}
