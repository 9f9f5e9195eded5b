//! How the cost of a stored call grows with its session.

use std::env::current_exe;
use std::fmt::Write;

use super::Unit::{Bytes, Count, Microseconds, Times};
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

/// Measures one more message through `Chats`, and gives a Markdown table.
pub fn chats() -> String {
    let mut table = String::from(
        "| Stored before | Allocations | Ratio | Peak heap | Ratio |\n|---|--:|--:|--:|--:|\n",
    );
    let mut first = None;
    for (title, work) in [
        ("500 messages", "500"),
        ("50,000 messages", "50000"),
        ("500 messages, and 200 images of 2 MB", "200-images"),
    ] {
        let name = format!("invocant/chats-{work}");
        let allocations = instruments::heap(&instruments::heap_program(), &name, CALLS).allocations;
        let peak = instruments::peak(&current_exe().unwrap().with_file_name("session-peak"), &name);
        let own = [allocations as f64 / CALLS as f64, peak];
        write!(table, "| {title} |").unwrap();
        for ((unit, own), first) in
            [Count, Bytes].into_iter().zip(own).zip(*first.get_or_insert(own))
        {
            write!(table, " {} | {} |", unit.show(own), Times.show(own / first)).unwrap();
        }
        table.push('\n');
    }
    table
}
