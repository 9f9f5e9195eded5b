//! Stored bytes repeat, so a child's can be held to their target.

use invocant_benches::children::{self, RESULT_BYTES, STEPS, TARGET, Work};

#[test]
fn every_resume_takes_one_step() {
    children::cases().iter().for_each(|case| case.prepare().check());
}

#[test]
fn a_child_stores_little_more_than_the_same_work_at_the_top() {
    for steps in STEPS {
        let [top, child] = [false, true].map(|is_in_child| {
            Work { is_in_child, steps, result_bytes: RESULT_BYTES, always_asks: false }
                .stored_bytes()
        });
        assert!(top < child && child as f64 <= top as f64 * TARGET, "{top} and {child}");
    }
}

#[test]
fn eighty_approved_results_in_a_child_are_each_stored_once() {
    let work = Work { is_in_child: true, steps: 80, result_bytes: 20_000, always_asks: true };
    let bytes = work.stored_bytes();
    assert!((1_600_000..1_920_000).contains(&bytes), "{bytes}");
}
