//! The figures in the manual: `.ci/temporal bench`.

use std::time::Instant;

use invocant::Invocation;

use crate::prelude::*;

/// Turns a second, when `calls` of them run at once with `turns` each.
async fn rate(
    name: &str,
    calls: usize,
    turns: usize,
    run: impl AsyncFn(String, Value) -> String,
) -> f64 {
    let start = Instant::now();
    let texts = join_all(
        (0..calls).map(|call| run(format!("{name}-{calls}-{call}"), json!({"steps": turns - 1}))),
    );
    assert!(texts.await.iter().all(|text| text == "Done."));
    (calls * turns) as f64 / start.elapsed().as_secs_f64()
}

async fn report(name: &str, run: impl AsyncFn(String, Value) -> String) {
    rate(name, 20, 2, &run).await;
    let (alone, together) = (rate(name, 1, 50, &run).await, rate(name, 100, 10, &run).await);
    println!(
        "{name}: {:.1} ms a turn alone, {together:.0} turns a second with 100 calls",
        1000.0 / alone
    );
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "a benchmark"]
async fn turns_and_recovery() {
    let mut fleet = Fleet::new().await;
    fleet.setup.has_defaults = true;
    let runtime = runtime(&fleet.setup).await;
    report("in-process", async |session, plan| {
        let call =
            runtime.invoke_async(Invocation::new("agent", plan.to_string()).session_id(session));
        call.await.unwrap().text().to_owned()
    })
    .await;

    let start = async |session: &str, plan: Value| {
        fleet.client.start(Call::new("agent", session, plan.to_string())).await.unwrap()
    };
    let mut workers = Vec::new();
    for (count, name) in [(1, "one-worker"), (2, "two-workers")] {
        workers.push(fleet.worker());
        fleet.notes.wait("workers", count).await;
        report(name, async |session, plan| {
            end(&start(&session, plan).await).await.text().to_owned()
        })
        .await;
    }

    workers.pop().unwrap().stop().await;
    let call = start("killed", json!({"gate": 1})).await;
    fleet.notes.wait("asked-killed", 1).await;
    let _spare = fleet.worker();
    fleet.notes.wait("workers", 3).await;
    workers.pop().unwrap().kill().await;
    let killed = Instant::now();
    fleet.notes.add("open", "");
    fleet.notes.wait("asked-killed", 2).await;
    let resumed = killed.elapsed();
    assert_eq!(end(&call).await.text(), "Done.");
    println!(
        "after a kill: the turn runs again after {resumed:.1?}, and the call ends after {:.1?}",
        killed.elapsed()
    );
}
