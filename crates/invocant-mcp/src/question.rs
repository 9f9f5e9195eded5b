//! A server's question for the user, as the application reads it and as the server gets its answer.

use std::collections::VecDeque;

use invocant_core::{Content, InvokeContext};
use reqwest::Url;
use rmcp::model::{ElicitRequestParams, ElicitResult, ElicitationAction, InputResponses};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use tokio::sync::{mpsc, oneshot};

/// How many questions of one request wait their turn. Further ones are cancelled.
const MAX_WAITING: usize = 16;

/// A form or a web page. Its serde form is what `Pending::question` gives.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Question {
    server: String,
    pub(crate) message: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    schema: Option<Value>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) url: Option<String>,
}

impl Question {
    /// `None` for what must not reach the user, such as a URL that starts a program.
    pub(crate) fn new(server: &str, asked: ElicitRequestParams) -> Option<Self> {
        let (message, schema, url) = match asked {
            ElicitRequestParams::FormElicitationParams { message, requested_schema, .. } => {
                (message, Some(serde_json::to_value(requested_schema).ok()?), None)
            }
            ElicitRequestParams::UrlElicitationParams { message, url, .. } => {
                let url =
                    Url::parse(&url).ok().filter(|it| matches!(it.scheme(), "http" | "https"));
                (message, None, Some(url?.into()))
            }
            _ => return None,
        };
        Some(Self { server: server.to_owned(), message, schema, url })
    }

    /// What the server is told of the application's reply, which is `None` for a denial.
    pub(crate) fn result(&self, reply: Option<&Content>) -> ElicitResult {
        let Some(reply) = reply else { return ElicitResult::new(ElicitationAction::Decline) };
        let Some(schema) = &self.schema else {
            return ElicitResult::new(ElicitationAction::Accept);
        };
        let Ok(mut values) = serde_json::from_str::<Map<String, Value>>(reply.text()) else {
            tracing::warn!(
                server = self.server,
                "MCP question cancelled: a form's answer must be a JSON object"
            );
            return ElicitResult::new(ElicitationAction::Cancel);
        };
        for (name, field) in schema["properties"].as_object().into_iter().flatten() {
            if let Some(default) = field.get("default") {
                values.entry(name).or_insert_with(|| default.clone());
            }
        }
        ElicitResult::new(ElicitationAction::Accept).with_content(values.into())
    }
}

/// How far a request has come that is sent again with what the server has asked for. Nothing is open
/// at the server meanwhile, so any process can go on from this.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Rounds {
    pub(crate) count: usize,
    pub(crate) answers: Option<InputResponses>,
    /// What the server wants back.
    pub(crate) state: Option<String>,
    /// What the user is still to be asked, with the key for each answer. A page that an error has
    /// named has none.
    pub(crate) open: VecDeque<(Option<String>, Question)>,
}

impl Rounds {
    /// Takes the reply to the first open question. It fails with a page that the user will not
    /// visit, since the request cannot succeed without that.
    pub(crate) fn take_reply(&mut self, reply: Option<&Content>) -> Result<(), Question> {
        match self.open.pop_front() {
            Some((Some(key), question)) => {
                self.answers.get_or_insert_default().insert(key, json!(question.result(reply)));
                Ok(())
            }
            Some((None, page)) if reply.is_none() => Err(page),
            _ => Ok(()),
        }
    }
}

pub(crate) type Asked = (Question, oneshot::Sender<ElicitResult>);

/// Takes a question that comes while a request is open to that request's caller.
#[derive(Clone)]
pub(crate) struct Asker {
    questions: mpsc::Sender<Asked>,
    /// The caller's conversation, or failing that its call.
    conversation: Option<String>,
}

impl Asker {
    /// An asker for the current context. A caller that cannot ask anyone drops the receiver.
    pub(crate) fn new() -> (Self, mpsc::Receiver<Asked>) {
        let conversation = InvokeContext::try_current().and_then(|context| {
            let session = context.given_session_id().map(|id| format!("session {id}"));
            session.or_else(|| Some(format!("call {}", context.call_id()?)))
        });
        let (questions, waiting) = mpsc::channel(MAX_WAITING);
        (Self { questions, conversation }, waiting)
    }

    pub(crate) fn can_ask(&self) -> bool {
        !self.questions.is_closed()
    }

    pub(crate) fn has_same_user(&self, other: &Self) -> bool {
        self.questions.same_channel(&other.questions)
            || (self.conversation.is_some() && self.conversation == other.conversation)
    }

    /// `None` if no answer will come.
    pub(crate) async fn ask(&self, question: Question) -> Option<ElicitResult> {
        let (reply, answer) = oneshot::channel();
        self.questions.try_send((question, reply)).ok()?;
        answer.await.ok()
    }
}
