//! Rig's agent does not trim. `rig-memory` has the parts, which an application applies to the
//! conversation before each message.

use std::convert::Infallible;

use futures::StreamExt;
use invocant_benches::bill::{Client, LIMIT_TOKENS, Turn};
use invocant_benches::script::{Arguments, DESCRIPTION, MAX_TURNS, SYSTEM_PROMPT, TOOLS, schema};
use invocant_benches::wire::MODEL;
use rig::agent::MultiTurnStreamItem;
use rig::catalog::ModelSpec;
use rig::conversation::Conversation;
use rig::http_client::ReqwestClient;
use rig::message::Message;
use rig::providers::openai::wire::Chat;
use rig::providers::registry::ProviderId;
use rig::tool::{Tool, ToolContext};
use rig::{AgentBuilder, Model};
use rig_memory::recent::{TokenBudget, view};
use rig_memory::{
    CompactReason, CompactionPolicy, MemoryStore, Summarizer, apply_summary, estimate_tokens, load,
    save, summary_author, summary_state,
};
use serde_json::Value;

use crate::rig::chat_model;

const LOG: &str = "ada";

#[derive(Clone, Copy)]
pub(super) enum Way {
    /// The newest messages that fit.
    Budget,
    /// The default policy: it clears old tool output, and summarizes if that is not enough.
    Compaction,
}

struct Lookup(String);

impl Tool for Lookup {
    const NAME: &'static str = TOOLS[0];
    type Args = Arguments;
    type Output = String;
    type Error = Infallible;

    fn description(&self) -> String {
        DESCRIPTION.into()
    }

    fn parameters(&self) -> Value {
        schema()
    }

    async fn call(&self, _: &mut ToolContext, _: Arguments) -> Result<String, Infallible> {
        Ok(self.0.clone())
    }
}

pub(super) struct Session {
    model: Model<Chat>,
    way: Way,
    store: MemoryStore,
}

impl Session {
    pub(super) fn new(url: String, way: Way) -> Self {
        let model = chat_model(&url, ReqwestClient::from(crate::http_client()));
        Self { model, way, store: MemoryStore::default() }
    }

    async fn compact(&self, conversation: &mut Conversation, question: &str) {
        let policy = CompactionPolicy::default();
        // The policy keeps a reserve free, so this is the model on which it acts at the limit.
        let input_limit = LIMIT_TOKENS as u64 + policy.summarizer.limits.reserve;
        let spec = ModelSpec::new(ProviderId::catalog("openai").unwrap(), MODEL)
            .with_max_input_tokens(input_limit as u32);
        let asked = estimate_tokens(&[Message::user(question)]);
        let is_over = |conversation: &Conversation| {
            policy.over_threshold(estimate_tokens(conversation.messages()) + asked, &spec)
        };
        if is_over(conversation) {
            policy.clearing.clear_conversation(conversation, summary_author());
        }
        if is_over(conversation) {
            let (state, reason) = (summary_state(conversation), CompactReason::Threshold);
            let plan = policy.plan_summary(conversation, &state, &reason, &spec);
            let mut plan = plan.unwrap().unwrap();
            let reply = self.model.stream(plan.request).unwrap().finish().await.unwrap();
            plan.state.summary = Summarizer::summary_text(&reply).unwrap();
            apply_summary(conversation, plan.keep_from, &plan.state).unwrap();
        }
    }
}

impl Client for Session {
    async fn restart_and_ask(&mut self, turn: &Turn) -> String {
        let mut conversation = load(&self.store, LOG).unwrap();
        let history = match self.way {
            Way::Budget => view(conversation.messages(), &TokenBudget::new(LIMIT_TOKENS)),
            Way::Compaction => {
                self.compact(&mut conversation, &turn.question).await;
                conversation.messages()
            }
        };
        let history = Vec::from_iter(history.iter().map(|message| Message::clone(message)));
        let agent = AgentBuilder::new(self.model.clone()).preamble(SYSTEM_PROMPT);
        let tool = Lookup(turn.result.clone().unwrap_or_default());
        let agent = agent.default_max_turns(MAX_TURNS).tool(tool).build();

        let mut stream = agent.prompt(turn.question.as_str()).history(history).stream();
        let response = loop {
            if let MultiTurnStreamItem::FinalResponse(last) = stream.next().await.unwrap().unwrap()
            {
                break last;
            }
        };
        assert_eq!(response.messages().len(), if turn.result.is_some() { 4 } else { 2 });
        conversation.extend(response.messages().iter().cloned());
        save(&self.store, LOG, &mut conversation).unwrap();
        match response.messages().last() {
            Some(Message::Assistant(reply)) => reply.text(),
            other => panic!("the call ended with {other:?}"),
        }
    }
}
