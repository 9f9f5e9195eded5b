//! The model that is examined, and the cap on what that may cost.

use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use invocant::executor::SmolExecutor;
use invocant::providers::HttpModel;
use invocant::{
    Agent, AgentBuilder, Budget, Content, EventKind, Invocation, InvokeError, InvokeErrorKind,
    Metrics, ModelErrorKind, Runtime,
};
use invocant_examples::Error;

/// A model that reasons needs this much even for a short answer.
const MAX_OUTPUT_TOKENS: u32 = 4096;
/// No check's request takes more tokens, with its reply. A budget stops only the next request, so
/// each call leaves this much of the cap unused.
pub const LARGEST_REQUEST: u64 = 16_000;

pub enum Verdict {
    Works(String),
    /// The server took the requests, but the model did not show what was looked for.
    Unsure(String),
    Failed(String),
    Skipped(String),
}

impl Verdict {
    pub fn parts(&self) -> (&'static str, &str) {
        match self {
            Self::Works(detail) => ("works", detail),
            Self::Unsure(detail) => ("unsure", detail),
            Self::Failed(detail) => ("FAILED", detail),
            Self::Skipped(detail) => ("skipped", detail),
        }
    }
}

/// What the listener of one call was told.
#[derive(Default)]
pub struct Heard {
    pub pieces_of_text: usize,
    pub bytes_of_reasoning: usize,
    /// What was left out of a request first, and why.
    pub left_out: Option<String>,
}

pub struct Patient {
    model: Arc<HttpModel>,
    pub runtime: Runtime,
    cap: u64,
    timeout: Duration,
    /// Set once the server has refused the key or the account, which no other check would change.
    is_locked_out: OnceLock<()>,
}

impl Patient {
    pub fn new(model: HttpModel, cap: u64, timeout: Duration) -> Result<Self, Error> {
        let model = Arc::new(model.max_output_tokens(MAX_OUTPUT_TOKENS));
        let runtime = Runtime::builder().executor(SmolExecutor::global()).build()?;
        Ok(Self { model, runtime, cap, timeout, is_locked_out: OnceLock::new() })
    }

    pub fn metrics(&self) -> Metrics {
        self.runtime.metrics()
    }

    pub fn spent(&self) -> u64 {
        self.metrics().input_tokens() + self.metrics().output_tokens()
    }

    pub fn agent(&self) -> AgentBuilder {
        Agent::builder("checkup", self.model.clone()).max_turns(3).max_repairs(0)
    }

    /// A call that stays under the cap, and what its listener will hear.
    pub fn call(
        &self,
        agent: AgentBuilder,
        message: impl Into<Content>,
    ) -> Result<(Invocation, Arc<Mutex<Heard>>), Verdict> {
        if self.is_locked_out.get().is_some() {
            return Err(Verdict::Skipped("the key or the account was refused".to_owned()));
        }
        let left = self.cap.saturating_sub(self.spent() + LARGEST_REQUEST);
        if left == 0 {
            return Err(over_the_cap());
        }
        let agent = agent.build().map_err(|error| Verdict::Failed(error.to_string()))?;
        let heard = Arc::new(Mutex::new(Heard::default()));
        let shared = heard.clone();
        let call = Invocation::new(agent, message).on_event(move |event| {
            let mut heard = shared.lock().unwrap();
            match event.kind() {
                EventKind::Text { .. } => heard.pieces_of_text += 1,
                EventKind::ModelReply { reasoning, .. } => {
                    heard.bytes_of_reasoning += reasoning.len()
                }
                EventKind::LeftOut { what, why, .. } => {
                    heard.left_out.get_or_insert(format!("left out {what}: {why}"));
                }
                _ => {}
            }
        });
        Ok((call.budget(Budget::new().tokens(left)).timeout(self.timeout), heard))
    }

    /// What a call's error says of the check.
    pub fn judge(&self, error: InvokeError) -> Verdict {
        let of_model = error.model_error().map(|error| error.kind());
        if matches!(of_model, Some(ModelErrorKind::Authentication | ModelErrorKind::Quota)) {
            self.is_locked_out.get_or_init(|| ());
        }
        match error.kind() {
            InvokeErrorKind::Budget => over_the_cap(),
            InvokeErrorKind::MaxTurns | InvokeErrorKind::InvalidOutput => {
                Verdict::Unsure(error.to_string())
            }
            _ => Verdict::Failed(error.to_string()),
        }
    }
}

fn over_the_cap() -> Verdict {
    Verdict::Skipped("it might pass the cap: raise --cap".to_owned())
}
