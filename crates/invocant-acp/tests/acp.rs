//! The connection itself, line by line. `.ci/acp` tests the protocol with its real clients.

use std::io::{self, BufRead, BufReader, Lines, PipeReader, PipeWriter, Write, pipe};
use std::thread::{self, JoinHandle};

use invocant_acp::AcpServer;
use invocant_core::model::ModelLimits;
use invocant_core::{Agent, BoxFuture, Reply, Runtime, Tool, Usage};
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
