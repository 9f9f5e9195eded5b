//! The connection itself, line by line. `.ci/acp` tests the protocol with its real clients.

use std::io::{self, BufRead, BufReader, Lines, PipeReader, PipeWriter, Write, pipe};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use invocant_acp::AcpServer;
use invocant_core::model::ModelLimits;
use invocant_core::store::{FindSessions, HistoryStore, InMemoryStore, Session};
use invocant_core::{
    Agent, AgentBuilder, BoxFuture, Finish, Invocation, Message, ModelError, ModelErrorKind, Reply,
    Runtime, Tool, ToolCall, Usage,
};
use invocant_testing::{ScriptedModel, Step};
use serde_json::{Map, Value, json};

type Serving = BoxFuture<'static, io::Result<()>>;

struct Editor {
    input: PipeWriter,
    output: Lines<BufReader<PipeReader>>,
    served: JoinHandle<io::Result<()>>,
}

fn server(step: impl Into<Step>) -> AcpServer {
    let agent = Agent::builder("coder", ScriptedModel::new([step])).build().unwrap();
    AcpServer::new(Runtime::builder().build().unwrap(), agent)
}

impl Editor {
    fn start(server: AcpServer, run: fn(Serving) -> io::Result<()>) -> Self {
        let ((read, input), (output, written)) = (pipe().unwrap(), pipe().unwrap());
        let served = thread::spawn(move || run(Box::pin(server.serve(read, written))));
        Self { input, output: BufReader::new(output).lines(), served }
    }

    fn next(&mut self) -> Value {
        self.output.next().unwrap().unwrap().parse().unwrap()
    }

    /// Sends a line, and gives the next one that comes.
    fn exchange(&mut self, line: impl AsRef<[u8]>) -> Value {
        self.input.write_all(&[line.as_ref(), b"\n"].concat()).unwrap();
        self.next()
    }

    fn request(&mut self, method: &str, params: Value) -> Value {
        self.exchange(
            json!({"jsonrpc": "2.0", "id": 7, "method": method, "params": params}).to_string(),
        )
    }

    fn open(&mut self) -> Value {
        let params = json!({"cwd": std::env::temp_dir(), "mcpServers": []});
        self.request("session/new", params)["result"]["sessionId"].take()
    }

    fn prompt(&mut self, session: &Value) -> Value {
        self.request(
            "session/prompt",
            json!({"sessionId": session, "prompt": [{"type": "text", "text": "Hi."}]}),
        )
    }

    /// The kinds of update from `line` up to the response to a prompt, and that response.
    fn until_response(&mut self, mut line: Value) -> (Vec<String>, Value) {
        let mut kinds = Vec::new();
        while line["id"] != 7 {
            kinds.extend(line["params"]["update"]["sessionUpdate"].as_str().map(str::to_owned));
            line = self.next();
        }
        (kinds, line)
    }
}

#[test]
fn it_serves_on_each_executor_and_cancels_its_call_when_the_input_ends() {
    let on_tokio =
        |serving| tokio::runtime::Builder::new_current_thread().build()?.block_on(serving);
    for run in [on_tokio, smol::block_on, futures::executor::block_on] {
        let mut editor = Editor::start(server(Step::stall().after_text("Hello.")), run);
        let session = editor.open();
        assert_eq!(editor.prompt(&session)["params"]["update"]["content"]["text"], "Hello.");
        drop(editor.input);
        let rest =
            Vec::from_iter(editor.output.map(|line| line.unwrap().parse::<Value>().unwrap()));
        assert_eq!(rest.last().unwrap()["result"]["stopReason"], "cancelled");
        editor.served.join().unwrap().unwrap();
    }
}

#[test]
fn it_ends_when_nobody_reads_its_output_any_more() {
    let long = Reply::text("word ".repeat(20_000));
    let mut editor = Editor::start(server(long), smol::block_on);
    let session = editor.open();
    editor.prompt(&session);
    drop(editor.output);
    editor.served.join().unwrap().unwrap();
}

#[test]
fn a_faulty_message_gets_an_error_with_its_id_and_the_connection_goes_on() {
    let mut editor = Editor::start(server(Reply::text("Hello.")), smol::block_on);
    let request = |params: &str| {
        format!(r#"{{"jsonrpc":"2.0","id":7,"method":"initialize","params":{params}}}"#)
    };
    for (line, id, code) in [
        (b"\r\n\xff nonsense".to_vec(), json!(null), -32700),
        (b"[]".to_vec(), json!(null), -32600),
        (br#"{"id":7,"method":3}"#.to_vec(), json!(7), -32600),
        (request(r#""\ud800""#).into(), json!(7), -32700),
        (request(&"[".repeat(100_000)).into(), json!(7), -32700),
        (request(&" ".repeat(65 << 20)).into(), json!(7), -32700),
    ] {
        let answer = editor.exchange(line);
        assert_eq!((&answer["id"], &answer["error"]["code"]), (&id, &json!(code)));
    }
    let session = editor.open();
    let prompt = |prompt| json!({"sessionId": session, "prompt": prompt});
    for (method, params, code) in [
        ("session/fly", json!({}), -32601),
        ("session/load", json!({"sessionId": session}), -32601),
        ("session/new", json!({"cwd": "relative"}), -32602),
        ("session/new", json!({"cwd": "/", "mcpServers": "hush"}), -32602),
        ("session/prompt", json!("hush"), -32602),
        ("session/prompt", json!({"sessionId": "other"}), -32002),
        ("session/prompt", prompt(json!([])), -32602),
        ("session/prompt", prompt(json!([{"type": "hush"}])), -32602),
        ("session/prompt", prompt(json!([{"type": "resource", "resource": {"uri": "a"}}])), -32602),
    ] {
        let answer = editor.request(method, params);
        assert_eq!(answer["error"]["code"], code, "{answer}");
        assert!(!answer.to_string().contains("hush"), "{answer}");
    }
    // These get no answer at all.
    writeln!(
        editor.input,
        "{}\n{}",
        json!({"id": 99, "result": 1}),
        json!({"method": "session/cancel"})
    )
    .unwrap();
    assert_eq!(editor.prompt(&session)["params"]["update"]["content"]["text"], "Hello.");
}

#[test]
fn an_error_in_prepare_fails_the_prompt_with_its_text() {
    let server =
        server(Reply::text("Hello.")).prepare(|_, _| async { Err("no such folder".into()) });
    let mut editor = Editor::start(server, smol::block_on);
    let session = editor.open();
    assert_eq!(editor.prompt(&session)["error"]["message"], "no such folder");
}

#[test]
fn an_embedded_file_in_utf16_reaches_the_model_as_text() {
    let model = ScriptedModel::from_fn(|request| {
        Reply::text(request.messages()[0].content().documents()[0].text().unwrap_or("bytes"))
    });
    let agent = Agent::builder("coder", model).build().unwrap();
    let server = AcpServer::new(Runtime::builder().build().unwrap(), agent);
    let mut editor = Editor::start(server, smol::block_on);
    let file = json!({"type": "resource", "resource": {"uri": "file:///a", "blob": "//5oAGkA"}});
    let params = json!({"sessionId": editor.open(), "prompt": [file]});
    assert_eq!(
        editor.request("session/prompt", params)["params"]["update"]["content"]["text"],
        "hi"
    );
}

#[test]
fn a_tool_that_was_cancelled_in_its_dialog_is_not_shown_again_by_the_next_prompt() {
    let pay = Tool::new("pay", "Pay", |_: Map<String, Value>| async { Ok("paid") });
    let replies =
        [Reply::tool_call("pay", "{}"), Reply::tool_call("fly", "{}"), Reply::text("No.")];
    let agent = Agent::builder("coder", ScriptedModel::new(replies)).tool(pay.needs_approval());
    let server = AcpServer::new(Runtime::builder().build().unwrap(), agent.build().unwrap());
    let mut editor = Editor::start(server, smol::block_on);
    let session = editor.open();
    let mut line = editor.prompt(&session);
    while line["method"] != "session/request_permission" {
        line = editor.next();
    }
    let cancel = json!({"method": "session/cancel", "params": {"sessionId": session}});
    let line = editor.exchange(cancel.to_string());
    assert_eq!(editor.until_response(line).1["result"]["stopReason"], "cancelled");

    // The new prompt's own tool gets a card, although it does not exist and so never runs.
    let line = editor.prompt(&session);
    assert_eq!(line["params"]["update"]["title"], "fly");
    let (kinds, _) = editor.until_response(line);
    assert_eq!(kinds, ["tool_call", "tool_call_update", "agent_message_chunk"]);
}

#[test]
fn the_servers_context_window_is_only_for_a_model_that_does_not_know_its_own() {
    let unknown = ModelLimits::new();
    for (limits, size) in [(unknown, 8000), (unknown.with_context_window(64_000), 64_000)] {
        let model = ScriptedModel::new([Reply::text("Hello.").with_usage(Usage::new(10, 2))]);
        let agent = Agent::builder("coder", model.with_limits(limits)).build().unwrap();
        let server = AcpServer::new(Runtime::builder().build().unwrap(), agent);
        let mut editor = Editor::start(server.context_window(8000), smol::block_on);
        let session = editor.open();
        editor.prompt(&session);
        assert_eq!(editor.next()["params"]["update"]["size"], size);
    }
}

/// Its model does what the prompt says, and otherwise answers with the prompts that it was sent.
fn obedient(id: &str) -> AgentBuilder {
    let model = ScriptedModel::from_fn(|request| {
        let messages = request.messages();
        let mut images = messages.iter().flat_map(|it| it.content().images());
        if images.any(|it| it.url().ends_with("AAAA")) {
            return ModelError::new(ModelErrorKind::InvalidRequest, "that is no image").into();
        }
        let prompts = messages.iter().filter(|it| it.is_from_user()).map(Message::text);
        match messages.last().unwrap().text() {
            "refuse" => Step::from(Reply::text("No.").with_finish(Finish::Refused)),
            "block" => ModelError::new(ModelErrorKind::Refused, "blocked").into(),
            "fail" => ModelError::new(ModelErrorKind::Other, "the model is down").into(),
            "delegate" => Reply::tool_call("clerk", r#"{"input":"pay"}"#).into(),
            tool @ ("pay" | "wait") => Reply::tool_call(tool, "{}").into(),
            _ => Reply::text(Vec::from_iter(prompts).join(" ")).into(),
        }
    });
    let pay = Tool::new("pay", "Pay", |_: Map<String, Value>| async { Ok("paid") });
    Agent::builder(id, model).tool(pay.needs_approval())
}

fn runtime(store: &InMemoryStore) -> Runtime {
    Runtime::builder().history(store.clone()).build().unwrap()
}

/// Each window has a runtime of its own, as each process does.
fn window(store: &InMemoryStore, agent: AgentBuilder) -> Editor {
    Editor::start(AcpServer::new(runtime(store), agent.build().unwrap()), smol::block_on)
}

fn words(session: &Value, text: &str) -> Value {
    json!({"sessionId": session, "prompt": [{"type": "text", "text": text}]})
}

fn text_of(updates: &[Value]) -> String {
    updates.iter().filter_map(|it| it["content"]["text"].as_str()).collect()
}

fn statuses(updates: &[Value]) -> Vec<&str> {
    updates.iter().filter_map(|it| it["status"].as_str()).collect()
}

impl Editor {
    /// The updates from `line` on, and the response or the request for permission that follows them.
    fn updates(&mut self, mut line: Value) -> (Vec<Value>, Value) {
        let mut updates = Vec::new();
        while line["method"] == "session/update" {
            updates.push(line["params"]["update"].take());
            line = self.next();
        }
        (updates, line)
    }

    fn run(&mut self, method: &str, params: Value) -> (Vec<Value>, Value) {
        let line = self.request(method, params);
        self.updates(line)
    }

    fn say(&mut self, session: &Value, text: &str) -> (Vec<Value>, Value) {
        self.run("session/prompt", words(session, text))
    }

    fn load(&mut self, session: &Value, cwd: impl AsRef<Path>) -> Vec<Value> {
        let (updates, response) =
            self.run("session/load", json!({"sessionId": session, "cwd": cwd.as_ref()}));
        assert_eq!(response["result"], json!({}), "{response}");
        updates
    }

    fn choose(&mut self, request: &Value, option: &str) -> (Vec<Value>, Value) {
        let result = json!({"outcome": {"outcome": "selected", "optionId": option}});
        let line = self.exchange(json!({"id": request["id"], "result": result}).to_string());
        self.updates(line)
    }
}

#[test]
fn a_refused_turn_goes_and_another_windows_turns_stay() {
    for refused in ["refuse", "block"] {
        let store = InMemoryStore::new();
        let [mut first, mut second] = [(); 2].map(|()| window(&store, obedient("coder")));
        let session = first.open();
        first.say(&session, "one");
        second.load(&session, "/");
        assert_eq!(first.say(&session, refused).1["result"]["stopReason"], "refusal");
        assert_eq!(text_of(&second.say(&session, "two").0), "one two");
        assert_eq!(text_of(&first.say(&session, "three").0), "one two three");
    }
}

#[test]
fn a_turn_that_begins_while_a_prompt_waits_for_the_session_stays() {
    let store = InMemoryStore::new();
    let mut editor = window(&store, obedient("coder"));
    let session = editor.open();
    let id = session.as_str().unwrap();
    editor.say(&session, "refuse");

    let hold = smol::block_on(store.hold(Session::new(id))).unwrap();
    let other = Invocation::new(obedient("coder").build().unwrap(), "other").session_id(id);
    let elsewhere = runtime(&store);
    let mut other = Box::pin(elsewhere.invoke(other));
    assert!(smol::block_on(smol::future::poll_once(&mut other)).is_none());
    let waiting = editor.request("session/prompt", words(&session, "mine"));
    assert!(waiting.to_string().contains("Waiting for it"), "{waiting}");
    drop(hold);
    smol::block_on(other).unwrap();
    let (updates, response) = editor.updates(waiting);
    assert!(text_of(&updates).ends_with("other mine"), "{updates:?} {response}");
}

#[test]
fn a_refused_turn_is_neither_replayed_nor_sent_after_a_restart() {
    for refused in ["refuse", "block"] {
        let store = InMemoryStore::new();
        let [mut first, mut next] = [(); 2].map(|()| window(&store, obedient("coder")));
        let session = first.open();
        first.say(&session, "one");
        first.say(&session, refused);
        drop(first);
        assert_eq!(text_of(&next.load(&session, "/")), "oneone");
        assert_eq!(text_of(&next.say(&session, "two").0), "one two");
    }
}

#[test]
fn a_refused_turn_goes_with_no_store_too() {
    let server =
        AcpServer::new(Runtime::builder().build().unwrap(), obedient("coder").build().unwrap());
    let mut editor = Editor::start(server, smol::block_on);
    let session = editor.open();
    editor.say(&session, "one");
    editor.say(&session, "refuse");
    assert_eq!(text_of(&editor.say(&session, "two").0), "one two");
}

#[test]
fn a_failed_prompt_goes_only_if_the_provider_rejects_its_attachment() {
    for (data, restarts, sent) in [
        ("AAAA", false, "two"),
        (
            "AAAA",
            true,
            "\n\n> The provider may reject the prompt before this one, so that is left out.\n\ntwo",
        ),
        ("BBBB", false, "fail two"),
        ("BBBB", true, "fail two"),
    ] {
        let store = InMemoryStore::new();
        let mut editor = window(&store, obedient("coder"));
        let session = editor.open();
        let mut params = words(&session, "fail");
        let image = json!({"type": "image", "mimeType": "image/png", "data": data});
        params["prompt"].as_array_mut().unwrap().push(image);
        assert_eq!(editor.run("session/prompt", params).1["error"]["code"], -32603);
        if restarts {
            editor = window(&store, obedient("coder"));
            editor.load(&session, "/");
        }
        assert_eq!(text_of(&editor.say(&session, "two").0), sent);
    }
}

#[test]
fn it_ends_with_its_input_although_its_output_is_open_and_unread() {
    // The first fills the queue of unwritten messages, and the second only the pipe.
    let many = (0..200).fold(Reply::text(""), |reply, n| {
        let arguments = json!({"text": "x".repeat(10_000)}).to_string();
        reply.with_tool_call(ToolCall::new(&n.to_string(), "fly", &arguments))
    });
    let thought = Reply::text("x".repeat(1 << 20)).with_reasoning("Hm.");
    for reply in [many, thought] {
        let store = InMemoryStore::new();
        let mut editor = window(&store, Agent::builder("coder", ScriptedModel::new([reply])));
        let session = editor.open();
        editor.prompt(&session);
        let Editor { input, output: _unread, served } = editor;
        drop(input);
        let (sender, ended) = mpsc::channel();
        thread::spawn(move || sender.send(served.join().unwrap()));
        ended.recv_timeout(Duration::from_secs(60)).unwrap().unwrap();
        let one = FindSessions::new(1);
        assert_eq!(smol::block_on(store.find(one)).unwrap()[0].status().as_str(), "idle");
    }
}

/// Its first run tells `started`, and never ends.
fn wait(started: async_channel::Sender<()>) -> Tool {
    let has_run = AtomicBool::new(false);
    Tool::new("wait", "Wait", move |_: Map<String, Value>| {
        let is_first = !has_run.swap(true, Relaxed);
        started.try_send(()).unwrap();
        async move {
            if is_first {
                std::future::pending::<()>().await;
            }
            Ok("waited")
        }
    })
}

#[test]
fn a_killed_tool_that_runs_again_is_not_shown_as_the_next_prompts() {
    let (store, (started, starts)) = (InMemoryStore::new(), async_channel::unbounded());
    let agent = obedient("coder").tool(wait(started).idempotent()).build().unwrap();
    let killed = runtime(&store).invoke(Invocation::new(&agent, "wait").session_id("s"));
    smol::block_on(smol::future::or(async { drop(killed.await) }, async {
        starts.recv().await.unwrap();
    }));

    let mut editor = Editor::start(AcpServer::new(runtime(&store), agent), smol::block_on);
    assert_eq!(statuses(&editor.load(&json!("s"), "/")), ["in_progress", "failed"]);
    let (updates, _) = editor.say(&json!("s"), "two");
    assert_eq!((starts.len(), &*text_of(&updates)), (1, "wait two"));
    assert_eq!(statuses(&updates), [""; 0]);
}

#[test]
fn a_tool_that_waits_or_runs_in_another_window_has_not_failed() {
    let (store, (started, starts)) = (InMemoryStore::new(), async_channel::unbounded());
    let mut first = window(&store, obedient("coder").tool(wait(started)));
    let mut second = window(&store, obedient("coder"));
    let session = first.open();
    let (_, request) = first.say(&session, "pay");
    let replayed = second.load(&session, "/");
    assert_eq!(statuses(&replayed), ["in_progress", "pending"]);
    assert!(text_of(&replayed).contains("Another program is using this session"));
    first.choose(&request, "allow_once");

    first.request("session/prompt", words(&session, "wait"));
    starts.recv_blocking().unwrap();
    assert_eq!(statuses(&second.load(&session, "/")), ["in_progress", "completed", "in_progress"]);
}

#[test]
fn a_childs_request_for_permission_names_the_child() {
    let clerk = obedient("clerk").description("Pays.").build().unwrap();
    let mut editor = window(&InMemoryStore::new(), obedient("coder").tool(clerk.as_tool()));
    for (prompt, title) in [("pay", "pay"), ("delegate", "clerk asks: pay")] {
        let session = editor.open();
        let (_, request) = editor.say(&session, prompt);
        assert_eq!(request["params"]["toolCall"]["title"], title);
        editor.choose(&request, "allow_once");
    }
}

#[test]
fn a_new_session_needs_a_directory_that_exists() {
    let mut editor = Editor::start(server(Reply::text("Hello.")), smol::block_on);
    let top = Path::new(env!("CARGO_MANIFEST_DIR"));
    let missing = top.join("missing").metadata().unwrap_err().to_string();
    for (name, why) in [("missing", &*missing), ("Cargo.toml", "it is not a directory")] {
        let error = editor.request("session/new", json!({"cwd": top.join(name)}))["error"].take();
        assert_eq!(error["code"], -32602);
        let message = error["message"].as_str().unwrap();
        assert!(message.contains(name) && message.ends_with(why), "{message}");
    }
}

#[test]
fn always_covers_only_the_directory_in_which_it_was_chosen() {
    let mut editor = window(&InMemoryStore::new(), obedient("coder"));
    let session = editor.open();
    let (_, request) = editor.say(&session, "pay");
    editor.choose(&request, "allow_always");
    editor.load(&session, std::env::temp_dir().join(""));
    assert_eq!(editor.say(&session, "pay").1["result"]["stopReason"], "end_turn");
    editor.load(&session, env!("CARGO_MANIFEST_DIR"));
    assert_eq!(editor.say(&session, "pay").1["method"], "session/request_permission");
}
