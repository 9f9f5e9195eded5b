//! A call that an engine runs one turn at a time, and may run any turn of twice.

use invocant::engine::{Turn, TurnOutcome};
use invocant::guardrail::{Guardrail, Refusal};
use invocant::store::{HistoryStore, InMemoryStore, ReadLog, Session};

use crate::prelude::*;

everywhere!(
    each_turn_makes_one_request_and_the_counts_go_on,
    the_turn_limit_and_the_budget_hold_across_turns_and_retries,
    a_turn_that_is_run_again_adds_nothing_twice_and_gets_the_same_answer,
    a_steer_reopens_a_completed_call_only_while_it_has_turns,
    a_refused_steer_comes_back_from_each_attempt_and_from_no_later_turn,
    a_cancelled_turn_leaves_its_unstarted_tools_to_the_next_attempt,
    a_turn_saves_an_answer_and_the_next_acts_on_it,
    a_stopped_call_frees_its_session_of_what_waited,
    a_turn_never_goes_on_with_another_call,
    a_follow_up_from_a_tool_is_not_lost_between_turns,
    a_turn_with_nowhere_to_keep_its_log_is_refused,
    a_stop_keeps_finished_results_and_says_that_a_waiting_child_had_started,
    a_turn_finds_its_call_after_a_plain_call_has_retried_it,
    a_plain_message_gets_past_an_engines_call_only_by_denying_all,
    the_next_job_answers_what_a_lost_one_left_and_may_run_its_first_turn_twice,
    a_turn_with_no_message_takes_an_answer_and_begins_no_call,
    a_call_that_is_over_keeps_its_ending_through_further_stops_and_turns,
    a_plain_retry_takes_a_failed_call_from_its_engine,
    a_refused_steer_comes_back_until_the_engine_has_heard_of_it,
    the_next_job_may_resume_the_call_of_one_that_was_lost,
    a_call_that_the_next_job_takes_over_is_that_jobs_to_steer_and_stop,
    a_compaction_does_not_end_the_call_of_a_turn_that_was_dropped,
);

fn stored(host: &Host, agent: AgentBuilder) -> (Runtime, Arc<InMemoryStore>) {
    let store = Arc::new(InMemoryStore::new());
    let runtime = host.builder().agent(agent.build().unwrap()).history(store.clone());
    (runtime.build().unwrap(), store)
}

fn first() -> Turn {
    Turn::new("a queue", "key")
}

fn next() -> Turn {
    first().after(Some(0))
}

fn run(runtime: &Runtime, turn: Turn) -> InvokeFuture<TurnOutcome> {
    runtime.invoke_turn(go().session_id("ada"), turn)
}

async fn kind_of(call: InvokeFuture<TurnOutcome>) -> InvokeErrorKind {
    call.await.unwrap_err().kind()
}

async fn goes_on(call: InvokeFuture<TurnOutcome>) -> InvokeOutput<TurnOutcome> {
    let output = call.await.unwrap();
    assert_eq!(*output.value(), TurnOutcome::GoesOn);
    output
}

async fn waits(call: InvokeFuture<TurnOutcome>) -> (Vec<Pending>, Option<u64>) {
    let output = call.await.unwrap();
    let TurnOutcome::Waits { pending, .. } = output.value() else { panic!("{:?}", output.value()) };
    (pending.clone(), output.steering_taken())
}

async fn each_turn_makes_one_request_and_the_counts_go_on(host: Host) {
    let model = script![calls(&["a", "a"]), calls(&["a"]), done()];
    let (runtime, store) = stored(&host, agent(model).tool(named("a")));
    for (turn, counts) in [(first(), (1, 2)), (next(), (2, 3))] {
        let call = run(&runtime, turn);
        let (control, output) = (call.control(), goes_on(call).await);
        assert_eq!(control.status(), InvokeStatus::Yielded);
        assert_eq!(
            (output.total_metrics().llm_calls(), output.total_metrics().tool_calls()),
            counts
        );
        assert_eq!(output.steering_taken(), Some(0));
    }
    let output = run(&runtime, next()).await.unwrap();
    assert_eq!((output.total_metrics().llm_calls(), output.total_metrics().tool_calls()), (3, 3));
    let saved = store.read(Session::new("ada")).await.unwrap();
    assert_eq!(texts(&saved), ["Go.", "", "a", "a", "", "a", "Done."]);
}

async fn the_turn_limit_and_the_budget_hold_across_turns_and_retries(host: Host) {
    for (turns, requests, limit) in
        [(2, 9, InvokeErrorKind::MaxTurns), (9, 2, InvokeErrorKind::Budget)]
    {
        let model = ScriptedModel::from_fn(|_| calls(&["a"])).recording();
        let (runtime, _) = stored(&host, agent(model.clone()).tool(named("a")).max_turns(turns));
        let mut kinds = Vec::new();
        for _ in 0..5 {
            let invocation = go().session_id("ada").budget(Budget::new().llm_calls(requests));
            kinds.push(runtime.invoke_turn(invocation, first()).await.err().map(|it| it.kind()));
        }
        assert_eq!((&kinds[2..], model.requests().len()), (&[Some(limit); 3][..], 2));
    }
}

async fn a_turn_that_is_run_again_adds_nothing_twice_and_gets_the_same_answer(host: Host) {
    let steps =
        std::sync::Mutex::new(vec![Step::from(done()), calls(&["a"]).into(), refusal().into()]);
    let model = ScriptedModel::from_fn(move |_| steps.lock().unwrap().pop().unwrap());
    let (runtime, _) = stored(&host, agent(model).tool(named("a")));
    let attempt = |steering: &[&str]| {
        let turn = first().steering(steering.iter().copied());
        runtime.invoke_turn(go().session_id("ada").note("Noon."), turn)
    };
    assert_eq!(kind_of(attempt(&["Left."])).await, InvokeErrorKind::Model);
    goes_on(attempt(&["Left."])).await;
    for _ in 0..2 {
        let output = attempt(&["Left.", "Right."]).await.unwrap();
        assert_eq!(
            texts(output.conversation()),
            ["Go.", "Noon.", "Left.", "", "a", "Right.", "Done."]
        );
        assert_eq!((output.text(), output.steering_taken()), ("Done.", Some(2)));
        assert_eq!(output.total_metrics().llm_calls(), 3);
    }
}

async fn a_steer_reopens_a_completed_call_only_while_it_has_turns(host: Host) {
    let (runtime, _) = stored(&host, agent(script![done(), Reply::text("Again.")]).max_turns(2));
    run(&runtime, first()).await.unwrap();
    let output = run(&runtime, next().steering(["More."])).await.unwrap();
    assert_eq!((output.text(), output.steering_taken()), ("Again.", Some(1)));
    let output = run(&runtime, first().after(Some(1)).steering(["Late."])).await.unwrap();
    assert_eq!((output.text(), output.steering_taken()), ("Again.", Some(1)));
    assert_eq!(texts(output.conversation()), ["Go.", "Done.", "More.", "Again."]);
}

async fn a_refused_steer_comes_back_from_each_attempt_and_from_no_later_turn(host: Host) {
    let polite = Guardrail::new(|message: Content| async move {
        if message.text() == "Rude." { Err(Refusal::new("be polite")) } else { Ok(message) }
    });
    let (runtime, _) = stored(&host, agent(script![done()]).guardrail(polite));
    for steering in [&["Rude.", "Kind."][..], &["Rude.", "Kind."], &["Rude.", "Kind.", "Rude."]] {
        let output = run(&runtime, first().steering(steering.iter().copied())).await.unwrap();
        assert_eq!(texts(output.conversation()), ["Go.", "Kind.", "Done."]);
        assert_eq!(output.steering_taken(), Some(steering.len() as u64));
        assert_eq!(output.undelivered(), vec![Content::from("Rude."); steering.len() - 1]);
    }
    assert_eq!(run(&runtime, first().after(Some(3))).await.unwrap().undelivered(), []);
}

async fn a_cancelled_turn_leaves_its_unstarted_tools_to_the_next_attempt(host: Host) {
    let started = Signal::default();
    let agent =
        agent(script![calls(&["stuck", "a"])]).tools([stuck(&started).sequential(), named("a")]);
    let (runtime, _) = stored(&host, agent);
    let mut call = run(&runtime, first());
    started.drive(&mut call).await;
    call.control().cancel();
    assert_eq!(kind_of(call).await, InvokeErrorKind::Cancelled);
    let output = goes_on(run(&runtime, first())).await;
    assert_eq!(results(output.conversation()), [INTERRUPTED, "a"]);
    assert_eq!(output.total_metrics().llm_calls(), 1);
}

async fn a_turn_saves_an_answer_and_the_next_acts_on_it(host: Host) {
    let (runtime, _) = stored(&host, calling(named("a").needs_approval()));
    waits(run(&runtime, first())).await;
    let (pending, steering_taken) = waits(run(&runtime, first())).await;
    assert_eq!(steering_taken, Some(0));
    let answer = |answer| {
        runtime.invoke_turn(go().session_id("ada").answer(pending[0].id(), answer), next())
    };
    for _ in 0..2 {
        assert_eq!(results(goes_on(answer(Answer::approve())).await.conversation()), [NOT_RUN]);
    }
    assert_eq!(kind_of(answer(Answer::deny("No."))).await, InvokeErrorKind::InvalidAnswer);
    goes_on(run(&runtime, next())).await;
    assert_eq!(
        texts(run(&runtime, next()).await.unwrap().conversation()),
        ["Go.", "", "a", "Done."]
    );
}

async fn a_stopped_call_frees_its_session_of_what_waited(host: Host) {
    let (runtime, _) = stored(&host, calling(named("a").needs_approval()));
    let never_begun = run(&runtime, first().stop()).await.unwrap_err();
    assert_eq!(
        (never_begun.kind(), never_begun.steering_taken()),
        (InvokeErrorKind::Cancelled, None)
    );
    waits(run(&runtime, first().steering(["Left."]))).await;
    let stopped = run(&runtime, first().stop()).await.unwrap_err();
    assert_eq!((stopped.kind(), stopped.steering_taken()), (InvokeErrorKind::Cancelled, Some(1)));
    assert_eq!(stopped.total_metrics().llm_calls(), 1);
    assert_eq!(kind_of(run(&runtime, next())).await, InvokeErrorKind::Cancelled);
    let output = runtime.invoke(go().session_id("ada")).await.unwrap();
    assert_eq!(texts(output.conversation()), ["Go.", "Left.", "", NOT_RUN, "Go.", "Done."]);
}

async fn a_turn_never_goes_on_with_another_call(host: Host) {
    let (runtime, store) = stored(&host, calling(named("a")));
    goes_on(run(&runtime, first())).await;
    runtime.invoke(Invocation::new("agent", "Other.").session_id("ada")).await.unwrap();
    for turn in [first(), next(), next().stop()] {
        assert_eq!(kind_of(run(&runtime, turn)).await, InvokeErrorKind::Conflict);
    }
    let saved = store.read(Session::new("ada")).await.unwrap();
    assert_eq!(texts(&saved), ["Go.", "", "a", "Other.", "Done."]);
}

async fn a_follow_up_from_a_tool_is_not_lost_between_turns(host: Host) {
    let remind = tool("remind", &(), |()| async {
        InvokeContext::current().followup().push("Later.").unwrap();
        Ok("noted".to_owned())
    });
    let (runtime, _) =
        stored(&host, agent(script![calls(&["remind"]), done(), done()]).tool(remind));
    goes_on(run(&runtime, first())).await;
    let output = run(&runtime, next()).await.unwrap();
    assert_eq!(texts(output.conversation()), ["Go.", "", "noted", "Done.", "Later.", "Done."]);
}

async fn a_turn_with_nowhere_to_keep_its_log_is_refused(host: Host) {
    let ((with_store, _), without) =
        (stored(&host, agent(script![done()])), host.runtime(agent(script![done()])));
    assert!(!with_store.history().unwrap().abilities().is_shared());
    for call in [with_store.invoke_turn(go(), first()), run(&without, first())] {
        let error = call.await.unwrap_err();
        assert!(error.to_string().contains("needs a session id, and a history store"), "{error}");
    }
}

#[test]
fn an_answer_can_travel_as_json() {
    let forms = [
        (json!({"approve": true}), Answer::approve()),
        (json!({"approve": true, "arguments": {"a": 1}}), Answer::approve_with(r#"{"a":1}"#)),
        (json!({"approve": false, "reason": "No."}), Answer::deny("No.")),
        (json!({"result": "Oslo"}), Answer::result("Oslo")),
        (json!({"result": [1]}), Answer::result("[1]")),
        (json!({"error": "Lost."}), Answer::error("Lost.")),
    ];
    for (form, answer) in forms {
        assert_eq!(serde_json::from_value::<Answer>(form).unwrap(), answer);
        assert_eq!(serde_json::from_value::<Answer>(json!(answer)).unwrap(), answer);
    }
    for form in
        [json!({}), json!({"approve": true, "error": ""}), json!({"approve": true, "args": {}})]
    {
        assert!(serde_json::from_value::<Answer>(form).is_err());
    }
}

async fn a_stop_keeps_finished_results_and_says_that_a_waiting_child_had_started(host: Host) {
    let child = Agent::builder("clerk", script![calls(&["b"])]).tool(named("b").needs_approval());
    let both = [ToolCall::new("", "clerk", r#"{"input":"Go."}"#), ToolCall::new("", "a", "{}")];
    let model = script![Reply::default().with_tool_calls(both)];
    let tools = [child.build().unwrap().as_tool(), named("a")];
    let (runtime, _) = stored(&host, agent(model).tools(tools));
    waits(run(&runtime, first())).await;
    let stopped = run(&runtime, next().stop()).await.unwrap_err();
    assert_eq!(results(stopped.conversation()), [INTERRUPTED, "a"]);
}

async fn a_turn_finds_its_call_after_a_plain_call_has_retried_it(host: Host) {
    let (runtime, _) = stored(&host, agent(script![refusal()]));
    assert_eq!(kind_of(run(&runtime, first())).await, InvokeErrorKind::Model);
    let retry = Invocation::resume("agent").session_id("ada").model(script![done()]);
    runtime.invoke(retry).await.unwrap();
    let turn = go().session_id("ada").model(script![refusal()]);
    assert_eq!(
        texts(runtime.invoke_turn(turn, next()).await.unwrap().conversation()),
        ["Go.", "Done."]
    );
}

async fn log_length(store: &InMemoryStore) -> u64 {
    store.read_log(ReadLog::new(Session::new("ada"))).await.unwrap().next_position()
}

fn answering(call: Invocation, requests: &[Pending], answer: Answer) -> Invocation {
    requests.iter().fold(call.session_id("ada"), |call, it| call.answer(it.id(), answer.clone()))
}

async fn a_plain_message_gets_past_an_engines_call_only_by_denying_all(host: Host) {
    let model = script![calls(&["a", "a"]), done()];
    let (runtime, _) = stored(&host, agent(model).tool(named("a").needs_approval()));
    let (both, _) = waits(run(&runtime, first())).await;
    let send = |requests, answer| runtime.invoke(answering(go(), requests, answer));
    for (requests, answer) in [(&both[..], Answer::approve()), (&both[..1], Answer::deny("no"))] {
        assert_eq!(send(requests, answer).await.unwrap_err().kind(), InvokeErrorKind::Conflict);
    }
    let output = send(&both, Answer::deny("no")).await.unwrap();
    assert_eq!(results(output.conversation()), ["denied: no"; 2]);
}

async fn the_next_job_answers_what_a_lost_one_left_and_may_run_its_first_turn_twice(host: Host) {
    let model = script![calls(&["a", "a"]), calls(&["b"]), done()];
    let (runtime, _) = stored(&host, agent(model).tools([named("a").needs_approval(), named("b")]));
    let (both, _) = waits(run(&runtime, first())).await;
    let approving = |call, index: usize| answering(call, &both[index..=index], Answer::approve());
    let job = |index| runtime.invoke_turn(approving(go(), index), Turn::new("a queue", "next"));
    // The message is turned away while a request is open, and the call stays the engine's.
    assert_eq!(waits(job(0)).await.0, both[1..]);
    let plain = runtime.invoke(approving(Invocation::resume("agent"), 1)).await;
    assert_eq!(plain.unwrap_err().kind(), InvokeErrorKind::Conflict);
    goes_on(job(1)).await;
    let output = job(1).await.unwrap();
    assert_eq!(texts(output.conversation()), ["Go.", "", "a", "a", "Go.", "", "b", "Done."]);
}

async fn a_turn_with_no_message_takes_an_answer_and_begins_no_call(host: Host) {
    let (runtime, _) = stored(&host, calling(named("a").needs_approval()));
    let blank = || Invocation::resume("agent").session_id("ada");
    assert_eq!(kind_of(runtime.invoke_turn(blank(), first())).await, InvokeErrorKind::InvalidInput);
    assert_eq!(kind_of(run(&runtime, next())).await, InvokeErrorKind::Conflict);
    let (pending, _) = waits(run(&runtime, first())).await;
    goes_on(runtime.invoke_turn(answering(blank(), &pending, Answer::approve()), first())).await;
    assert_eq!(results(goes_on(run(&runtime, next())).await.conversation()), ["a"]);
}

async fn a_call_that_is_over_keeps_its_ending_through_further_stops_and_turns(host: Host) {
    for (step, ending) in
        [(Step::from(done()), None), (refusal().into(), Some(InvokeErrorKind::Model))]
    {
        let (runtime, store) = stored(&host, agent(script![step]));
        let ending_of = async |turn| run(&runtime, turn).await.err().map(|it| it.kind());
        assert_eq!(ending_of(first()).await, ending);
        ending_of(next().stop()).await;
        let before = log_length(&store).await;
        ending_of(next().stop()).await;
        assert_eq!((ending_of(next()).await, log_length(&store).await), (ending, before));
    }
}

async fn a_plain_retry_takes_a_failed_call_from_its_engine(host: Host) {
    let (runtime, _) = stored(&host, calling(named("a").needs_approval()));
    let failing = go().session_id("ada").model(script![refusal()]);
    assert_eq!(kind_of(runtime.invoke_turn(failing, first())).await, InvokeErrorKind::Model);
    let retry = || Invocation::resume("agent").model(script![calls(&["a"]), done()]);
    let error = runtime.invoke(retry().session_id("ada")).await.unwrap_err();
    let output = runtime.invoke(answering(retry(), error.pending(), Answer::approve())).await;
    assert_eq!(output.unwrap().text(), "Done.");
}

async fn a_refused_steer_comes_back_until_the_engine_has_heard_of_it(host: Host) {
    let polite = Guardrail::new(|message: Content| async move {
        if message.text() == "Rude." { Err(Refusal::new("be polite")) } else { Ok(message) }
    });
    let model = ScriptedModel::from_fn(|_| calls(&["a"]));
    let (runtime, _) = stored(&host, agent(model).tool(named("a").polling()).guardrail(polite));
    let rude = || next().steering(["Rude."]);
    for (turn, refused) in [(first(), 0), (rude(), 1), (rude(), 1), (first().after(Some(1)), 0)] {
        assert_eq!(goes_on(run(&runtime, turn)).await.undelivered().len(), refused);
    }
}

async fn the_next_job_may_resume_the_call_of_one_that_was_lost(host: Host) {
    let (runtime, _) = stored(&host, calling(named("a")));
    goes_on(run(&runtime, first())).await;
    let resume = Invocation::resume("agent").session_id("ada");
    let output = runtime.invoke_turn(resume, Turn::new("a queue", "next")).await.unwrap();
    assert_eq!(texts(output.conversation()), ["Go.", "", "a", "Done."]);
}

async fn a_compaction_does_not_end_the_call_of_a_turn_that_was_dropped(host: Host) {
    let agent = agent(ScriptedModel::from_fn(|_| done())).middleware(middleware::Window::new(1000));
    let ((runtime, _), asked) = (stored(&host, agent), Signal::default());
    let attempt = |model| runtime.invoke_turn(go().session_id("ada").model(model), first());
    asked.drive(&mut attempt(stalling(&asked))).await;
    runtime.compact(Invocation::new("agent", "").session_id("ada")).await.unwrap();
    let plain = Invocation::resume("agent").session_id("ada").model(script![done()]);
    assert_eq!(runtime.invoke(plain).await.unwrap_err().kind(), InvokeErrorKind::Conflict);
    assert_eq!(attempt(script![done()]).await.unwrap().text(), "Done.");
}

async fn a_call_that_the_next_job_takes_over_is_that_jobs_to_steer_and_stop(host: Host) {
    let model = ScriptedModel::from_fn(|_| calls(&["a"]));
    let (runtime, _) = stored(&host, agent(model).tool(named("a").polling()));
    goes_on(run(&runtime, first())).await;
    let job = || Turn::new("a queue", "next");
    let turn = |turn| runtime.invoke_turn(Invocation::resume("agent").session_id("ada"), turn);
    assert_eq!(goes_on(turn(job())).await.steering_taken(), Some(0));

    let recover = runtime.invoke(Invocation::recover("agent").session_id("ada")).await;
    assert_eq!(recover.unwrap_err().kind(), InvokeErrorKind::Conflict);
    assert_eq!(kind_of(run(&runtime, next())).await, InvokeErrorKind::Conflict);
    let steered = goes_on(turn(job().after(Some(0)).steering(["Left."]))).await;
    assert!(texts(steered.conversation()).contains(&"Left."));
    for late in [job().after(Some(1)).stop(), job().after(Some(1))] {
        assert_eq!(kind_of(turn(late)).await, InvokeErrorKind::Cancelled);
    }
}
