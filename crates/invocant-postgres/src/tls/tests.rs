use std::io::{Read, Write};
use std::net::TcpListener;
use std::thread;

use super::{configure, explain, mode_name};
use crate::url::Url;

#[track_caller]
fn assert_mode(expected: &str, servers: &[&str]) {
    for server in servers {
        let url = Url::parse(&format!("postgres://app@{server}")).unwrap();
        assert_eq!(mode_name(&url, false), expected, "{server}");
    }
}

#[test]
fn a_remote_host_with_no_sslmode_is_verified() {
    let servers = [
        "db.invalid/app",
        "db.invalid/app?ssl=true",
        "192.0.2.1/app",
        "[2001:db8::1]/app",
        "localhost.invalid/app",
        "127.0.0.1.invalid/app",
        "localhost,db.invalid/app",
        "localhost/app?host=db.invalid",
        "localhost/app?hostaddr=192.0.2.1",
        "localhost,localhost/app?hostaddr=127.0.0.1,192.0.2.1",
    ];
    assert_mode("verify-full", &servers);
}

#[test]
fn a_server_on_this_machine_needs_no_certificate() {
    let servers = [
        "localhost/app",
        "LOCALHOST:5433,127.0.0.2/app",
        "[::1]/app",
        "[::ffff:127.0.0.1]/app",
        "db.invalid/app?hostaddr=127.0.0.1",
    ];
    assert_mode("prefer", &servers);
    assert_mode("require", &["localhost/app?ssl=true"]);
    #[cfg(unix)]
    assert_mode("prefer", &["%2Frun%2Fpostgresql/app", "/app?host=/run/postgresql"]);
}

#[test]
fn a_mode_that_the_url_names_is_kept() {
    for mode in ["disable", "prefer", "require", "verify-ca"] {
        assert_mode(mode, &[&format!("db.invalid/app?sslmode={mode}&ssl=true")]);
    }
}

#[test]
fn a_remote_server_with_no_tls_gets_no_login_and_the_error_names_the_way_out() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let server = thread::spawn(move || {
        let (mut socket, mut after) = (listener.accept().unwrap().0, [0; 64]);
        // The client asks for TLS in eight bytes, and `N` declines.
        socket.read_exact(&mut [0; 8]).unwrap();
        socket.write_all(b"N").unwrap();
        socket.read(&mut after).unwrap()
    });
    let mut url = Url::parse(&format!("postgres://app@db.invalid:{}/app", address.port())).unwrap();
    let tls = configure(&mut url, None).unwrap();
    // The address is added once the mode is chosen, so that the test stays on this machine.
    url.config.hostaddr(address.ip());
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let error = runtime.block_on(url.config.connect(tls)).map(drop).unwrap_err();
    assert_eq!(server.join().unwrap(), 0);
    let text = explain(&error, true);
    for words in ["does not support TLS", "sslrootcert", "sslmode=require", "sslmode=disable"] {
        assert!(text.contains(words), "{text}");
    }
    assert!(!explain(&error, false).contains("sslmode"));
}
