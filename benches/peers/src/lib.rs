//! Rig, yoagent, async-openai and LangGraph, doing the work that `invocant-benches` prescribes.

pub mod bill;
pub mod chart;
pub mod durable;
pub mod loopback;
pub mod served;

mod async_openai;
mod rig;
mod yoagent;

use invocant_benches::{Case, calls, wire};

/// The table's columns.
pub const SIDES: [&str; 5] = ["invocant", "floor", "rig", "yoagent", "async-openai"];

/// Every workload of every side.
pub fn cases() -> Vec<Case> {
    let mut cases = invocant_benches::cases();
    cases.extend(calls::cases::<rig::Rig>("rig"));
    cases.extend(wire::cases::<rig::Chat>("rig"));
    cases.extend(calls::cases::<yoagent::Yoagent>("yoagent"));
    cases.extend(wire::cases::<async_openai::Chat>("async-openai"));
    cases
}

/// reqwest builds no client without this, even for plain HTTP.
fn install_tls() {
    // It fails only if an earlier client has done this.
    #[allow(deprecated, reason = "no connection here uses TLS")]
    let _ = rustls::crypto::ring::default_provider().install_default();
}

/// A client for plain HTTP on loopback, so it reads no certificates and uses no proxy.
fn http_client() -> reqwest::Client {
    install_tls();
    reqwest::Client::builder().tls_certs_only([]).no_proxy().build().unwrap()
}
