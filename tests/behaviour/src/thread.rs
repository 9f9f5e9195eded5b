//! One conversation that passes from process to process.

use std::sync::Mutex;

use invocant::store::{HistoryStore, InMemoryStore, ReadLog, Session};
use invocant::{Agent, Conversation, Invocation, InvokeError, InvokeOutput, Runtime};

use crate::Host;

pub type Outcome<T = ()> = Result<InvokeOutput<T>, InvokeError>;

/// Each call gets a new runtime, and only what a store or the conversation's JSON has kept.
pub struct Thread {
    host: Host,
    store: Option<InMemoryStore>,
    json: Mutex<String>,
}

impl Thread {
    /// One with no store, and one with.
    pub fn both(host: &Host) -> [Self; 2] {
        [None, Some(InMemoryStore::new())].map(|store| {
            let json = Mutex::new(serde_json::to_string(&Conversation::new()).unwrap());
            Self { host: host.clone(), store, json }
        })
    }

    pub fn runtime(&self, agents: &[&Agent]) -> Runtime {
        let builder =
            self.store.iter().cloned().fold(self.host.builder(), |it, store| it.history(store));
        agents
            .iter()
            .fold(builder, |builder, agent| builder.agent(Agent::clone(agent)))
            .build()
            .unwrap()
    }

    pub fn join(&self, invocation: Invocation) -> Invocation {
        match self.store {
            Some(_) => invocation.session_id("s"),
            None => {
                invocation.conversation(serde_json::from_str(&self.json.lock().unwrap()).unwrap())
            }
        }
    }

    pub fn keep<T>(&self, outcome: Outcome<T>) -> Outcome<T> {
        let conversation =
            outcome.as_ref().map_or_else(InvokeError::conversation, InvokeOutput::conversation);
        invocant::testing::check_conversation(conversation).unwrap();
        *self.json.lock().unwrap() = serde_json::to_string(conversation).unwrap();
        outcome
    }

    pub async fn call(&self, agents: &[&Agent], invocation: Invocation) -> Outcome {
        self.keep(self.runtime(agents).invoke(self.join(invocation)).await)
    }

    /// How many messages are kept.
    pub async fn messages(&self) -> usize {
        let conversation: Conversation = match &self.store {
            Some(store) => store.read(Session::new("s")).await.unwrap(),
            None => serde_json::from_str(&self.json.lock().unwrap()).unwrap(),
        };
        conversation.messages().len()
    }

    /// All that is kept, as text.
    pub async fn kept(&self) -> String {
        let Some(store) = &self.store else { return self.json.lock().unwrap().clone() };
        let log = store.read_log(ReadLog::new(Session::new("s"))).await.unwrap();
        log.entries().iter().map(|entry| entry.encode() + "\n").collect()
    }
}
