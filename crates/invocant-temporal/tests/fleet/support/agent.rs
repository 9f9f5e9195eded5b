//! An agent whose model follows the plan in the user's message, on whichever worker it is asked.

use std::env;
use std::path::{Path, PathBuf};
use std::process;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use invocant::executor::TokioExecutor;
use invocant::guardrail::{Guardrail, Refusal};
use invocant::middleware::Window;
use invocant::store::PostgresStore;
use invocant::*;
use serde::{Deserialize, Serialize};

use super::Notes;

/// All that a worker is started with.
#[derive(Clone, Serialize, Deserialize)]
pub struct Setup {
    pub address: String,
    pub folder: PathBuf,
    pub schema: String,
    /// The next release of the application, which has a hook, a timeout and a tool more.
    pub is_new: bool,
    pub traces: bool,
    pub grace_ms: u64,
    /// Whether the lease and the worker's options are left as they ship.
    pub has_defaults: bool,
}

/// Calls `tool` `steps` times and then answers. Each tool call has the plan as its arguments.
#[derive(Clone, Default, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct Plan {
    tool: Option<String>,
    steps: u32,
    step: u32,
    bytes: usize,
    work_ms: u64,
    /// The step whose request streams a word and then waits for the note `open`.
    gate: Option<u32>,
    /// How many requests fail before one succeeds, and whether in a way that can pass.
    overloads: usize,
    is_refused: bool,
    /// Whether the model declines, with a reply that has no text.
    declines: bool,
    /// How many more times each step calls the tool.
    more_calls: usize,
    /// The answers, in order, in place of "Done.". The last one is repeated.
    answers: Vec<String>,
    /// The plan that it gives to a child.
    input: String,
}

impl Setup {
    pub fn new(address: &str, folder: &Path) -> Self {
        let schema = format!("fleet_{}", address.replace(['.', ':'], "_"));
        let (address, folder) = (address.to_owned(), folder.to_owned());
        Self {
            address,
            folder,
            schema,
            is_new: false,
            traces: false,
            grace_ms: 20_000,
            has_defaults: false,
        }
    }

    pub async fn store(&self) -> PostgresStore {
        let url = env::var("POSTGRES_URL").expect("run this with .ci/temporal");
        let mut store = PostgresStore::builder(url).schema(&self.schema);
        if !self.has_defaults {
            store = store.lease(Duration::from_secs(5)).max_connections(4);
        }
        store.connect().await.unwrap()
    }
}

struct Planner(Notes);

impl Model for Planner {
    fn reply<'a>(&'a self, request: ModelRequest<'a>) -> BoxFuture<'a, Result<Reply, ModelError>> {
        Box::pin(async move {
            let plan =
                request.messages().iter().rev().find_map(|message| match message.as_reply() {
                    Some(reply) => {
                        serde_json::from_str::<Plan>(reply.tool_calls().first()?.arguments()).ok()
                    }
                    None => serde_json::from_str(message.text()).ok(),
                });
            let mut plan = plan.expect("the conversation has a plan");
            plan.step += 1;
            let topic = format!("asked-{}", InvokeContext::current().session_id());
            self.0.add(&topic, plan.step);
            if plan.is_refused {
                return Err(ModelError::new(ModelErrorKind::InvalidRequest, "refused"));
            }
            if plan.declines {
                return Ok(Reply::default().with_finish(invocant::Finish::Refused));
            }
            if plan.overloads > 0 && self.0.read(&topic).len() <= plan.overloads {
                return Err(ModelError::new(ModelErrorKind::Overloaded, "overloaded"));
            }
            let replies = request.messages().iter().filter_map(Message::as_reply);
            let given = replies.filter(|reply| reply.tool_calls().is_empty()).count();
            let answer = plan.answers.get(given).or(plan.answers.last());
            let answer = answer.map_or("Done.", String::as_str);
            let text = if plan.step > plan.steps { answer } else { "streamed-words" };
            request.stream_text(text).await;
            if plan.gate == Some(plan.step) {
                while self.0.read("open").is_empty() {
                    tokio::time::sleep(Duration::from_millis(25)).await;
                }
            }
            // The window goes by this count, and a turn reads the log only from the last cut.
            let bytes: usize = request.messages().iter().map(|it| it.text().len() + 200).sum();
            let mut reply = Reply::text(text).with_usage(Usage::new(bytes as u64 / 4, 10));
            if plan.step <= plan.steps {
                let arguments = serde_json::to_string(&plan).unwrap();
                let tool = plan.tool.as_deref().unwrap_or("work");
                for _ in 0..=plan.more_calls {
                    reply = reply.with_tool_call(ToolCall::new("", tool, &arguments));
                }
            }
            Ok(reply)
        })
    }
}

/// A tool that notes each of its runs, and names that run in its result.
fn work(name: &str, notes: &Notes) -> Tool {
    static RUNS: AtomicU64 = AtomicU64::new(0);
    let notes = notes.clone();
    Tool::new(name, "Works", move |plan: Plan| {
        let run =
            format!("{} {}-{}", plan.step, process::id(), RUNS.fetch_add(1, Ordering::Relaxed));
        notes.add(&format!("ran-{}", InvokeContext::current().session_id()), &run);
        async move {
            if plan.work_ms > 0 {
                tokio::time::sleep(Duration::from_millis(plan.work_ms)).await;
            }
            Ok::<_, ToolError>(format!("{run} tool-output{}", "x".repeat(plan.bytes)))
        }
    })
}

pub async fn runtime(setup: &Setup) -> Runtime {
    let notes = Notes::new(&setup.folder);
    let quit = Tool::new("quit", "Cancels the call", |_: Plan| async {
        InvokeContext::current().token().unwrap().cancel();
        Ok::<_, ToolError>("")
    });
    let agent = |id: &str| {
        let tools = [
            work("work", &notes),
            work("again", &notes).idempotent(),
            work("pay", &notes).needs_approval(),
        ];
        let agent = Agent::builder(id, Planner(notes.clone())).tools(tools).tool(quit.clone());
        let agent = agent.max_retries(0).middleware(Window::new(24_000).trim_to(7_000));
        if setup.is_new {
            agent.tool(work("new", &notes)).tool_timeout(Duration::from_secs(600))
        } else {
            agent
        }
    };
    let guardrail = Guardrail::new(|message| async move {
        let is_refused = message.text().contains("secret");
        if is_refused { Err(Refusal::new("not that word")) } else { Ok(message) }
    });
    let mut runtime = Runtime::builder()
        .executor(TokioExecutor::current())
        .history(setup.store().await)
        .agent(agent("agent").max_turns(2000).build().unwrap())
        .agent(agent("parent").tool(agent("child").build().unwrap().as_tool()).build().unwrap())
        .agent(agent("guarded").guardrail(guardrail).build().unwrap())
        .agent(agent("brief").max_turns(3).build().unwrap());
    if setup.is_new {
        runtime = runtime.hook(Hook::new(move |_| {
            notes.add("hooked", InvokeContext::current().session_id());
            async {
                tokio::time::sleep(Duration::from_millis(1)).await;
                Ok(Decision::allow())
            }
        }));
    }
    runtime.build().unwrap()
}
