//! The ways of measuring. Each but the clocks runs the workload in a new process.

use std::collections::BTreeSet;
use std::env::current_exe;
use std::path::{Path, PathBuf};
use std::process::{self, Command};
use std::time::Instant;
use std::{fs, thread};

use rustix::time::{ClockId, clock_gettime};

use crate::{Case, Workload};

/// Runs a program to its end, and gives what it printed.
pub fn output(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    let complaint = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{command:?} failed: {complaint}");
    String::from_utf8(output.stdout).unwrap()
}

/// The instructions of a whole run of this program.
fn callgrind(arguments: &[&str]) -> f64 {
    let program = current_exe().unwrap();
    let id = format!("{}-{}", process::id(), arguments.last().unwrap());
    let profile = program.with_file_name(format!("callgrind.{id}"));
    let flags = ["--tool=callgrind", &format!("--callgrind-out-file={}", profile.display())];
    output(Command::new("valgrind").args(flags).arg(program).args(arguments));
    let text = fs::read_to_string(&profile).unwrap();
    fs::remove_file(profile).unwrap();
    text.lines().find_map(|line| line.strip_prefix("totals: ")?.parse().ok()).unwrap()
}

/// How many more instructions one run takes than another, so that start-up cancels.
pub(super) fn instructions(shorter: &[&str], longer: &[&str]) -> f64 {
    thread::scope(|scope| {
        let shorter = scope.spawn(|| callgrind(shorter));
        callgrind(longer) - shorter.join().unwrap()
    })
}

/// What a run did to the heap.
pub struct Heap {
    /// Allocations and reallocations.
    pub allocations: u64,
    /// The bytes that were asked for and not yet freed when the run ended.
    pub held: i64,
}

/// The twin of this program that counts allocations.
pub(super) fn heap_program() -> PathBuf {
    let mut program = current_exe().unwrap().into_os_string();
    program.push("-heap");
    program.into()
}

/// Runs a workload in `program`, which counts with [`cli::count`](crate::cli::count).
pub fn heap(program: &Path, name: &str, times: usize) -> Heap {
    let counts = output(Command::new(program).args([name, &times.to_string()]));
    let (allocations, held) = counts.trim().split_once(' ').unwrap();
    Heap { allocations: allocations.parse().unwrap(), held: held.parse().unwrap() }
}

/// The peak heap of a call to a long session, in bytes. `program` is `session-peak`.
pub fn peak(program: &Path, name: &str) -> f64 {
    output(Command::new(program).arg(name)).trim().parse().unwrap()
}

/// The time of all this process's threads, in the kernel too.
pub fn cpu_seconds() -> f64 {
    let time = clock_gettime(ClockId::ProcessCPUTime);
    time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
}

/// The sample that has this share of the others below it.
pub fn quantile(samples: &[f64], share: f64) -> f64 {
    let mut sorted = samples.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[((sorted.len() - 1) as f64 * share).round() as usize]
}

/// The CPU seconds of doing each case's work once: the median of five alternating runs of `times`.
pub(super) fn cpu_each<const N: usize>(cases: [&Case; N], times: usize) -> [f64; N] {
    let mut workloads = cases.map(|case| (case.prepare(), Vec::new()));
    workloads.iter_mut().for_each(|(workload, _)| workload.check());
    for _ in 0..5 {
        for (workload, samples) in &mut workloads {
            let start = cpu_seconds();
            workload.run(times);
            samples.push((cpu_seconds() - start) / times as f64);
        }
    }
    workloads.map(|(_, samples)| quantile(&samples, 0.5))
}

/// How many times as fast `second` is as `first`, each at its best of seven alternating runs.
pub(super) fn speed_up(first: &Case, second: &Case) -> f64 {
    let seconds = |workload: &mut Box<dyn Workload>, times: usize| {
        let start = Instant::now();
        workload.run(times);
        start.elapsed().as_secs_f64()
    };
    let mut workloads = [first.prepare(), second.prepare()];
    let mut times = 256;
    while seconds(&mut workloads[0], times) < 0.12 {
        times *= 2;
    }
    let mut best = [f64::INFINITY; 2];
    for _ in 0..7 {
        for (workload, best) in workloads.iter_mut().zip(&mut best) {
            *best = best.min(seconds(workload, times));
        }
    }
    best[0] / best[1]
}

/// The crates that a program builds for the sake of one dependency, that one among them.
///
/// It resolves a package of its own, with the versions in `lock`, since in a larger one the
/// features that others ask for would add to the count.
pub fn crates(dependency: &str, lock: &Path) -> Vec<String> {
    let package = current_exe().unwrap().with_file_name("one-dependency");
    let manifest = format!(
        "[package]\nname = 'one-dependency'\nedition = '2024'\n[lib]\npath = 'Cargo.toml'\n\
         [workspace]\n[dependencies]\n{dependency}\n"
    );
    fs::create_dir_all(&package).unwrap();
    fs::write(package.join("Cargo.toml"), manifest).unwrap();
    fs::copy(lock, package.join("Cargo.lock")).unwrap();
    let tree = ["tree", "--edges=normal", "--prefix=none"];
    let tree = output(Command::new("cargo").args(tree).current_dir(package));
    let versions = tree.lines().skip(1).map(|line| Vec::from_iter(line.split(' ').take(2)));
    BTreeSet::from_iter(versions).iter().map(|version| version[0].to_owned()).collect()
}
