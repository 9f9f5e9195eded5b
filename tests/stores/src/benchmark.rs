//! `store-benchmark WORK LOCATION`: one figure of a store, on a new database. `benches/stores` runs
//! it.
#![expect(clippy::print_stdout, reason = "the figures are its output")]

use std::error::Error;
use std::fs::File;
use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{env, future, thread};

use futures::channel::mpsc;
use futures::executor::block_on;
use futures::future::join;
use futures::stream::FuturesUnordered;
use futures::{StreamExt, TryFutureExt, TryStreamExt};
use invocant_core::executor::sleep;
use invocant_core::store::inbox::{Listener, Post, Publish, Pulse, Role};
use invocant_core::store::{AppendLog, Session};
use invocant_core::{Content, Image, Invocation, Message, Runtime};
use invocant_store_tests::{Store, agent, open};

type Result<T = ()> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

fn main() -> Result {
    let arguments = Vec::from_iter(env::args());
    let [_, work, location] = &arguments[..] else {
        return Err(
            "usage: store-benchmark syncs|turns|alone|fifty|step|reach|neighbour|shutdown LOCATION"
                .into(),
        );
    };
    if work == "syncs" {
        return syncs(location);
    }
    let store = block_on(open(location, Duration::from_secs(20)))?;
    match &**work {
        "turns" => block_on(turns(store, 1000, 3)),
        "alone" => block_on(turns(store, 1, 50)),
        "fifty" => block_on(turns(store, 50, 10)),
        "step" => block_on(step(store)),
        "reach" => {
            block_on(async { reach(store, open(location, Duration::from_secs(20)).await?).await })
        }
        "neighbour" => neighbour(store),
        "shutdown" => block_on(shutdown(store, 10_000)),
        _ => Err(format!("there is no work {work:?}").into()),
    }
}

fn runtime(store: Arc<dyn Store>) -> Result<Runtime> {
    let agent = agent(|| async { "done".to_owned() });
    Ok(Runtime::builder().agent(agent.build()?).history(store).build()?)
}

fn say(session: usize) -> Invocation {
    Invocation::new("a", "A question. ".repeat(20)).session_id(format!("user/{session}"))
}

/// How often a second one writer can add a page to a file and sync it.
fn syncs(path: &str) -> Result {
    let (mut file, started) = (File::create_new(path)?, Instant::now());
    for _ in 0..500 {
        file.write_all(&[1; 4096])?;
        file.sync_data()?;
    }
    println!("{:.0}", 500.0 / started.elapsed().as_secs_f64());
    Ok(())
}

/// Turns a second. A call has two: one calls a tool, and one answers.
async fn turns(store: Arc<dyn Store>, sessions: usize, calls: usize) -> Result {
    let runtime = &runtime(store.clone())?;
    // A service has its connections open already, so some calls go first and are not timed.
    let first = (sessions..sessions + 20).map(|session| runtime.invoke(say(session)).map_ok(drop));
    FuturesUnordered::from_iter(first).try_collect::<()>().await?;
    let started = Instant::now();
    let talk = async |session| -> Result {
        for _ in 0..calls {
            runtime.invoke(say(session)).await?;
        }
        Ok(())
    };
    FuturesUnordered::from_iter((0..sessions).map(talk)).try_collect::<()>().await?;
    let seconds = started.elapsed().as_secs_f64();
    for session in 0..sessions {
        let stored = store.read(Session::new(&format!("user/{session}"))).await?;
        assert_eq!(stored.messages().len(), 4 * calls);
    }
    println!("{:.0}", (2 * sessions * calls) as f64 / seconds);
    Ok(())
}

fn percentile(times: &mut [Duration], percent: usize) -> f64 {
    times.sort_unstable();
    times[times.len() * percent / 100].as_secs_f64() * 1000.0
}

/// The median milliseconds of one durable append, with no other session at work.
async fn step(store: Arc<dyn Store>) -> Result {
    let (hold, mut times) = (store.hold(Session::new("s")).await?, Vec::new());
    let step = [Message::user("A question. ".repeat(20)).into()];
    for position in 0..500 {
        let started = Instant::now();
        hold.append_log(AppendLog::new(position, &step)).await?;
        times.push(started.elapsed());
    }
    println!("{:.2} ms", percentile(&mut times, 50));
    Ok(())
}

/// The milliseconds from one store's post to the holder in another, and from that holder's piece back
/// to a watcher: the median, and the 95th percentile.
async fn reach(near: Arc<dyn Store>, far: Arc<dyn Store>) -> Result {
    let session = Session::new("s");
    let hold = far.hold(session).await?;
    hold.append_log(AppendLog::new(0, &[Message::user("q").into()])).await?;
    let (near, far) = near.abilities().inbox().zip(far.abilities().inbox()).ok_or("no inbox")?;
    for (name, inbox, role, number) in [
        ("item", far, Role::Holder, Pulse::last_item as fn(&Pulse) -> u64),
        ("piece", near, Role::Watcher, Pulse::last_piece),
    ] {
        let (sender, mut heard) = mpsc::unbounded();
        let on_pulse = Arc::new(move |pulse| _ = sender.unbounded_send(number(&pulse)));
        let _listening = inbox.listen(Listener::new(session, role, on_pulse));
        let (mut last, mut times) = (0, Vec::new());
        for round in 0..60 {
            // The pauses spread the rounds over the period of the polls.
            sleep(Duration::from_millis(round * 37 % 200)).await;
            let started = Instant::now();
            match role {
                Role::Holder => drop(near.post(Post::new(session, "stop")).await?),
                _ => far.publish(Publish::new(session, "text", false)).await?,
            }
            let news = (&mut heard).filter(|number| future::ready(*number > last)).next().await;
            last = news.ok_or("the listener is gone")?;
            times.push(started.elapsed());
        }
        print!("{name} {:.0}/{:.0} ", percentile(&mut times, 50), percentile(&mut times, 95));
    }
    println!("ms");
    Ok(())
}

/// The median milliseconds of a call: alone, and while a session of fifty 2 MB images is read over
/// and over.
fn neighbour(store: Arc<dyn Store>) -> Result {
    let (runtime, large, is_over) =
        (runtime(store.clone())?, Session::new("large"), AtomicBool::new(false));
    let image = Image::from_bytes("image/png", vec![7; 2_000_000]);
    let step = [Message::user(Content::from("Look.").with_image(image)).into()];
    let hold = block_on(store.hold(large))?;
    (0..50).try_for_each(|version| block_on(hold.append_log(AppendLog::new(version, &step))))?;
    let median = |sessions: std::ops::Range<usize>| -> Result<f64> {
        let mut times = Vec::new();
        for session in sessions {
            let started = Instant::now();
            block_on(runtime.invoke(say(session)))?;
            times.push(started.elapsed());
        }
        Ok(percentile(&mut times, 50))
    };
    let alone = median(0..21)?;
    let beside = thread::scope(|scope| {
        scope.spawn(|| {
            while !is_over.load(Relaxed) {
                block_on(store.read(large)).expect("the large session can be read");
            }
        });
        let beside = median(21..42);
        is_over.store(true, Relaxed);
        beside
    })?;
    println!("{alone:.0} alone, {beside:.0} beside");
    Ok(())
}

/// Shuts down while each of `calls` is in a tool, and counts the last steps that are not confirmed.
async fn shutdown(store: Arc<dyn Store>, calls: usize) -> Result {
    let working = Arc::new(AtomicUsize::new(0));
    let count = working.clone();
    let agent = agent(move || {
        count.fetch_add(1, Relaxed);
        future::pending()
    });
    let runtime = Runtime::builder().agent(agent.build()?).history(store.clone()).build()?;
    let running =
        FuturesUnordered::from_iter((0..calls).map(|session| runtime.invoke(say(session))));
    let late = running.filter(|result| {
        future::ready(result.as_ref().is_err_and(|error| error.to_string().contains("not saved")))
    });
    let stop = async {
        while working.load(Relaxed) < calls {
            sleep(Duration::from_millis(10)).await;
        }
        let started = Instant::now();
        runtime.shutdown(Duration::ZERO).await;
        started.elapsed().as_secs_f64()
    };
    let (late, seconds) = join(late.count(), stop).await;
    println!("{late} late in {seconds:.1} s");
    Ok(())
}
