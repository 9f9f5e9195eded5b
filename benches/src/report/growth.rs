//! How the cost of a stored call grows with its session.

use std::env::current_exe;
use std::fmt::Write;

use super::Unit::{Bytes, Microseconds, Times};
use super::instruments;
use crate::stored::{self, CALLS, LENGTHS, TARGET};
use crate::{chats, files};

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

/// Measures one more message through `Chats`, and one that sends files, and gives a Markdown table.
pub fn chats() -> String {
    let mut table = String::from(
        "| Stored before | CPU | Ratio | Peak heap | Ratio | Target |\n|---|--:|--:|--:|--:|---|\n",
    );
    let rows = [
        ("500 messages", "invocant/chats-500"),
        ("50,000 messages", "invocant/chats-50000"),
        ("200 images of 2 MB, and then 500 messages", "invocant/chats-200-images"),
    ];
    let (cases, program) = (chats::cases(), current_exe().unwrap().with_file_name("session-peak"));
    let cases = rows.map(|(_, name)| cases.iter().find(|case| case.name == name).unwrap());
    let cpu = instruments::cpu_each(cases, CALLS).map(|cpu| cpu * 1e6);
    let heap = rows.map(|(_, name)| instruments::peak(&program, name));
    for (row, (title, _)) in rows.into_iter().enumerate() {
        write!(table, "| {title} |").unwrap();
        for (unit, all) in [(Microseconds, cpu), (Bytes, heap)] {
            write!(table, " {} | {} |", unit.show(all[row]), Times.show(all[row] / all[0]))
                .unwrap();
        }
        let is_met = [cpu, heap].iter().all(|all| all[row] / all[0] <= TARGET);
        let target = format!("≤ {TARGET}×: {}", if is_met { "met" } else { "**missed**" });
        writeln!(table, " {} |", if row == 0 { "" } else { &target }).unwrap();
    }

    let (heap, sent) =
        (instruments::peak(&program, "invocant/five-pdfs"), files::SENT_BYTES as f64);
    let (ratio, heap, sent) = (Times.show(heap / sent), Bytes.show(heap), Bytes.show(sent));
    writeln!(table, "\nA request that sends five stored PDFs, which are {sent} in base64, takes {heap}: {ratio} as much.").unwrap();
    table
}
