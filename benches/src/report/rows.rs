//! The rows that need no server, with their targets.

use std::cell::RefCell;
use std::collections::HashMap;
use std::path::Path;

use super::Target::{AtMost, PartOf};
use super::Unit::{Bytes, Count, Times};
use super::{Report, Target, instruments};
use crate::Case;

/// Ten times as much, to the nearest whole number.
const TENFOLD: Target = AtMost(10.5);
const FIFTH_OF_RIG: Target = PartOf("rig", 5.0);
const EXECUTORS: [&str; 5] = ["async-executor", "async-std", "futures-executor", "smol", "tokio"];

/// Each method gives `None` for a side that does not have the work.
struct Meter<'a> {
    cases: &'a [Case],
    counted: RefCell<HashMap<(&'a str, usize, usize), f64>>,
}

impl<'a> Meter<'a> {
    fn case(&self, side: &str, work: &str) -> Option<&'a Case> {
        self.cases.iter().find(|case| case.name.split_once('/') == Some((side, work)))
    }

    /// The instructions that it takes to run `to` times and not `from` times.
    fn between(&self, side: &str, work: &str, from: usize, to: usize) -> Option<f64> {
        let name = &self.case(side, work)?.name;
        // With as many digits, both runs start with the same heap and stack.
        let (shorter, longer) = (format!("{from:08}"), format!("{to:08}"));
        let count = || instruments::instructions(&[name, &shorter], &[name, &longer]);
        Some(*self.counted.borrow_mut().entry((name, from, to)).or_insert_with(count))
    }

    fn instructions(&self, side: &str, work: &str, times: usize) -> Option<f64> {
        Some(self.between(side, work, times, 2 * times)? / times as f64)
    }

    fn heap(&self, side: &str, work: &str, times: usize) -> Option<instruments::Heap> {
        Some(instruments::heap(&instruments::heap_program(), &self.case(side, work)?.name, times))
    }

    fn allocations(&self, side: &str, work: &str, times: usize) -> Option<f64> {
        Some(self.heap(side, work, times)?.allocations as f64 / times as f64)
    }
}

impl Report<'_> {
    /// Adds the rows of counts, then those that are timed.
    pub fn measure(&mut self) {
        let meter = Meter { cases: self.cases, counted: RefCell::default() };
        self.calls(&meter);
        self.long_loop(&meter);
        self.first_call(&meter);
        self.waiting(&meter);
        self.poll(&meter);
        self.wire(&meter);
        self.crates();
        self.threads(&meter);
    }

    fn costs(&mut self, meter: &Meter<'_>, title: &str, work: (&str, usize), targets: &[Target]) {
        let (work, times) = work;
        let instructions = |side| meter.instructions(side, work, times);
        self.row(&format!("{title}: instructions"), Count, targets, instructions);
        let allocations = |side| meter.allocations(side, work, times);
        self.row(&format!("{title}: allocations"), Count, &[], allocations);
    }

    fn calls(&mut self, meter: &Meter<'_>) {
        self.costs(meter, "A text answer", ("text", 200), &[FIFTH_OF_RIG]);
        self.costs(meter, "Model, four tools, model", ("four-tools", 100), &[FIFTH_OF_RIG]);
    }

    fn long_loop(&mut self, meter: &Meter<'_>) {
        let title = "A turn of a 500-turn loop";
        let long = |side| {
            // One such call of yoagent's keeps valgrind busy for a minute, and dwarfs any warm-up.
            let warm_up = usize::from(side != "yoagent");
            Some(meter.between(side, "loop-500", warm_up, warm_up + 1)? / 500.0)
        };
        let short = |side| Some(meter.instructions(side, "loop-50", 2)? / 50.0);
        self.row(&format!("{title}: instructions"), Count, &[FIFTH_OF_RIG], long);
        self.row(&format!("{title}: allocations"), Count, &[], |side| {
            Some(meter.allocations(side, "loop-500", 1)? / 500.0)
        });
        let title = format!("{title} against one of a 50-turn loop: instructions");
        self.row(&title, Times, &[AtMost(1.15)], |side| Some(long(side)? / short(side)?));
    }

    fn first_call(&mut self, meter: &Meter<'_>) {
        self.row("The first call: instructions", Count, &[FIFTH_OF_RIG], |side| {
            meter.between(side, "text", 0, 1)
        });
        self.row(
            "Building tokio and the agent, and the first call: instructions",
            Count,
            &[],
            |side| {
                Some(instruments::instructions(
                    &["unbuilt"],
                    &[&meter.case(side, "text")?.name, "1"],
                ))
            },
        );
    }

    fn waiting(&mut self, meter: &Meter<'_>) {
        let held = |side, calls| Some(meter.heap(side, "waiting", calls)?.held as f64);
        self.row("Each of 10,000 waiting calls: heap", Bytes, &[FIFTH_OF_RIG], |side| {
            Some(held(side, 10_000)? / 10_000.0)
        });
        let title = "100,000 waiting calls against 10,000";
        self.row(&format!("{title}: heap"), Times, &[TENFOLD], |side| {
            Some(held(side, 100_000)? / held(side, 10_000)?)
        });
        self.row(&format!("{title}: instructions"), Times, &[TENFOLD], |side| {
            // A peer's 100,000 calls would keep valgrind busy for minutes.
            let side = Some(side).filter(|side| ["invocant", "floor"].contains(side))?;
            let spent = |calls| meter.between(side, "waiting", 0, calls);
            Some(spent(100_000)? / spent(10_000)?)
        });
    }

    fn poll(&mut self, meter: &Meter<'_>) {
        const POLLS: usize = 10_000;
        let title = "Added to a poll by the context¹";
        let wrapper = |side| if side == "rig" { "task-local" } else { side };
        self.row(&format!("{title}: instructions"), Count, &[], |side| {
            let polled = |side| meter.instructions(side, "poll", POLLS);
            Some((polled(wrapper(side))? - polled("bare")?).round())
        });
        self.row(&format!("{title}: allocations"), Count, &[], |side| {
            meter.allocations(wrapper(side), "poll", POLLS)
        });
    }

    fn wire(&mut self, meter: &Meter<'_>) {
        let targets = [PartOf("rig", 2.0)];
        self.costs(meter, "Decoding a stream of 2,000 chunks", ("decode", 1), &targets);
        self.costs(meter, "Encoding 100 messages and 20 tools", ("encode", 10), &targets);
    }

    fn crates(&mut self) {
        let root = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
        let core = format!("invocant-core.path = {:?}", root.join("crates/invocant-core"));
        let crates = |side: &str| {
            let features = match side {
                "invocant" => return Some(instruments::crates(&core, &root.join("Cargo.lock"))),
                "rig" => "['agent']",
                "yoagent" => "[]",
                _ => return None,
            };
            let least = format!("version = '*', default-features = false, features = {features}");
            let lock = root.join("benches/peers/Cargo.lock");
            Some(instruments::crates(&format!("{side} = {{ {least} }}"), &lock))
        };
        self.row("Crates that the agent loop needs", Count, &[AtMost(40.0)], |side| {
            Some(crates(side)?.len() as f64)
        });
        self.row("Executors among those crates", Count, &[AtMost(0.0)], |side| {
            Some(crates(side)?.iter().filter(|name| EXECUTORS.contains(&name.as_str())).count()
                as f64)
        });
    }

    fn threads(&mut self, meter: &Meter<'_>) {
        for (work, title) in [("text", "a text answer"), ("four-tools", "four tools")] {
            let title = format!("Two threads against one, {title}: calls a second");
            self.row(&title, Times, &[], |side| {
                let on = |threads: usize| meter.case(side, &format!("{work}-on-{threads}"));
                Some(instruments::speed_up(on(1)?, on(2)?))
            });
        }
    }
}
