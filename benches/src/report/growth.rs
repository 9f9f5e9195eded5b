//! How the cost of a stored call grows with its session.

use std::env::current_exe;
use std::fmt::Write;

use super::Unit::{Bytes, Microseconds, Times};
use super::instruments;
use crate::stored::{self, CALLS, LENGTHS, TARGET};

/// Measures one more call after a short and after a long history, and gives a Markdown table.
pub fn growth() -> String {
    let cases = stored::cases();
    let mut table = String::from(
        "| Store | CPU at 500 | At 5,000 | Ratio | Peak heap at 500 | At 5,000 | Ratio | Target |\n\
         |---|--:|--:|--:|--:|--:|--:|---|\n",
    );
    for (title, work) in [("SQLite", "sqlite"), ("In memory", "memory")] {
        eprintln!("{title}");
        let names = LENGTHS.map(|messages| format!("invocant/{work}-{messages}"));
        let case = |name| cases.iter().find(|case| &case.name == name).unwrap();
        let cpu = instruments::cpu_each(names.each_ref().map(case), CALLS).map(|cpu| cpu * 1e6);
        let program = current_exe().unwrap().with_file_name("session-peak");
        let heap = names.map(|name| instruments::peak(&program, &name));

        write!(table, "| {title} |").unwrap();
        for (unit, [short, long]) in [(Microseconds, cpu), (Bytes, heap)] {
            let ratio = Times.show(long / short);
            write!(table, " {} | {} | {ratio} |", unit.show(short), unit.show(long)).unwrap();
        }
        let is_met = [cpu, heap].iter().all(|[short, long]| long / short <= TARGET);
        writeln!(table, " ≤ {TARGET}×: {} |", if is_met { "met" } else { "**missed**" }).unwrap();
    }
    table
}
