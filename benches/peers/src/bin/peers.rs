//! `peers TABLE` measures one table of `docs/performance.md`, and writes it there. `peers NAME TIMES`
//! runs one workload.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::{env, fs};

use invocant_benches::cli;
use invocant_benches::report::{Report, growth};
use invocant_peers::{SIDES, bill, cases, chart, durable, loopback, served};

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

fn main() -> Result {
    match &cli::arguments()[..] {
        ["bill"] => publish("bill", &bill::table()),
        ["served"] => {
            let origin = env::var("MODEL_SERVER").or(Err("run it through .ci/model"))?;
            publish("served", &served::table(&origin))
        }
        ["durable", python] => publish("durable", &durable::table(python)),
        ["growth"] => publish("growth", &growth()),
        ["cpu", filter @ ..] => cpu(&filter.join(" ")),
        ["serve"] => Ok(loopback::server::serve()?),
        ["exchange", client, origin] => {
            loopback::client::exchange(client, origin);
            Ok(())
        }
        arguments => cli::run(&cases(), arguments),
    }
}

fn cpu(filter: &str) -> Result {
    let cases = cases();
    let mut report = Report::new(&cases, &SIDES, filter);
    report.measure();
    loopback::measure(&mut report);
    if !filter.is_empty() {
        print!("{report}");
        return Ok(());
    }
    fs::write(in_docs("performance.svg"), chart::draw(&report.rows)?)?;
    publish("cpu", &report.to_string())
}

fn in_docs(file: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../docs").join(file)
}

/// Prints a table, and puts it between its markers in the page.
fn publish(name: &str, table: &str) -> Result {
    println!("{table}");
    let (start, end) = (format!("<!-- benches/peers/measure {name} -->"), "<!-- end -->");
    let page = fs::read_to_string(in_docs("performance.md"))?;
    let (before, rest) = page.split_once(&start).ok_or(format!("the page has lost {start}"))?;
    let (_, after) = rest.split_once(end).ok_or(format!("the page has lost {end}"))?;
    Ok(fs::write(in_docs("performance.md"), format!("{before}{start}\n\n{table}\n{end}{after}"))?)
}
