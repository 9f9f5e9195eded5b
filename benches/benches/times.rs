//! The time that each workload takes, for Invocant and for the floor.

use std::time::Instant;

use criterion::Criterion;

fn main() {
    let mut criterion = Criterion::default().configure_from_args();
    for case in invocant_benches::cases() {
        case.prepare().check();
        let mut workload = case.prepare();
        // Criterion chooses how many times to run, which here would be how many calls wait at once.
        let at_once = case.name.ends_with("/waiting").then_some(1000);
        criterion.bench_function(&case.name, |bencher| {
            bencher.iter_custom(|times| {
                let (rounds, times) = at_once.map_or((1, times as usize), |calls| (times, calls));
                let start = Instant::now();
                for _ in 0..rounds {
                    workload.run(times);
                    workload.settle();
                }
                start.elapsed()
            });
        });
    }
    criterion.final_summary();
}
