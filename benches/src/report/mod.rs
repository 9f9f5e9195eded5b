//! The table: what each side costs, and whether Invocant meets each target.

mod children;
mod growth;
pub mod instruments;
mod rows;

use std::fmt;

pub use children::children;
pub use growth::{chats, growth};

use crate::Case;

/// How a figure is written.
#[derive(Clone, Copy)]
pub enum Unit {
    /// Three significant digits, with `k` or `M`.
    Count,
    /// Kilobytes of 1,000, or megabytes.
    Bytes,
    /// A ratio.
    Times,
    /// Microseconds.
    Microseconds,
    /// Milliseconds.
    Milliseconds,
}

impl Unit {
    /// Writes a figure.
    pub fn show(self, figure: f64) -> String {
        let short = |figure: f64| {
            let decimals = [100.0, 10.0].iter().filter(|&&bound| figure < bound).count();
            format!("{figure:.decimals$}")
        };
        match self {
            Self::Count if figure >= 999_500.0 => format!("{}M", short(figure / 1e6)),
            Self::Count if figure >= 999.5 => format!("{}k", short(figure / 1e3)),
            Self::Count if (figure - figure.round()).abs() < 0.05 => format!("{:.0}", figure.abs()),
            Self::Count => format!("{figure:.1}"),
            Self::Bytes if figure >= 999_500.0 => format!("{} MB", short(figure / 1e6)),
            Self::Bytes => format!("{} kB", short(figure / 1e3)),
            Self::Times => format!("{}×", short(figure)),
            Self::Microseconds if figure >= 999.5 => Self::Milliseconds.show(figure / 1e3),
            Self::Microseconds => format!("{} µs", short(figure)),
            Self::Milliseconds => format!("{} ms", short(figure)),
        }
    }
}

/// What Invocant's figure should be.
#[derive(Clone, Copy)]
pub enum Target {
    /// This or less.
    AtMost(f64),
    /// A side's figure over this number, or less.
    PartOf(&'static str, f64),
}

/// One measure of one piece of work.
pub struct Row {
    /// What was measured.
    pub title: String,
    /// How to write the figures.
    pub unit: Unit,
    figures: Vec<(&'static str, f64)>,
    targets: Vec<Target>,
}

impl Row {
    /// A side's figure, if it has one.
    pub fn of(&self, side: &str) -> Option<f64> {
        self.figures.iter().find(|figure| figure.0 == side).map(|figure| figure.1)
    }

    /// The target in words and the verdict, unless the side that it names was not measured.
    fn judge(&self, target: Target) -> Option<String> {
        let ours = self.of("invocant")?;
        let (words, is_met, reached) = match target {
            Target::AtMost(most) => (format!("≤ {}", self.unit.show(most)), ours <= most, None),
            Target::PartOf(side, part) => {
                let reached = self.of(side)? / ours;
                let words = format!("≤ 1/{part} of {}", label(side));
                (words, reached >= part, Some(format!("1/{reached:.1}")))
            }
        };
        let reached = reached.map(|reached| format!(" ({reached})")).unwrap_or_default();
        Some(format!("{words}: {}{reached}", if is_met { "met" } else { "**missed**" }))
    }
}

/// A side's name, as a reader knows it.
pub fn label(side: &str) -> &str {
    match side {
        "invocant" => "Invocant",
        "floor" => "Floor",
        "rig" => "Rig",
        other => other,
    }
}

/// The rows measured so far. It displays as Markdown.
pub struct Report<'a> {
    cases: &'a [Case],
    sides: &'a [&'static str],
    filter: String,
    /// In the order in which they were measured.
    pub rows: Vec<Row>,
}

impl<'a> Report<'a> {
    /// Checks that every case does the prescribed work. Only titles that hold `filter` get a row.
    pub fn new(cases: &'a [Case], sides: &'a [&'static str], filter: &str) -> Self {
        cases.iter().for_each(|case| case.prepare().check());
        Self { cases, sides, filter: filter.to_lowercase(), rows: Vec::new() }
    }

    /// Adds a row, with a figure for each side that `measure` has one for.
    pub fn row(
        &mut self,
        title: &str,
        unit: Unit,
        targets: &[Target],
        mut measure: impl FnMut(&'static str) -> Option<f64>,
    ) {
        if title.to_lowercase().contains(&self.filter) {
            eprintln!("{title}");
            let figures = self.sides.iter().filter_map(|&side| Some((side, measure(side)?)));
            let (figures, targets) = (figures.collect(), targets.to_vec());
            self.rows.push(Row { title: title.into(), unit, figures, targets });
        }
    }
}

impl fmt::Display for Report<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let labels = Vec::from_iter(self.sides.iter().map(|side| label(side)));
        writeln!(f, "| Work | {} | Target |", labels.join(" | "))?;
        writeln!(f, "|---|{}---|", "--:|".repeat(labels.len()))?;
        for row in &self.rows {
            let cell = |side| row.of(side).map(|figure| row.unit.show(figure)).unwrap_or_default();
            let cells = Vec::from_iter(self.sides.iter().copied().map(cell)).join(" | ");
            let verdicts = row.targets.iter().filter_map(|&target| row.judge(target));
            writeln!(f, "| {} | {cells} | {} |", row.title, Vec::from_iter(verdicts).join("; "))?;
        }
        Ok(())
    }
}
