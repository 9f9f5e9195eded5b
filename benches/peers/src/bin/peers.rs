//! `peers table [FILTER]` measures every side, and `peers NAME TIMES` runs one workload.

use std::error::Error;
use std::fs;
use std::path::Path;
use std::process::Command;

use invocant_benches::cli;
use invocant_benches::report::{Report, instruments};
use invocant_peers::{SIDES, cases, chart, loopback};

const START: &str = "<!-- benches/peers/measure writes from here -->\n";
const END: &str = "<!-- to here -->";

fn main() -> Result<(), Box<dyn Error>> {
    match &cli::arguments()[..] {
        ["table", filter @ ..] => table(&filter.join(" "))?,
        ["serve"] => loopback::server::serve()?,
        ["exchange", client, origin] => loopback::client::exchange(client, origin),
        arguments => cli::run(&cases(), arguments),
    }
    Ok(())
}

fn machine() -> Result<String, Box<dyn Error>> {
    let cpus = fs::read_to_string("/proc/cpuinfo")?;
    let cpu = cpus.lines().find_map(|line| line.strip_prefix("model name\t: "));
    let version = |program| instruments::output(Command::new(program).arg("--version"));
    Ok(format!(
        "Measured on {} cores of {}, under Linux, with rustc {} and {}.",
        std::thread::available_parallelism()?,
        cpu.unwrap_or(std::env::consts::ARCH),
        version("rustc").split(' ').nth(1).unwrap_or_default(),
        version("valgrind").trim().replace('-', " "),
    ))
}

fn table(filter: &str) -> Result<(), Box<dyn Error>> {
    let cases = cases();
    let mut report = Report::new(&cases, &SIDES, filter);
    report.measure();
    loopback::measure(&mut report);
    let table = format!("{report}\n{}\n", machine()?);
    print!("{table}");
    if filter.is_empty() {
        let docs = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../docs");
        fs::write(docs.join("performance.svg"), chart::draw(&report.rows)?)?;
        let page = fs::read_to_string(docs.join("performance.md"))?;
        let (before, rest) = page.split_once(START).ok_or("the page has lost its first marker")?;
        let (_, after) = rest.split_once(END).ok_or("the page has lost its second marker")?;
        fs::write(docs.join("performance.md"), format!("{before}{START}\n{table}\n{END}{after}"))?;
    }
    Ok(())
}
