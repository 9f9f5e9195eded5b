//! What every side's model and tools say. A side only puts it into its own types.

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::Semaphore;

/// The system prompt.
pub const SYSTEM_PROMPT: &str = "You help the customers of a shop.";
/// The user's message.
pub const QUESTION: &str = "Where is order 7?";
/// The model's last reply.
pub const ANSWER: &str = "Order 7 left the warehouse this morning, and should reach you on Friday.";
/// The tools' names. A script offers the first few.
pub const TOOLS: [&str; 4] = ["order", "parcel", "invoice", "stock"];
/// Each tool's description.
pub const DESCRIPTION: &str = "Looks up a record by its number.";
/// The arguments of each tool call.
pub const ARGUMENTS: &str = r#"{"id":7,"limit":10}"#;
/// The input and output tokens that each reply reports.
pub const USAGE: (u64, u64) = (90, 20);
/// A turn limit that no script reaches.
pub const MAX_TURNS: usize = 1000;

/// [`ARGUMENTS`], parsed.
#[derive(Deserialize)]
pub struct Arguments {
    id: u32,
    limit: u32,
}

/// The schema of [`Arguments`].
pub fn schema() -> Value {
    json!({"type": "object", "required": ["id", "limit"],
        "properties": {"id": {"type": "integer"}, "limit": {"type": "integer"}}})
}

/// One message of a conversation, in a form that every side can be compared in.
#[derive(Clone, Debug, PartialEq)]
pub enum Said {
    /// The system prompt.
    System(String),
    /// The user's text.
    User(String),
    /// The model's text.
    Answer(String),
    /// The model's tool calls: id, name and arguments.
    Calls(Vec<(String, String, Value)>),
    /// A call's id, and its result.
    Result(String, String),
}

/// A conversation in which each turn but the last calls every tool once.
pub struct Script {
    /// How many of [`TOOLS`] the agent has.
    pub tools: usize,
    ids: Vec<String>,
    result: String,
    gate: Option<Gate>,
}

struct Gate {
    arrived: AtomicUsize,
    permits: Semaphore,
}

impl Script {
    /// A script of so many model requests.
    pub fn new(turns: usize, tools: usize, result_bytes: usize) -> Self {
        let ids = (0..(turns - 1) * tools).map(|number| format!("call_{number:04}")).collect();
        let result = "It has shipped. ".chars().cycle().take(result_bytes).collect();
        Self { tools, ids, result, gate: None }
    }

    /// A text answer that the model holds back until [`release`](Self::release).
    pub fn held() -> Self {
        let gate = Gate { arrived: AtomicUsize::new(0), permits: Semaphore::new(0) };
        Self { gate: Some(gate), ..Self::new(1, 0, 0) }
    }

    /// Frees every side from counting references to the script, which threads would contend on.
    pub fn leak(self) -> &'static Self {
        Box::leak(Box::new(self))
    }

    /// The id and name of each tool call that answers a request. With none, the reply is [`ANSWER`].
    ///
    /// It goes by how many messages and tools the request holds, so a side that leaves any out
    /// fails its check.
    pub fn calls(
        &self,
        messages: usize,
        tools: usize,
    ) -> impl ExactSizeIterator<Item = (&str, &'static str)> {
        assert_eq!(tools, self.tools);
        self.ids[self.due(messages)].iter().map(String::as_str).zip(TOOLS)
    }

    fn due(&self, messages: usize) -> Range<usize> {
        let start = (messages - 1) / (self.tools + 1) * self.tools;
        start..self.ids.len().min(start + self.tools)
    }

    /// What each tool does.
    pub fn result(&self, arguments: Arguments) -> String {
        assert_eq!((arguments.id, arguments.limit), (7, 10));
        self.result.clone()
    }

    /// The model's latency: none, unless the script is [`held`](Self::held).
    pub async fn latency(&self) {
        if let Some(gate) = &self.gate {
            gate.arrived.fetch_add(1, Relaxed);
            gate.permits.acquire().await.unwrap().forget();
        }
    }

    /// How many requests are held.
    pub fn waiting(&self) -> usize {
        self.gate.as_ref().map_or(0, |gate| gate.arrived.load(Relaxed))
    }

    /// Lets the held requests go.
    pub fn release(&self) {
        if let Some(gate) = &self.gate {
            gate.permits.add_permits(gate.arrived.swap(0, Relaxed));
        }
    }

    /// The conversation that a call must end with.
    pub fn transcript(&self) -> Vec<Said> {
        let arguments: Value = serde_json::from_str(ARGUMENTS).unwrap();
        let mut said = vec![Said::User(QUESTION.into())];
        for ids in self.ids.chunks(self.tools.max(1)) {
            let call = |(id, name): (&String, &str)| (id.clone(), name.into(), arguments.clone());
            said.push(Said::Calls(ids.iter().zip(TOOLS).map(call).collect()));
            said.extend(ids.iter().map(|id| Said::Result(id.clone(), self.result.clone())));
        }
        said.push(Said::Answer(ANSWER.into()));
        said
    }
}
