//! AWS's credential chain and Google's default credentials, against servers on loopback.
//!
//! Each test runs in a process of its own, with an empty home and every metadata service switched
//! off. One that needs such a service gives the address of its own in its place. No test has a tokio
//! runtime, so each also shows that another executor will do.

#[path = "../providers/support/child.rs"]
mod child;
mod support;

mod aws;
mod google;
