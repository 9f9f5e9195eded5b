//! One suite for both transports, against servers on loopback.

use std::collections::HashMap;
use std::io::{self, Write};
use std::sync::{Arc, Mutex, mpsc};

use futures::executor::block_on;
use invocant_core::executor::Job;
use invocant_core::*;
use invocant_providers::*;

use crate::support::child::is_child_with;
use crate::support::rig::{Rig, on_both_transports};
use crate::support::server::*;
use crate::support::streams::{self, Sse};

on_both_transports![
    a_reply_streams_over_tls,
    connections_are_reused,
    a_cancel_in_an_endless_stream_closes_the_connection,
    a_cancel_while_waiting_for_headers_closes_the_connection,
    a_broken_connection_is_a_cut_off_reply,
    a_refused_connection_is_a_network_error_with_the_conversation,
    an_unknown_issuer_or_a_wrong_name_is_refused_and_not_retried,
    a_tunnel_hides_the_key_from_the_proxy_and_the_password_from_the_server,
    plain_http_goes_to_the_proxy_with_its_whole_url,
    the_proxy_variables_are_followed,
    loopback_is_reached_directly_whatever_the_proxy_variables_say,
    a_redirect_is_not_followed,
    a_pooled_connection_keeps_nothing_of_its_call,
];

pub(crate) fn agent(transport: impl Transport, origin: &str) -> Agent {
    let model = Anthropic::new(transport, "m").base_url(origin).unwrap().api_key("secret-key");
    Agent::builder("a", model.query("sig", "secret-query").unwrap()).max_retries(0).build().unwrap()
}

pub(crate) fn connect(rig: &Rig, options: &TransportOptions, origin: &str) -> Runtime {
    rig.runtime(agent(rig.transport(options), origin))
}

pub(crate) fn ask(runtime: &Runtime) -> Result<InvokeOutput, InvokeError> {
    block_on(runtime.invoke_async(Invocation::new("a", "Hi.")))
}

pub(crate) fn hello(out: &mut dyn Write) -> io::Result<()> {
    start_stream(out)?;
    chunk(out, &streams::answer(Sse::Messages, "Hello."))?;
    chunk(out, "")
}

fn piece() -> String {
    streams::sse([streams::text(Sse::Messages, "More. ")])
}

/// Starts a call, and gives a channel that hears when its text begins.
fn start(runtime: &Runtime) -> (InvokeHandle, mpsc::Receiver<()>) {
    let (sender, heard) = mpsc::sync_channel(1);
    (
        runtime
            .invoke_async(Invocation::new("a", "Hi.").on_chunk(move |_| _ = sender.try_send(()))),
        heard,
    )
}

fn a_reply_streams_over_tls(rig: &Rig) {
    let (go_on, told) = mpsc::channel();
    let told = Arc::new(Mutex::new(told));
    let server = Server::start(Some(&LOOPBACK), move |out| {
        start_stream(out)?;
        chunk(out, &piece())?;
        told.lock().unwrap().recv().unwrap();
        chunk(out, &streams::answer(Sse::Messages, "End."))?;
        chunk(out, "")
    });
    let (call, heard) = start(&connect(rig, &trusting(), &server.origin));
    heard.recv().unwrap();
    go_on.send(()).unwrap();
    assert_eq!(block_on(call).unwrap().text(), "More. End.");
    let (_, head) = server.next_request();
    assert!(head.starts_with("post /v1/messages?sig=secret-query http/1.1"), "{head}");
    assert!(head.contains("x-api-key: secret-key"), "{head}");
}

fn connections_are_reused(rig: &Rig) {
    let server = Server::start(Some(&LOOPBACK), hello);
    let runtime = connect(rig, &trusting(), &server.origin);
    // A connection goes back to the pool on another task, so a call may now and then overtake it.
    let mut uses = HashMap::new();
    for _ in 0..40 {
        ask(&runtime).unwrap();
        *uses.entry(server.next_request().0).or_insert(0) += 1;
    }
    assert!(uses.len() <= 10, "{uses:?}");
}

fn a_cancel_in_an_endless_stream_closes_the_connection(rig: &Rig) {
    let server = Server::start(Some(&LOOPBACK), |out| {
        start_stream(out)?;
        chunk(out, &piece())?;
        loop {
            chunk(out, ": still here\n\n")?;
        }
    });
    let runtime = connect(rig, &trusting(), &server.origin);
    let (call, heard) = start(&runtime);
    let (connection, _) = server.next_request();
    heard.recv().unwrap();
    call.cancel();
    assert_eq!(block_on(call).unwrap_err().text(), "More. ");
    assert_eq!(server.next(), Seen::Closed(connection));
}

fn a_cancel_while_waiting_for_headers_closes_the_connection(rig: &Rig) {
    let server = Server::start(Some(&LOOPBACK), |_| Ok(()));
    let runtime = connect(rig, &trusting(), &server.origin);
    let (call, _) = start(&runtime);
    let (connection, _) = server.next_request();
    call.cancel();
    assert_eq!(block_on(call).unwrap_err().kind(), InvokeErrorKind::Cancelled);
    assert_eq!(server.next(), Seen::Closed(connection));
}

fn a_broken_connection_is_a_cut_off_reply(rig: &Rig) {
    let server = Server::start(Some(&LOOPBACK), |out| {
        start_stream(out)?;
        chunk(out, &piece())?;
        Err(io::ErrorKind::Other.into())
    });
    let error = ask(&connect(rig, &trusting(), &server.origin)).unwrap_err();
    assert_eq!(error.model_error().unwrap().kind(), ModelErrorKind::CutOff, "{error}");
    assert_eq!(error.text(), "More. ");
}

fn a_refused_connection_is_a_network_error_with_the_conversation(rig: &Rig) {
    // The port stays bound, so no other test can take it, but nothing listens on it.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let address = socket.local_addr().unwrap().to_string();
    let error = ask(&connect(rig, &trusting(), &format!("http://{address}"))).unwrap_err();
    let cause = error.model_error().unwrap();
    assert!(cause.kind() == ModelErrorKind::Network && cause.is_retryable());
    assert!(
        error.to_string().contains("refused") && error.to_string().contains(&address),
        "{error}"
    );
    assert!(!format!("{error:?}").contains("secret"), "{error:?}");
    assert_eq!(error.conversation().messages(), [Message::user("Hi.")]);
}

fn an_unknown_issuer_or_a_wrong_name_is_refused_and_not_retried(rig: &Rig) {
    let (stranger, misnamed) = (Identity::new("127.0.0.1"), Identity::new("other.invalid"));
    let options = trusting().add_root_certificates(&misnamed.root).unwrap();
    for identity in [stranger, misnamed] {
        let server = Server::start(Some(&identity), hello);
        let error = ask(&connect(rig, &options, &server.origin)).unwrap_err();
        let cause = error.model_error().unwrap();
        assert!(cause.kind() == ModelErrorKind::Network && !cause.is_retryable(), "{cause:?}");
        assert!(cause.to_string().contains("invalid peer certificate"), "{cause}");
        assert!(server.has_had_no_request());
    }
}

/// `user:pass` in base64, in lower case as the server reports it.
const PASSWORD: &str = "proxy-authorization: basic dxnlcjpwyxnz";

fn a_tunnel_hides_the_key_from_the_proxy_and_the_password_from_the_server(rig: &Rig) {
    let server = Server::start(Some(&LOOPBACK), hello);
    let proxy = Server::tunnel_to(&server);
    let options = trusting().proxy(format!("http://user:pass@{}", proxy.address())).unwrap();
    assert_eq!(ask(&connect(rig, &options, &server.origin)).unwrap().text(), "Hello.");
    let (_, head) = proxy.next_request();
    assert!(head.starts_with(&format!("connect {} ", server.address())), "{head}");
    assert!(head.contains(PASSWORD) && !head.contains("secret"), "{head}");
    assert!(!server.next_request().1.contains("proxy-"));
}

fn plain_http_goes_to_the_proxy_with_its_whole_url(rig: &Rig) {
    for tls in [None, Some(&*LOOPBACK)] {
        let (server, proxy) = (Server::start(None, hello), Server::start(tls, hello));
        let options = trusting().proxy(proxy.origin.replace("//", "//user:pass@")).unwrap();
        ask(&connect(rig, &options, &server.origin)).unwrap();
        let (_, head) = proxy.next_request();
        assert!(head.starts_with(&format!("post {}/v1/messages", server.origin)), "{head}");
        assert!(head.contains(PASSWORD) && server.has_had_no_request(), "{head}");
    }
}

/// Only the mock proxies know this host, so nothing looks it up.
const REMOTE: &str = "model.invalid";

fn ask_each_origin(rig: &Rig) {
    let options =
        TransportOptions::new().add_root_certificates(std::env::var("ROOT").unwrap()).unwrap();
    for origin in std::env::var("ORIGINS").unwrap().split(' ') {
        ask(&connect(rig, &options, origin)).unwrap();
    }
}

fn the_proxy_variables_are_followed(rig: &Rig) {
    let identity = Identity::new(REMOTE);
    let secure = Server::start(Some(&identity), hello);
    let (tunnel, proxy) = (Server::tunnel_to(&secure), Server::start(None, hello));
    if is_child_with(|| {
        vec![
            ("HTTPS_PROXY", tunnel.origin.clone()),
            ("http_proxy", proxy.origin.clone()),
            ("NO_PROXY", "other.invalid".to_owned()),
            ("ROOT", identity.root.clone()),
            ("ORIGINS", format!("https://{REMOTE} http://{REMOTE}")),
        ]
    }) {
        return ask_each_origin(rig);
    }
    assert!(tunnel.next_request().1.starts_with(&format!("connect {REMOTE}:443 ")));
    assert!(proxy.next_request().1.starts_with(&format!("post http://{REMOTE}/")));
}

fn loopback_is_reached_directly_whatever_the_proxy_variables_say(rig: &Rig) {
    let (secure, plain) = (Server::start(Some(&LOOPBACK), hello), Server::start(None, hello));
    let proxy = Server::start(None, hello);
    for names in [["HTTP_PROXY", "HTTPS_PROXY"], ["ALL_PROXY", "all_proxy"]] {
        let mut variables = Vec::from(names.map(|name| (name, proxy.origin.clone())));
        variables.push(("ROOT", LOOPBACK.root.clone()));
        variables.push(("ORIGINS", format!("{} {}", secure.origin, plain.origin)));
        if is_child_with(|| variables) {
            return ask_each_origin(rig);
        }
        assert!(proxy.has_had_no_request());
        assert!(!secure.has_had_no_request() && !plain.has_had_no_request());
    }
}

fn check_redirects(connect: impl Fn(&str) -> Runtime) {
    for status in [301, 302, 303, 307, 308] {
        let other = Server::start(None, hello);
        let head = format!(
            "HTTP/1.1 {status} Moved\r\nlocation: {}/v1/messages\r\ncontent-length: 0\r\n\r\n",
            other.origin
        );
        let server = Server::start(None, move |out| out.write_all(head.as_bytes()));
        let error = ask(&connect(&server.origin)).unwrap_err();
        assert_eq!(error.model_error().unwrap().status(), Some(status));
        assert!(error.to_string().contains("redirect") && other.has_had_no_request());
    }
}

fn a_redirect_is_not_followed(rig: &Rig) {
    let transport = rig.transport(&trusting());
    check_redirects(|origin| rig.runtime(agent(transport.clone(), origin)));
}

fn a_pooled_connection_keeps_nothing_of_its_call(rig: &Rig) {
    let server = Server::start(Some(&LOOPBACK), hello);
    let runtime = connect(rig, &trusting(), &server.origin);
    let (held, released) = mpsc::channel::<()>();
    block_on(runtime.invoke_async(Invocation::new("a", "Hi.").extension(held))).unwrap();
    let outcome = released.recv_timeout(std::time::Duration::from_secs(60));
    assert_eq!(outcome, Err(mpsc::RecvTimeoutError::Disconnected));
}

fn client_builder() -> reqwest::ClientBuilder {
    #[allow(deprecated)]
    let tls = rustls::ClientConfig::builder_with_provider(
        rustls::crypto::ring::default_provider().into(),
    )
    .with_safe_default_protocol_versions()
    .unwrap()
    .with_root_certificates(rustls::RootCertStore::empty())
    .with_no_client_auth();
    reqwest::Client::builder().tls_backend_preconfigured(tls)
}

#[test]
fn a_users_own_client_gives_a_proxy_nothing_that_is_for_loopback() {
    let (server, proxy) = (Server::start(None, hello), Server::start(None, hello));
    if is_child_with(|| {
        vec![("HTTP_PROXY", proxy.origin.clone()), ("LOCAL", server.origin.clone())]
    }) {
        let rig = Rig::tokio();
        let transport = TokioTransport::from_client_builder(client_builder()).unwrap();
        for origin in [std::env::var("LOCAL").unwrap(), format!("http://{REMOTE}")] {
            ask(&rig.runtime(agent(transport.clone(), &origin))).unwrap();
        }
        return;
    }
    assert!(proxy.next_request().1.starts_with(&format!("post http://{REMOTE}/")));
    assert!(proxy.has_had_no_request() && !server.has_had_no_request());
}

#[test]
fn a_users_own_client_follows_no_redirect_whatever_its_policy() {
    let builder = || client_builder().no_proxy();
    use reqwest::redirect::Policy;
    for follows in [
        builder(),
        builder().redirect(Policy::limited(1)),
        builder().redirect(Policy::custom(|to| to.follow())),
    ] {
        let transport = TokioTransport::from_client_builder(follows).unwrap();
        let (rig, server) = (Rig::tokio(), Server::start(None, hello));
        let answer = ask(&rig.runtime(agent(transport.clone(), &server.origin))).unwrap();
        assert_eq!(answer.text(), "Hello.");
        check_redirects(|origin| rig.runtime(agent(transport.clone(), origin)));
    }
}

#[test]
fn a_users_own_client_that_cannot_be_built_is_an_error() {
    let error = TokioTransport::from_client_builder(client_builder().user_agent("\n")).unwrap_err();
    assert!(error.to_string().contains("header value"), "{error}");
}

#[test]
fn with_no_executor_smol_works_and_tokio_says_why_not() {
    let server = Server::start(Some(&LOOPBACK), hello);
    let runtime = Runtime::builder().build().unwrap();
    let ask = |agent: Agent| block_on(runtime.invoke(Invocation::new(agent, "Hi.")));
    let smol = SmolTransport::with_options(&trusting()).unwrap();
    assert_eq!(ask(agent(smol, &server.origin)).unwrap().text(), "Hello.");
    let tokio = TokioTransport::with_options(&trusting()).unwrap();
    assert!(
        ask(agent(tokio, &server.origin))
            .unwrap_err()
            .to_string()
            .contains("outside a tokio runtime")
    );
}

#[test]
fn smol_connections_run_on_the_given_executor_with_no_tokio_runtime() {
    struct Watching(mpsc::Sender<bool>);

    impl Executor for Watching {
        fn spawn(&self, job: Job) {
            self.0.send(tokio::runtime::Handle::try_current().is_ok()).unwrap();
            std::thread::spawn(|| block_on(job));
        }
    }

    let (server, (sender, spawned)) = (Server::start(Some(&LOOPBACK), hello), mpsc::channel());
    let transport = SmolTransport::with_executor(&trusting(), Watching(sender)).unwrap();
    ask(&Rig::smol().runtime(agent(transport, &server.origin))).unwrap();
    assert_eq!(spawned.try_recv(), Ok(false));
}

#[test]
fn options_that_cannot_work_are_refused_without_showing_them() {
    assert!(TransportOptions::new().add_root_certificates("not PEM").is_err());
    for url in ["", "proxy:3128", "socks5://user:hunter2@proxy.invalid", "http://user:hunter2@a b"]
    {
        let error = TransportOptions::new().proxy(url).unwrap_err();
        assert!(!format!("{error:?}").contains("hunter2"));
    }
    let options = TransportOptions::new().proxy("http://user:hunter2@proxy.invalid").unwrap();
    let transports =
        (TokioTransport::with_options(&options), SmolTransport::with_options(&options));
    assert!(!format!("{options:?} {transports:?}").contains("hunter2"));
}
