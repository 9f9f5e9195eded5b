//! `workload NAME TIMES` runs one workload, and `workload table [FILTER]` measures them all.

use invocant_benches::report::Report;
use invocant_benches::{cases, cli};

fn main() {
    let cases = cases();
    match &cli::arguments()[..] {
        ["table", filter @ ..] => {
            let mut report = Report::new(&cases, &["invocant", "floor"], &filter.join(" "));
            report.measure();
            print!("{report}");
        }
        arguments => cli::run(&cases, arguments),
    }
}
