//! The loop that one would write by hand: a boxed model and tools, lent history and JSON arguments,
//! and no context, hooks or cancellation.

use std::hint::black_box;

use futures_util::future::{BoxFuture, join_all};

use crate::calls::Side;
use crate::script::{ANSWER, ARGUMENTS, MAX_TURNS, QUESTION, SYSTEM_PROMPT, Said, Script, TOOLS};

pub(crate) enum Message {
    User(String),
    Assistant(Reply),
    Tool { id: String, result: String },
}

pub(crate) struct Reply {
    text: String,
    calls: Vec<Call>,
}

struct Call {
    id: String,
    name: String,
    arguments: String,
}

trait Model: Send + Sync {
    fn reply<'a>(
        &'a self,
        system_prompt: &'a str,
        history: &'a [Message],
        tools: &'a [Tool],
    ) -> BoxFuture<'a, Result<Reply, String>>;
}

type Run = dyn Fn(&str) -> BoxFuture<'static, Result<String, String>> + Send + Sync;

struct Tool {
    name: &'static str,
    run: Box<Run>,
}

pub(crate) struct Floor {
    model: Box<dyn Model>,
    tools: Vec<Tool>,
}

impl Floor {
    async fn run(&self, question: &str) -> Result<Vec<Message>, String> {
        let mut history = vec![Message::User(question.to_owned())];
        for _ in 0..MAX_TURNS {
            let reply = self.model.reply(SYSTEM_PROMPT, &history, &self.tools).await?;
            if reply.calls.is_empty() {
                history.push(Message::Assistant(reply));
                return Ok(history);
            }
            let results = join_all(reply.calls.iter().map(|call| self.answer(call))).await;
            history.push(Message::Assistant(reply));
            history.extend(results);
        }
        Err("too many turns".into())
    }

    async fn answer(&self, call: &Call) -> Message {
        let result = match self.tools.iter().find(|tool| tool.name == call.name) {
            Some(tool) => (tool.run)(&call.arguments).await.unwrap_or_else(|error| error),
            None => "there is no such tool".into(),
        };
        Message::Tool { id: call.id.clone(), result }
    }
}

impl Model for &'static Script {
    fn reply<'a>(
        &'a self,
        _: &'a str,
        history: &'a [Message],
        tools: &'a [Tool],
    ) -> BoxFuture<'a, Result<Reply, String>> {
        Box::pin(async move {
            self.latency().await;
            let calls = Vec::from_iter(self.calls(history.len(), tools.len()).map(|(id, name)| {
                Call { id: id.into(), name: name.into(), arguments: ARGUMENTS.into() }
            }));
            Ok(Reply { text: if calls.is_empty() { ANSWER } else { "" }.into(), calls })
        })
    }
}

impl Side for Floor {
    type Output = Vec<Message>;

    fn build(script: &'static Script) -> Self {
        let tool = |&name| Tool {
            name,
            run: Box::new(move |arguments| {
                let parsed = serde_json::from_str(arguments).map_err(|error| error.to_string());
                Box::pin(async move { Ok(script.result(parsed?)) })
            }),
        };
        // Or the compiler, which sees the only model there is, would call it directly.
        let model = black_box::<Box<dyn Model>>(Box::new(script));
        Self { model, tools: TOOLS[..script.tools].iter().map(tool).collect() }
    }

    async fn call(&self) -> Self::Output {
        self.run(QUESTION).await.unwrap()
    }

    fn transcript(history: Self::Output) -> Vec<Said> {
        let call = |call: Call| (call.id, call.name, call.arguments.parse().unwrap());
        Vec::from_iter(history.into_iter().map(|message| match message {
            Message::User(text) => Said::User(text),
            Message::Assistant(reply) if reply.calls.is_empty() => Said::Answer(reply.text),
            Message::Assistant(reply) => Said::Calls(reply.calls.into_iter().map(call).collect()),
            Message::Tool { id, result } => Said::Result(id, result),
        }))
    }
}
