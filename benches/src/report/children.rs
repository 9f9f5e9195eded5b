//! What a child's work costs, against the same work at the top level.

use std::fmt::Write;

use super::Unit::{self, Bytes, Count, Times};
use super::instruments;
use crate::children::{self, RESULT_BYTES, STEPS, TARGET, Work};

/// Measures the stored bytes and the instructions of a resume, and gives a Markdown table.
pub fn children() -> String {
    children::cases().iter().for_each(|case| case.prepare().check());
    let mut table = String::from(
        "| Measure | Steps | Each result | At the top | In a child | Ratio | Target |\n\
         |---|--:|--:|--:|--:|--:|---|\n",
    );
    let mut row = |title: &str, steps, bytes, unit: Unit, [top, child]: [f64; 2]| {
        let verdict = match (unit, child / top <= TARGET) {
            (Bytes, true) => format!("≤ {TARGET}×: met"),
            (Bytes, false) => format!("≤ {TARGET}×: **missed**"),
            _ => String::new(),
        };
        let (ratio, top, child) = (Times.show(child / top), unit.show(top), unit.show(child));
        writeln!(
            table,
            "| {title} | {steps} | {bytes} B | {top} | {child} | {ratio} | {verdict} |"
        )
        .unwrap();
    };
    let stored = |steps, result_bytes, always_asks| {
        let work = |is_in_child| Work { is_in_child, steps, result_bytes, always_asks };
        [false, true].map(|is_in_child| work(is_in_child).stored_bytes() as f64)
    };
    for bytes in [RESULT_BYTES, 10] {
        for steps in STEPS {
            row("Stored", steps, bytes, Bytes, stored(steps, bytes, false));
        }
    }
    row("Stored, each step approved", 80, 20_000, Bytes, stored(80, 20_000, true));
    for steps in STEPS {
        let instructions = ["top", "child"].map(|place| {
            let name = format!("invocant/{place}-{steps}");
            instruments::instructions(&["children", &name, "1"], &["children", &name, "3"]) / 2.0
        });
        row("Instructions of a resume", steps, RESULT_BYTES, Count, instructions);
    }
    table
}
