//! `WithContext`, and reading the current context.

use std::cell::RefCell;
use std::panic::{self, AssertUnwindSafe, catch_unwind};
use std::pin::pin;
use std::rc::Rc;
use std::thread;

use futures::executor::block_on;
use futures::{Stream, stream};

use crate::prelude::*;

#[test]
fn a_built_context_has_the_documented_defaults() {
    let context = InvokeContext::builder().build();
    assert_eq!((context.session_id(), context.metrics()), ("unknown", Metrics::default()));
    assert!(context.skills().is_empty() && context.hooks().is_empty());
    assert!(context.steering().is_empty() && context.followup().is_empty());
    assert_eq!((context.system_prompt_appendix(), context.extension::<u8>()), (None, None));
    assert_eq!(
        (context.call_id(), context.parent_id(), context.tool_call_id()),
        (None, None, None)
    );
    assert!(context.token().is_none() && context.deadline().is_none());
}

#[test]
fn a_built_context_holds_what_it_was_given() {
    let (steering, followup) = (MessageQueue::new(), MessageQueue::new());
    let metrics: Metrics = serde_json::from_value(json!({ "llm_calls": 3 })).unwrap();
    let builder = InvokeContext::builder()
        .metrics(metrics)
        .skills(["b", "a"])
        .extension(1_u8)
        .extension("text");
    let context =
        builder.extension(2_u8).steering(steering.clone()).followup(followup.clone()).build();
    steering.push("steer").unwrap();
    followup.push("follow").unwrap();
    assert_eq!(
        (context.metrics().llm_calls(), context.skills()),
        (3, &["b".to_owned(), "a".to_owned()][..])
    );
    assert_eq!((context.extension::<u8>(), context.extension::<&str>()), (Some(&2), Some(&"text")));
    assert_eq!(
        (context.steering().drain(), context.followup().drain()),
        (vec!["steer".into()], vec!["follow".into()])
    );
}

#[test]
fn current_panics_outside_a_call_at_the_callers_line_and_names_the_usual_cause() {
    let (seen, earlier) = (Log::<(String, u32)>::default(), Arc::new(panic::take_hook()));
    let (log, own) = (seen.clone(), thread::current().id());
    panic::set_hook(Box::new(move |info| {
        match info.location().filter(|_| thread::current().id() == own) {
            Some(at) => log.push((at.file().to_owned(), at.line())),
            None => earlier(info),
        }
    }));
    let (panic, line) = (catch_unwind(|| drop(InvokeContext::current())).unwrap_err(), line!());
    assert!(panic.downcast_ref::<String>().unwrap().contains("bare spawn"));
    assert_eq!(seen.take(), [(file!().to_owned(), line)]);
}

#[test]
fn the_context_is_gone_between_polls_and_after_the_last() {
    let mut future = pin!(with_context(context_of("a"), async {
        let before = session();
        yield_now().await;
        before + &session()
    }));
    assert_eq!((future.as_mut().now_or_never(), session()), (None, "none".into()));
    assert_eq!((future.now_or_never(), session()), (Some("aa".into()), "none".into()));
}

#[test]
fn the_earlier_context_is_back_after_a_panic() {
    context_of("outer").in_scope(|| {
        let panics = async { panic!("on purpose") }.in_context(context_of("inner"));
        assert!(catch_unwind(AssertUnwindSafe(|| block_on(panics))).is_err());
        assert_eq!(session(), "outer");
    });
    assert_eq!(session(), "none");
}

#[test]
fn contexts_nest_and_can_be_hidden() {
    let read = || async { session() };
    let nested = async {
        [read().in_context(context_of("b")).await, without_context(read()).await, read().await]
    };
    assert_eq!(block_on(nested.in_context(context_of("a"))), ["b", "none", "a"]);
}

#[test]
fn in_current_context_takes_the_context_or_its_lack_to_another_thread() {
    let with = context_of("a").in_scope(|| async { session() }.in_current_context());
    let without = async { session() }.in_current_context();
    let elsewhere =
        thread::spawn(|| context_of("other").in_scope(|| block_on(join(with, without))));
    assert_eq!(elsewhere.join().unwrap(), ("a".into(), "none".into()));
}

#[test]
fn the_inner_value_is_dropped_inside_the_context_polled_or_not() {
    let log = Log::default();
    for polls in 0..2 {
        let held = witness(&log);
        let mut future = Box::pin(with_context(context_of("a"), async move {
            let _held = held;
            pending::<()>().await;
        }));
        (0..polls).for_each(|_| assert!(future.as_mut().now_or_never().is_none()));
        context_of("other").in_scope(|| drop(future));
    }
    assert_eq!(log.take(), ["a", "a"]);
}

#[test]
fn the_inner_value_is_dropped_as_soon_as_it_has_finished() {
    let log = Log::default();
    let (for_future, for_stream) = (witness(&log), witness(&log));
    let mut future = std::future::poll_fn(move |_| {
        let _held = &for_future;
        std::task::Poll::Ready(())
    })
    .in_context(context_of("future"));
    let mut stream =
        stream::iter([1]).inspect(move |_| _ = &for_stream).in_context(context_of("stream"));
    block_on(&mut future);
    assert_eq!((block_on(stream.next()), log.take()), (Some(1), vec!["future".into()]));
    assert_eq!((block_on(stream.next()), log.take()), (None, vec!["stream".into()]));
    assert_eq!((block_on(stream.next()), stream.size_hint()), (None, (0, Some(0))));
}

#[test]
fn a_stream_sees_its_context_for_each_item() {
    let sessions = stream::iter(0..2).map(|_| session()).in_context(context_of("a"));
    assert_eq!(sessions.size_hint(), (2, Some(2)));
    assert_eq!(block_on(sessions.collect::<Vec<_>>()), ["a", "a"]);
}

#[test]
fn a_future_need_not_be_send() {
    let local = Rc::new(7);
    assert_eq!(
        block_on(async move { (*local, session()) }.in_context(context_of("a"))),
        (7, "a".into())
    );
}

#[test]
fn a_context_works_during_thread_teardown() {
    thread_local!(static KEPT: RefCell<Option<Box<dyn Send>>> = const { RefCell::new(None) });
    let log = Log::default();
    let held = witness(&log);
    let future = with_context(context_of("a"), async move { drop(held) });
    // `KEPT` is set up first, so it would be torn down after a slot that had a destructor.
    let work = || (KEPT.set(Some(Box::new(future))), context_of("b").in_scope(session));
    thread::spawn(work).join().unwrap();
    assert_eq!(log.take(), ["a"]);
}

#[test]
fn appendix_text_is_empty_without_a_context_or_an_appendix() {
    let with = |appendix| {
        InvokeContext::builder().system_prompt_appendix(appendix).build().in_scope(appendix_text)
    };
    assert_eq!([appendix_text(), context_of("a").in_scope(appendix_text), with("")], ["", "", ""]);
    assert_eq!(with("It is noon."), "\n\nIt is noon.");
}
