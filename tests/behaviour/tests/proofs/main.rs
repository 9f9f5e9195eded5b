//! Interrupts calls at every point, alone and in random crowds, and checks what is left.

mod case;
mod durable;
mod neighbours;
mod probe;
mod scenarios;
mod slow_store;
mod trees;

use futures::channel::oneshot;
use futures::future::join_all;
use invocant::executor::Job;
use invocant::testing::Simulation;
use invocant::{Executor, InvokeStatus};

use crate::case::{Case, DRIVERS, Lab};
use crate::probe::{INTERRUPTS, Interrupt};
use crate::scenarios::{SCENARIOS, Scenario};

/// Runs `scenario` in every way, with each interrupt at the first point, then the second, and so on.
fn interrupt_everywhere(scenario: Scenario) {
    let mut runs = 0;
    Simulation::explore(2, |seeds| {
        let seed = seeds.executor().random();
        for (driver, is_stored) in
            DRIVERS.into_iter().flat_map(|driver| [(driver, false), (driver, true)])
        {
            for interrupt in INTERRUPTS {
                let mut stopped = 0;
                for at in 0.. {
                    let lab = Lab::new(seed);
                    let ran = lab
                        .simulation
                        .block_on(lab.run(Case { scenario, driver, is_stored, interrupt, at }, 0));
                    lab.check_nothing_is_left(ran.metrics);
                    runs += 1;
                    stopped += usize::from(ran.status != InvokeStatus::Completed);
                    if !ran.was_interrupted {
                        assert_eq!(
                            ran.status,
                            InvokeStatus::Completed,
                            "left alone, the scenario must succeed"
                        );
                        break;
                    }
                }
                assert_eq!(
                    stopped > 5,
                    interrupt != Interrupt::Steer,
                    "{interrupt:?} stopped {stopped} calls"
                );
            }
        }
    });
    println!("{scenario:?}: {runs} runs");
}

macro_rules! scenario_tests {
    ($($name:ident: $scenario:ident),+) => {
        mod nothing_is_lost_at_any_point_of {
            $(#[test]
            fn $name() {
                super::interrupt_everywhere(super::Scenario::$scenario);
            })+
        }
    };
}

scenario_tests!(streaming: Streaming, tools: Tools, hooks: Hooks, a_sub_agent: SubAgent, a_tree: Tree, a_handoff: Handoff, a_retry: Retry);

#[test]
fn nothing_is_lost_or_mixed_in_random_crowds_of_interrupted_calls() {
    Simulation::explore(200, |seeds| {
        let below = |limit: usize| seeds.executor().random() as usize % limit;
        let lab = Lab::new(seeds.executor().random());
        let start = |number| {
            let case = Case {
                scenario: SCENARIOS[below(SCENARIOS.len())],
                driver: DRIVERS[below(DRIVERS.len())],
                is_stored: below(2) == 0,
                interrupt: INTERRUPTS[below(INTERRUPTS.len())],
                at: below(60),
            };
            let ((sender, receiver), running) = (oneshot::channel(), lab.run(case, number));
            lab.simulation
                .executor()
                .spawn(Job::new(async { _ = sender.send(running.await.metrics) }));
            receiver
        };
        let all = lab.simulation.block_on(join_all((0..2 + below(18)).map(start)));
        lab.check_nothing_is_left(
            all.into_iter().map(Result::unwrap).fold(Default::default(), std::ops::Add::add),
        );
    });
}

#[test]
fn a_short_soak_passes() {
    let soak = std::process::Command::new(env!("CARGO_BIN_EXE_soak")).arg("4000").output().unwrap();
    assert!(
        soak.status.success(),
        "{}{}",
        String::from_utf8_lossy(&soak.stdout),
        String::from_utf8_lossy(&soak.stderr)
    );
}
