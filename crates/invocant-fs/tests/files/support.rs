use std::path::{Path, PathBuf};

use invocant_core::{
    Agent, Answer, Conversation, Hook, Invocation, InvokeOutput, Reply, Runtime, RuntimeBuilder,
    ToolCall,
};
use invocant_fs::{Workspace, WorkspaceExt};
use invocant_smol::SmolExecutor;
use invocant_testing::ScriptedModel;
use invocant_tokio::TokioExecutor;
use serde_json::{Value, json};
use tempfile::TempDir;

#[derive(Clone, Copy)]
pub(crate) enum Host {
    Tokio,
    Smol,
    Bare,
}

impl Host {
    pub(crate) fn runtime(self) -> RuntimeBuilder {
        match self {
            Self::Tokio => Runtime::builder().executor(TokioExecutor::current()),
            Self::Smol => Runtime::builder().executor(SmolExecutor::global()),
            Self::Bare => Runtime::builder(),
        }
    }
}

fn reply(calls: &[(&str, Value)]) -> Reply {
    let calls = calls.iter().enumerate().map(|(index, (name, arguments))| {
        ToolCall::new(&format!("call-{index}"), name, &arguments.to_string())
    });
    calls.fold(Reply::text(""), Reply::with_tool_call)
}

/// A model that makes these tool calls in one turn, and then answers with the first result.
pub(crate) fn model(calls: &[(&str, Value)]) -> ScriptedModel {
    let turn = reply(calls);
    ScriptedModel::from_fn(move |request| {
        request.messages().get(2).map_or(turn.clone(), |result| Reply::text(result.text()))
    })
}

pub(crate) fn turn(calls: &[(&str, Value)]) -> Invocation {
    let agent = Agent::builder("clerk", model(calls)).tools(invocant_fs::tools());
    Invocation::new(agent.tools(invocant_fs::search_tools()).build().unwrap(), "Go")
}

pub(crate) fn results(output: &InvokeOutput) -> Vec<Result<String, String>> {
    let results = output.conversation().messages().iter().filter_map(|m| m.as_tool_result());
    let text = |result: &invocant_core::ToolResult| result.content().text().to_owned();
    results
        .map(|result| if result.is_error() { Err(text(result)) } else { Ok(text(result)) })
        .collect()
}

/// A temporary folder that holds the workspace `inside`, and `outside` beside it.
pub(crate) struct Site {
    pub(crate) runtime: Runtime,
    pub(crate) inside: PathBuf,
    pub(crate) outside: PathBuf,
    top: TempDir,
}

impl Site {
    pub(crate) fn new(host: Host) -> Self {
        let top = TempDir::new().unwrap();
        let (inside, outside) = (top.path().join("work"), top.path().join("work-other"));
        std::fs::create_dir(&inside).unwrap();
        put(&outside.join("secret.txt"), "secret");
        let runtime = host.runtime().workspace(Workspace::open(&inside).unwrap()).build().unwrap();
        Self { runtime, inside, outside, top }
    }

    pub(crate) fn put(&self, path: &str, contents: impl AsRef<[u8]>) {
        put(&self.inside.join(path), contents);
    }

    pub(crate) fn get(&self, path: &str) -> String {
        std::fs::read_to_string(self.inside.join(path)).unwrap()
    }

    /// One tool's result as the model reads it, which never holds the host's path.
    pub(crate) async fn call(&self, tool: &str, arguments: Value) -> Result<String, String> {
        let output = self.runtime.invoke(turn(&[(tool, arguments)])).await.unwrap();
        let result = results(&output).remove(0);
        let (Ok(text) | Err(text)) = &result;
        assert!(!text.contains(self.top.path().file_name().unwrap().to_str().unwrap()), "{text}");
        result
    }

    /// Reads the file if there is one, and then writes it.
    pub(crate) async fn replace(&self, path: &str, content: &str) {
        let write = ("write_file", json!({"path": path, "content": content}));
        self.replies(&[&[("read_file", json!({"path": path}))], &[write]]).await.remove(1).unwrap();
    }

    /// The results of one call, in which each reply has these tool calls.
    pub(crate) async fn replies(&self, all: &[&[(&str, Value)]]) -> Vec<Result<String, String>> {
        let replies = all.iter().map(|calls| reply(calls)).chain([Reply::text("Done.")]);
        let agent = Agent::builder("clerk", ScriptedModel::new(replies));
        let call = Invocation::new(agent.tools(invocant_fs::tools()).build().unwrap(), "Go");
        results(&self.runtime.invoke(call).await.unwrap())
    }

    /// The lines of each page, following the notes that say how to go on.
    pub(crate) async fn pages(&self, tool: &str, mut arguments: Value) -> Vec<Vec<String>> {
        let mut pages = Vec::new();
        loop {
            let page = self.call(tool, arguments.clone()).await.unwrap();
            pages.push(page.lines().filter(|it| !it.starts_with('[')).map(str::to_owned).collect());
            let Some((_, after)) = page.split_once("after=") else { return pages };
            arguments["after"] = after.trim_end_matches(']').parse().unwrap();
        }
    }

    pub(crate) async fn refuses(&self, tool: &str, arguments: Value, why: &str) {
        let error = self.call(tool, arguments.clone()).await.expect_err(&arguments.to_string());
        assert!(error.contains(why), "{tool} {arguments}: {error}");
    }
}

pub(crate) fn put(path: &Path, contents: impl AsRef<[u8]>) {
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    std::fs::write(path, contents).unwrap();
}

#[cfg(unix)]
pub(crate) fn make_pipe(path: &Path) {
    assert!(std::process::Command::new("mkfifo").arg(path).status().unwrap().success());
}

/// A conversation in which each message is one tool call. Each has a new runtime and a new workspace,
/// and gets the log as JSON, as it would after a restart.
pub(crate) struct Talk<'a> {
    site: &'a Site,
    log: String,
    request: Option<String>,
}

impl<'a> Talk<'a> {
    pub(crate) fn new(site: &'a Site) -> Self {
        Self { site, log: serde_json::to_string(&Conversation::default()).unwrap(), request: None }
    }

    pub(crate) async fn call(&mut self, tool: &str, arguments: Value) -> Result<String, String> {
        self.run(Invocation::new("clerk", format!("{tool} {arguments}")), false).await.unwrap()
    }

    /// The preview of the request for approval, or the error if nobody is asked.
    pub(crate) async fn ask(&mut self, tool: &str, arguments: Value) -> Result<Value, String> {
        match self.run(Invocation::new("clerk", format!("{tool} {arguments}")), true).await {
            Ok(result) => Err(result.unwrap_err()),
            Err(preview) => Ok(preview),
        }
    }

    pub(crate) async fn approve(&mut self) -> Result<String, String> {
        self.answer(Answer::approve()).await
    }

    pub(crate) async fn answer(&mut self, answer: Answer) -> Result<String, String> {
        let id = self.request.take().unwrap();
        self.run(Invocation::resume("clerk").answer(id, answer), true).await.unwrap()
    }

    async fn run(&mut self, call: Invocation, asks: bool) -> Result<Result<String, String>, Value> {
        let model = ScriptedModel::from_fn(|request| {
            let last = request.messages().last().unwrap();
            match last.text().split_once(' ').filter(|_| last.as_tool_result().is_none()) {
                Some((tool, arguments)) => Reply::tool_call(tool, arguments),
                None => Reply::text("Done."),
            }
        });
        let agent = Agent::builder("clerk", model).tools(invocant_fs::tools());
        let agent = if asks { agent.hook(Hook::ask_unless_read_only()) } else { agent };
        let runtime = Runtime::builder().agent(agent.build().unwrap()).build().unwrap();
        let call = call.conversation(serde_json::from_str::<Conversation>(&self.log).unwrap());
        match runtime.invoke(call.workspace(Workspace::open(&self.site.inside).unwrap())).await {
            Ok(output) => {
                self.log = serde_json::to_string(output.conversation()).unwrap();
                Ok(results(&output).pop().unwrap())
            }
            Err(error) => {
                let [request] = error.pending() else { panic!("{error}") };
                self.log = serde_json::to_string(error.conversation()).unwrap();
                self.request = Some(request.id().to_owned());
                Err(request.preview().unwrap().clone())
            }
        }
    }
}

pub(crate) fn utf16(text: &str, order: fn(u16) -> [u8; 2]) -> Vec<u8> {
    format!("\u{feff}{text}").encode_utf16().flat_map(order).collect()
}
