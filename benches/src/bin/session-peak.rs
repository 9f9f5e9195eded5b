//! `session-peak NAME` prints how many bytes the heap rises by, at its highest, in a call to a long
//! session. It is a program of its own because a program has one allocator.

use invocant_benches::{chats, cli, files, stored};
use peak_alloc::PeakAlloc;

#[global_allocator]
static ALLOCATOR: PeakAlloc = PeakAlloc;

fn main() {
    let (name, mut cases) = (cli::arguments().join(" "), stored::cases());
    cases.extend(chats::cases().into_iter().chain([files::case()]));
    let names = Vec::from_iter(cases.iter().map(|case| &case.name));
    let case = cases.iter().find(|case| case.name == name);
    let mut session = case.unwrap_or_else(|| panic!("give one of {names:?}")).prepare();
    session.check();
    // A session with no window has no cuts to average over.
    let calls = if name == files::case().name { 1 } else { stored::CALLS };
    let rises = (0..calls).map(|_| {
        ALLOCATOR.reset_peak_usage();
        let before = ALLOCATOR.current_usage();
        session.run(1);
        ALLOCATOR.peak_usage() - before
    });
    // The mean, since the in-memory store's own lists grow in rare and large steps.
    println!("{}", rises.sum::<usize>() / calls);
}
