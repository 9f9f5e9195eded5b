//! The checker in the simulation. `INVOCANT_RUNS` sets the number of seeds, and `INVOCANT_SEED`
//! replays one.

use std::collections::BTreeSet;
use std::sync::Arc;

use invocant_core::Executor;
use invocant_core::store::{HistoryStore, InMemoryStore};
use invocant_histories::{History, run};
use invocant_testing::Simulation;

fn history(simulation: &Simulation) -> History {
    let (executor, store) = (simulation.executor(), InMemoryStore::new());
    let stores = [(); 3].map(|()| Arc::new(store.clone()) as Arc<dyn HistoryStore>);
    simulation.block_on(run(executor.random(), "chat", Arc::new(executor), &stores))
}

#[test]
fn random_clients_lose_nothing_and_do_nothing_twice() {
    Simulation::explore(300, |simulation| history(simulation).check());
}

#[test]
fn a_seed_gives_the_same_history_each_time() {
    for seed in 0..5 {
        let [first, second] = [(); 2].map(|()| history(&Simulation::new(seed)).to_string());
        assert_eq!(first, second);
    }
}

#[test]
fn the_clients_reach_what_the_checks_are_about() {
    let reached =
        BTreeSet::from_iter((0..200).flat_map(|seed| history(&Simulation::new(seed)).kinds()));
    let commands = ["Send", "Edit", "Regenerate", "Answer", "Resume", "Recover"];
    let errors =
        ["Cancelled", "Timeout", "Budget", "Dropped", "ShuttingDown", "Refused", "Conflict"];
    let others = ["Fork: Done", "Undo: Done", "Delete: Done", "Answer: InvalidAnswer", "Ran: pay"];
    let entries = ["Cut", "TakenBack", "Queued", "HandedBack", "ReadBack", "Recovered"];
    let trees = ["> > Waits", "> > Result", "ChildEnded", "> ChildEnded", "AnswerAccepted"];
    let handles = ["Cancel", "Steer", "FollowUp", "Note", "Answer", "Watch"];
    let wanted = (commands.map(|command| format!("{command}: Answered")).into_iter())
        .chain(errors.map(|error| format!("Send: {error}")))
        .chain(handles.map(|method| format!("Handle {method}: Done")))
        .chain(others.into_iter().chain(entries).chain(trees).map(str::to_owned));
    let missed = Vec::from_iter(wanted.filter(|kind| !reached.contains(kind)));
    assert!(missed.is_empty(), "no run had {missed:?}, only {reached:?}");
}
