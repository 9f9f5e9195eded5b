//! A streamed exchange of two turns and one tool call over loopback HTTP, 1,000 at a time.
//!
//! The server and each client are processes of their own, so a client's CPU time is its alone.

pub mod client;
pub mod server;

use std::cell::LazyCell;
use std::env::current_exe;
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use invocant_benches::report::Unit::{Microseconds, Milliseconds};
use invocant_benches::report::instruments::{self, quantile};
use invocant_benches::report::{Report, Target};
use invocant_benches::script::Script;
use serde::{Deserialize, Serialize};

const CLIENTS: [&str; 3] = ["tokio", "smol", "rig"];
/// The clients take turns, so that a busy spell of the machine does not fall on one of them.
const PASSES: usize = 3;

fn script() -> &'static Script {
    Script::new(2, 1, 256).leak()
}

/// What a client measured, in seconds.
#[derive(Default, Serialize, Deserialize)]
struct Samples {
    /// For each round, the CPU time over the number of exchanges.
    cpu: Vec<f64>,
    /// For each exchange, the time from its spawn to its end.
    latencies: Vec<f64>,
}

fn sample() -> [Samples; 3] {
    let this = || Command::new(current_exe().unwrap());
    let mut server =
        this().arg("serve").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let origin = BufReader::new(server.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    let mut samples = <[Samples; 3]>::default();
    for _ in 0..PASSES {
        for (client, samples) in CLIENTS.iter().zip(&mut samples) {
            let printed = instruments::output(this().args(["exchange", client, &origin]));
            let more: Samples = serde_json::from_str(&printed).unwrap();
            samples.cpu.extend(more.cpu);
            samples.latencies.extend(more.latencies);
        }
    }
    // This closes the server's input, which ends it.
    server.wait().unwrap();
    samples
}

/// Adds the rows for both of Invocant's transports. Rig has one, on tokio.
pub fn measure(report: &mut Report<'_>) {
    let samples = LazyCell::new(sample);
    for (index, transport) in CLIENTS[..2].iter().enumerate() {
        let of = |side| match side {
            "invocant" => Some(&samples[index]),
            "rig" => Some(&samples[2]),
            _ => None,
        };
        let title = format!("An exchange over loopback, on {transport}²");
        let target = [Target::PartOf("rig", 2.0)];
        report.row(&format!("{title}: client CPU"), Microseconds, &target, |side| {
            Some(quantile(&of(side)?.cpu, 0.5) * 1e6)
        });
        for (name, share) in [("p50", 0.5), ("p99", 0.99)] {
            report.row(&format!("{title}: {name}"), Milliseconds, &[], |side| {
                Some(quantile(&of(side)?.latencies, share) * 1e3)
            });
        }
    }
}
