//! An agent for an editor, on a model that does what the prompt says. Its one argument, if it has
//! one, is the path of its database.
//!
//! A prompt that is a JSON list has one step for each reply. To any other prompt, and after the last
//! step, the model answers with the conversation as it sees it.

use std::error::Error;

use invocant::acp::AcpServer;
use invocant::cost::{Price, Prices};
use invocant::fs::{Workspace, WorkspaceExt};
use invocant::guardrail::{Guardrail, Refusal};
use invocant::shell::Shell;
use invocant::store::SqliteStore;
use invocant::testing::{ScriptedModel, Step};
use invocant::{
    Agent, Content, Decision, Hook, InvokeContext, Message, ModelError, ModelErrorKind,
    ModelRequest, Reply, Runtime, Tool, ToolCall, ToolError, Usage,
};
use serde_json::{Value, json};

fn play(request: ModelRequest<'_>) -> Step {
    let messages = request.messages();
    if messages.iter().flat_map(|it| it.content().images()).any(|it| it.url().ends_with("AAAA")) {
        return ModelError::new(ModelErrorKind::InvalidRequest, "that is no image").into();
    }
    let turn =
        messages.iter().rposition(|it| matches!(it, Message::User { is_from_loop: false, .. }));
    let turn = &messages[turn.unwrap_or(0)..];
    let steps: Value = turn[0].text().parse().unwrap_or_default();
    let step = &steps[turn.iter().filter_map(Message::as_reply).count()];
    let text = |key: &str| step[key].as_str().unwrap_or_default();
    let mut reply = Reply::text(text("say")).with_reasoning(text("think"));
    if step.is_null() {
        reply = Reply::text(Value::from_iter(messages.iter().map(describe)).to_string());
    } else if step["stall"] == true {
        return Step::stall().after_text(text("say"));
    } else if step["fail"] == true {
        return ModelError::new(ModelErrorKind::Other, "the model is down").into();
    }
    // Every reply uses the same ids, as some models' do.
    for (index, call) in step["tools"].as_array().into_iter().flatten().enumerate() {
        let name = call[0].as_str().unwrap_or_default();
        reply = reply.with_tool_call(ToolCall::new(
            &format!("call_{index}"),
            name,
            &call[1].to_string(),
        ));
    }
    if let Some(finish) = step["finish"].as_str() {
        reply = reply.with_finish(finish.into());
    }
    let played = Step::from(reply.with_usage(Usage::new(1000, 100)));
    match step["falter"].as_str() {
        Some(text) => {
            let cut_off = ModelError::new(ModelErrorKind::CutOff, "the connection dropped");
            played.after_failure(Step::from(cut_off).after_text(text))
        }
        None => played,
    }
}

fn describe(message: &Message) -> Value {
    let content = message.content();
    let documents = content.documents().iter().map(|it| json!([it.name(), it.text()]));
    // An earlier answer of this kind would double the length of each later one.
    let text = if message.as_reply().is_some() { "(a reply)" } else { message.text() };
    json!({"text": text, "documents": Value::from_iter(documents), "images": content.images().len()})
}

async fn ask_name((): ()) -> Result<String, ToolError> {
    match InvokeContext::current().tool_answer().map(|answer| answer.reply()) {
        None => Err(ToolError::ask("What is your name?".into(), Value::Null)),
        Some(Ok(name)) => Ok(format!("hello, {}", name.text())),
        Some(Err(why)) => Err(ToolError::message(why)),
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let asks_before_changes = Hook::new(|call| async move {
        let changes = matches!(call.name(), "write_file" | "edit_file");
        Ok(if changes { Decision::ask("it changes a file") } else { Decision::allow() })
    });
    let no_secrets = Guardrail::new(|message: Content| async move {
        if message.text().contains("secret") {
            Err(Refusal::new("No secrets."))
        } else {
            Ok(message)
        }
    });
    let builder = |id| {
        Agent::builder(id, ScriptedModel::from_fn(play))
            .tools(invocant::fs::tools())
            .tool(Shell::new().into_tool())
    };
    let coder = builder("coder")
        .tool(builder("helper").description("Helps.").build()?.as_tool())
        .tool(Tool::new("ask_name", "Asks.", ask_name))
        .tool(Tool::new("pay", "Pays.", |(): ()| async { Ok("paid") }).needs_approval())
        .tool(Tool::external::<()>("elsewhere", "Runs in a browser."))
        .hook(asks_before_changes)
        .guardrail(no_secrets)
        .max_turns(6);
    let prices = Prices::new().model("scripted", Price::per_million_tokens(1_000_000, 10_000_000));
    let mut runtime = Runtime::builder().agent(coder.build()?).prices(prices);
    futures::executor::block_on(async {
        if let Some(path) = std::env::args().nth(1) {
            runtime = runtime.history(SqliteStore::open(path).await?);
        }
        let server = AcpServer::new(runtime.build()?, "coder")
            .prepare(|session, invocation| async move {
                Ok(invocation.workspace(Workspace::open(session.cwd())?))
            })
            .context_window(8000)
            .currency("USD", 1_000_000);
        Ok(server.serve(std::io::stdin(), std::io::stdout()).await?)
    })
}
