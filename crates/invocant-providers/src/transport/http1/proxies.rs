//! Which proxy a request goes through.

use std::net::IpAddr;

use http::Uri;
use hyper_util::client::proxy::matcher::{Intercept, Matcher};

pub(super) enum Proxies {
    /// What the program has asked for.
    Exactly(Matcher),
    /// What the environment says. Its proxy is for reaching other machines, and must not be given
    /// the prompts of a model on this one.
    ExceptForLoopback(Matcher),
}

impl Proxies {
    pub(super) fn intercept(&self, to: &Uri) -> Option<Intercept> {
        match self {
            Self::ExceptForLoopback(_) if is_loopback(to) => None,
            Self::Exactly(matcher) | Self::ExceptForLoopback(matcher) => matcher.intercept(to),
        }
    }
}

/// `0.0.0.0` counts too. Local servers print it as their address, and it leads to this machine.
pub(super) fn is_loopback(uri: &Uri) -> bool {
    let host = uri.host().unwrap_or_default().trim_matches(['[', ']']).trim_end_matches('.');
    match host.parse().map(|address: IpAddr| address.to_canonical()) {
        Ok(address) => address.is_loopback() || address.is_unspecified(),
        Err(_) => {
            host.rsplit('.').next().is_some_and(|last| last.eq_ignore_ascii_case("localhost"))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_this_machine_and_the_exempt_hosts_are_reached_directly() {
        let matcher = Matcher::builder().all("http://proxy.invalid").no("exempt.invalid").build();
        let proxies = Proxies::ExceptForLoopback(matcher);
        let is_direct =
            |host| proxies.intercept(&format!("http://{host}:1/").parse().unwrap()).is_none();
        for host in ["localhost", "LocalHost.", "llm.localhost", "exempt.invalid"] {
            assert!(is_direct(host), "{host}");
        }
        for address in ["127.0.0.1", "127.8.9.1", "[::1]", "[::ffff:127.0.0.1]", "0.0.0.0"] {
            assert!(is_direct(address), "{address}");
        }
        for host in ["localhost.invalid", "notlocalhost", "127.0.0.1.invalid", "192.0.2.1"] {
            assert!(!is_direct(host), "{host}");
        }
    }
}
