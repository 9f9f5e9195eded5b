//! `workload NAME TIMES` runs one workload. `bill`, `protocols`, `growth`, `chats`, `children` and
//! `cpu [FILTER]` each print a table.

use invocant_benches::report::{self, Report, chats, growth};
use invocant_benches::{bill, cases, children, cli};

fn main() {
    match &cli::arguments()[..] {
        ["bill"] => print!("{}", bill::Table::of_invocant().markdown()),
        ["protocols"] => print!("{}", bill::protocols::table()),
        ["growth"] => print!("{}", growth()),
        ["children"] => print!("{}", report::children()),
        ["children", workload @ ..] => cli::run(&children::cases(), workload),
        ["chats"] => print!("{}", chats()),
        ["cpu", filter @ ..] => {
            let cases = cases();
            let mut report = Report::new(&cases, &["invocant", "floor"], &filter.join(" "));
            report.measure();
            print!("{report}");
        }
        arguments => cli::run(&cases(), arguments),
    }
}
