//! Requests that only grow, and the cuts that interrupt them.

use invocant::middleware::{Middleware, NextModel, Summarize, Window};
use invocant::store::InMemoryStore;
use invocant::testing::RecordedRequest;

use crate::prelude::*;

tests_on!([smol_own, simulated, bare]:
    between_cuts_each_request_extends_the_last_in_any_process,
    a_note_stays_in_the_conversation_and_leaves_the_prefix_alone,
    reading_from_the_last_cut_sends_the_same_requests,
    old_tool_output_goes_before_any_dialogue,
    the_users_request_stays_word_for_word_while_it_is_worked_on,
    results_that_do_not_fit_keep_both_ends,
    reported_usage_decides_when_to_cut,
    a_cut_is_valid_though_middleware_further_out_adds_messages,
    the_request_stays_through_the_parts_of_a_long_text,
    a_large_request_does_not_cause_a_cut_at_every_turn,
    a_system_prompt_that_fills_the_window_does_not_cause_a_cut_at_every_turn,
);

fn bytes(messages: &[Message]) -> usize {
    let reasoning =
        |message: &Message| message.as_reply().map_or(0, |reply| reply.reasoning().len());
    messages.iter().map(|message| message.text().len() + reasoning(message)).sum()
}

pub fn answering(text: &'static str) -> ScriptedModel {
    ScriptedModel::from_fn(move |_| Reply::text(text)).recording()
}

/// A message of about 100 tokens.
pub fn say(number: usize) -> Invocation {
    Invocation::new("agent", format!("message {number}. {}", "x".repeat(380)))
}

pub fn cutters(summarizer: &ScriptedModel, tokens: usize) -> [Arc<dyn Middleware>; 2] {
    [Arc::new(Window::new(tokens)), Arc::new(Summarize::new(summarizer.clone(), tokens))]
}

/// How many requests do not start with all of the one before.
pub fn breaks(requests: &[RecordedRequest]) -> usize {
    let extends = |[last, next]: &[RecordedRequest; 2]| {
        (last.system_prompt(), last.tools()) == (next.system_prompt(), next.tools())
            && next.messages().starts_with(last.messages())
    };
    requests.array_windows().filter(|pair| !extends(pair)).count()
}

async fn between_cuts_each_request_extends_the_last_in_any_process(host: Host) {
    for cutter in cutters(&answering("the gist"), 2000) {
        for thread in Thread::both(&host) {
            let (model, mut cuts) = (answering("ok"), 0);
            let agent = agent(model.clone()).middleware(cutter.clone()).build().unwrap();
            for number in 0..50 {
                let mut stream = thread.runtime(&[&agent]).invoke_stream(thread.join(say(number)));
                cuts += stream
                    .by_ref()
                    .filter(|event| ready(type_of(event) == "compacted"))
                    .count()
                    .await;
                thread.keep(stream.output().await).unwrap();
                assert_eq!(thread.messages().await, 2 * (number + 1));
            }
            assert!(model.requests().iter().all(|request| bytes(request.messages()) <= 8000));
            assert!((3..=4).contains(&cuts) && breaks(&model.requests()) == cuts, "{cuts} cuts");
        }
    }
}

async fn a_note_stays_in_the_conversation_and_leaves_the_prefix_alone(host: Host) {
    for thread in Thread::both(&host) {
        let model = answering("ok");
        let agent = agent(model.clone()).build().unwrap();
        for time in ["09:00", "09:01", " "] {
            thread.call(&[&agent], go().note(time)).await.unwrap();
        }
        let requests = model.requests();
        let sent = requests[2].messages();
        assert_eq!(
            Vec::from_iter(sent.iter().map(Message::text)),
            ["Go.", "09:00", "ok", "Go.", "09:01", "ok", "Go."]
        );
        assert!(sent[1].is_note() && matches!(sent[1], Message::User { is_from_loop: true, .. }));
        assert_eq!(breaks(&requests), 0);
    }
}

/// Calls `tool` once for each message of the user's, and then answers.
fn working(tool: &'static str) -> ScriptedModel {
    ScriptedModel::from_fn(move |request| match request.messages().last().unwrap() {
        Message::Tool { .. } => Reply::text("ok"),
        _ => Reply::default().with_tool_call(ToolCall::new("c", tool, "{}")),
    })
    .recording()
}

fn output_of(bytes: usize) -> Tool {
    tool("read", &(), move |()| ready(Ok(format!("START{}END", "é".repeat(bytes / 2)))))
}

async fn reading_from_the_last_cut_sends_the_same_requests(host: Host) {
    for cutter in cutters(&answering("the gist"), 2000) {
        let mut sent = Vec::new();
        for is_whole in [true, false] {
            let model = working("read");
            let agent = agent(model.clone())
                .tool(output_of(1000))
                .middleware(cutter.clone())
                .build()
                .unwrap();
            let runtime = host.builder().agent(agent).history(InMemoryStore::new());
            let (runtime, mut most) = (runtime.build().unwrap(), 0);
            let mut conversation = Conversation::new();
            for number in 0..60 {
                let call = match is_whole {
                    true => say(number).conversation(conversation),
                    false => say(number).session_id("s"),
                };
                conversation = runtime.invoke(call).await.unwrap().into_conversation();
                most = most.max(conversation.messages().len());
            }
            assert!(if is_whole { most == 240 } else { most < 80 }, "{most}");
            sent.push(Vec::from_iter(
                model.requests().iter().map(|request| request.messages().to_vec()),
            ));
        }
        assert!(sent[0] == sent[1]);
    }
}

async fn old_tool_output_goes_before_any_dialogue(host: Host) {
    let summarizer = answering("the gist");
    for cutter in cutters(&summarizer, 10_000) {
        let [thread, _] = Thread::both(&host);
        let model = working("read");
        let agent = agent(model.clone()).tool(output_of(8000)).middleware(cutter).build().unwrap();
        for number in 0..12 {
            let output = thread.call(&[&agent], say(number)).await.unwrap();
            assert!(results(output.conversation()).iter().all(|text| text.len() > 8000));
        }
        let requests = model.requests();
        let last = requests.last().unwrap().messages();
        assert_eq!((last.len(), last[2].text()), (47, "[this output was dropped to save room]"));
        assert!(last[46].text().len() > 8000 && (2..=4).contains(&breaks(&requests)));
    }
    assert!(summarizer.requests().is_empty());
}

async fn the_users_request_stays_word_for_word_while_it_is_worked_on(host: Host) {
    for cutter in cutters(&answering("the gist"), 1000) {
        let model =
            ScriptedModel::from_fn(|_| calls(&["a"]).with_text("step ".repeat(80))).recording();
        let runtime =
            host.runtime(agent(model.clone()).tool(named("a").polling()).middleware(cutter));
        runtime
            .invoke(Invocation::new("agent", "Fix the build.").note("It is noon."))
            .await
            .unwrap_err();
        let requests = model.requests();
        assert!(breaks(&requests) >= 4);
        for request in requests {
            for text in ["Fix the build.", "It is noon."] {
                assert_eq!(
                    request.messages().iter().filter(|message| message.text() == text).count(),
                    1
                );
            }
        }
    }
}

/// Refuses a request of over `limit` tokens, and reports its size.
fn counting(
    limit: usize,
    bytes_per_token: usize,
    reply: Reply,
    refusals: &Log<()>,
) -> ScriptedModel {
    let refusals = refusals.clone();
    ScriptedModel::from_fn(move |request| {
        let tokens = (request.system_prompt().len() + bytes(request.messages())) / bytes_per_token;
        if tokens > limit {
            refusals.push(());
            return Step::from(ModelError::new(ModelErrorKind::ContextOverflow, "too long"));
        }
        let is_last = request.messages().last().unwrap().as_tool_result().is_some();
        if is_last { done() } else { reply.clone() }.with_usage(Usage::new(tokens as u64, 1)).into()
    })
    .recording()
}

async fn results_that_do_not_fit_keep_both_ends(host: Host) {
    for cutter in cutters(&answering("the gist"), 40_000) {
        let refusals = Log::default();
        let model = counting(40_000, 4, calls(&["read"; 12]), &refusals);
        let runtime =
            host.runtime(agent(model.clone()).tool(output_of(200_000)).middleware(cutter));
        let output = runtime.invoke(go()).await.unwrap();
        assert!(results(output.conversation()).iter().all(|text| text.len() > 200_000));
        runtime.invoke(go().conversation(output.into_conversation())).await.unwrap();
        let requests = model.requests();
        let shown = Vec::from_iter(requests[1].messages()[2..].iter().map(Message::text));
        assert!(
            shown.iter().all(|text| text.starts_with("START")
                && text.ends_with("END")
                && text.len() > 5000)
        );
        assert_eq!((shown.len(), refusals.take().len(), breaks(&requests[..3])), (12, 0, 0));
    }
}

async fn reported_usage_decides_when_to_cut(host: Host) {
    let thinking = done().with_reasoning("hm ".repeat(400));
    for (bytes_per_token, reply, prompt) in
        [(3, done(), 0), (2, done(), 0), (4, thinking, 0), (4, done(), 6000)]
    {
        for cutter in cutters(&answering("the gist"), 4000) {
            let ([thread, _], refusals) = (Thread::both(&host), Log::default());
            let model = counting(4100, bytes_per_token, reply.clone(), &refusals);
            let agent = agent(model.clone())
                .system_prompt("p".repeat(prompt))
                .middleware(cutter)
                .build()
                .unwrap();
            for number in 0..45 {
                thread.call(&[&agent], say(number)).await.unwrap();
            }
            assert!(refusals.take().is_empty() && breaks(&model.requests()) >= 1);
        }
    }
}

struct Remind(usize);

impl Middleware for Remind {
    fn model<'a>(
        &'a self,
        request: ModelRequest<'a>,
        next: NextModel<'a>,
    ) -> BoxFuture<'a, Result<Reply, ModelError>> {
        let messages = [request.messages(), &vec![Message::note("Be kind."); self.0]].concat();
        Box::pin(async move { next.run(request.with_messages(&messages)).await })
    }
}

/// The model refuses a request that starts with a reply or a result.
async fn a_cut_is_valid_though_middleware_further_out_adds_messages(host: Host) {
    for added in 1..4 {
        for cutter in cutters(&answering("the gist"), 1000) {
            let model = ScriptedModel::from_fn(|request| {
                match request.messages().iter().rfind(|it| !it.is_note()) {
                    Some(Message::Tool { .. }) => done(),
                    _ => calls(&["a", "a"]),
                }
            });
            let runtime = host.runtime(
                agent(model).tool(named("a")).middleware(Remind(added)).middleware(cutter),
            );
            let mut conversation = Conversation::new();
            for number in 0..25 {
                conversation = runtime
                    .invoke(say(number).conversation(conversation))
                    .await
                    .unwrap()
                    .into_conversation();
            }
        }
    }
}

async fn the_request_stays_through_the_parts_of_a_long_text(host: Host) {
    for cutter in cutters(&answering("the gist"), 1000) {
        let model = ScriptedModel::from_fn(|_| {
            Reply::text("word ".repeat(200)).with_finish(Finish::Length)
        })
        .recording();
        host.runtime(agent(model.clone()).middleware(cutter)).invoke_generate(go()).await.unwrap();
        let has_it = |request: &RecordedRequest| {
            request.messages().iter().any(|message| message.text() == "Go.")
        };
        assert!(breaks(&model.requests()) >= 2 && model.requests().iter().all(has_it));
    }
}

async fn a_large_request_does_not_cause_a_cut_at_every_turn(host: Host) {
    for cutter in cutters(&answering("the gist"), 4000) {
        let model =
            ScriptedModel::from_fn(|_| calls(&["a"]).with_text("step ".repeat(80))).recording();
        let runtime = host.runtime(
            agent(model.clone()).tool(named("a").polling()).max_turns(50).middleware(cutter),
        );
        runtime.invoke(Invocation::new("agent", "x".repeat(9000))).await.unwrap_err();
        assert!((1..=5).contains(&breaks(&model.requests())), "{}", breaks(&model.requests()));
    }
}

async fn a_system_prompt_that_fills_the_window_does_not_cause_a_cut_at_every_turn(host: Host) {
    let model = answering("Yes.");
    let agent = agent(model.clone()).system_prompt("rule ".repeat(7600));
    let runtime = host.runtime(agent.middleware(Window::new(10_000)));
    let mut conversation = Conversation::new();
    for number in 0..80 {
        let output = runtime.invoke(say(number).conversation(conversation)).await.unwrap();
        conversation = output.into_conversation();
    }
    assert!((1..=8).contains(&breaks(&model.requests())), "{}", breaks(&model.requests()));
}
