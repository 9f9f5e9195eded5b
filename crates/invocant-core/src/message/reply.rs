use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Citation, Content, Opaque, ProviderToolCall, ToolCall, Usage};

/// A model's whole reply to one request.
///
/// ```
/// # use invocant_core::{Finish, Reply, ToolCall, Usage};
/// let reply = Reply::text("Let me look.")
///     .with_tool_call(ToolCall::new("c1", "lookup", r#"{"id":7}"#))
///     .with_usage(Usage::new(9, 4));
/// assert_eq!(reply.finish(), &Finish::ToolCalls);
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Reply {
    pub(super) content: Content,
    #[serde(default, skip_serializing_if = "str::is_empty")]
    reasoning: Box<str>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) tool_calls: Vec<ToolCall>,
    finish: Finish,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    usage: Option<Usage>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    opaque: Option<Arc<Opaque>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    details: Option<Box<Details>>,
}

/// What the loop never reads. It is in a box, so that a message stays small.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
struct Details {
    #[serde(skip_serializing_if = "Option::is_none")]
    response_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    model: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    finish_details: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    citations: Vec<Citation>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    provider_tool_calls: Vec<ProviderToolCall>,
}

impl Reply {
    /// An answer.
    pub fn text(text: impl Into<String>) -> Self {
        Self { content: text.into().into(), ..Self::default() }
    }

    /// A call to one tool, with its arguments as JSON text. The loop makes up its id.
    pub fn tool_call(name: &str, arguments: &str) -> Self {
        Self::default().with_tool_call(ToolCall::new("", name, arguments))
    }

    /// Replaces the text.
    #[must_use]
    pub fn with_text(mut self, text: impl Into<String>) -> Self {
        self.content = self.content.with_text(text);
        self
    }

    /// Adds a tool call after those already there.
    #[must_use]
    pub fn with_tool_call(mut self, call: ToolCall) -> Self {
        self.tool_calls.push(call);
        self.reconciled()
    }

    /// Replaces the tool calls.
    #[must_use]
    pub fn with_tool_calls(mut self, calls: impl IntoIterator<Item = ToolCall>) -> Self {
        self.tool_calls = calls.into_iter().collect();
        self.reconciled()
    }

    /// Sets the reasoning that the model showed. It is not part of the answer.
    ///
    /// Changing earlier reasoning drops the reply's [opaque data](Opaque), which may repeat the old
    /// words under a signature that no longer fits.
    #[must_use]
    pub fn with_reasoning(mut self, reasoning: impl Into<String>) -> Self {
        let reasoning = Box::from(reasoning.into());
        if !self.reasoning.is_empty() && self.reasoning != reasoning {
            self.opaque = None;
        }
        self.reasoning = reasoning;
        self
    }

    /// Sets why the model stopped. Between `Stop` and `ToolCalls` the content decides.
    #[must_use]
    pub fn with_finish(mut self, finish: Finish) -> Self {
        self.finish = finish;
        self.reconciled()
    }

    /// Sets what else the provider said of why the model stopped, as JSON text.
    #[must_use]
    pub fn with_finish_details(mut self, json: impl Into<String>) -> Self {
        self.details.get_or_insert_default().finish_details = Some(json.into());
        self
    }

    /// Sets the tokens used.
    #[must_use]
    pub fn with_usage(mut self, usage: Usage) -> Self {
        self.usage = Some(usage);
        self
    }

    /// Attaches data that the provider wants back with this reply.
    #[must_use]
    pub fn with_opaque(mut self, opaque: Opaque) -> Self {
        self.opaque = Some(Arc::new(opaque));
        self
    }

    /// Sets the provider's id for the response.
    #[must_use]
    pub fn with_response_id(mut self, id: impl Into<String>) -> Self {
        self.details.get_or_insert_default().response_id = Some(id.into());
        self
    }

    /// Sets the name of the model that answered.
    #[must_use]
    pub fn with_model(mut self, model: impl Into<String>) -> Self {
        self.details.get_or_insert_default().model = Some(model.into());
        self
    }

    /// Adds a citation after those already there.
    #[must_use]
    pub fn with_citation(mut self, citation: Citation) -> Self {
        self.details.get_or_insert_default().citations.push(citation);
        self
    }

    /// Replaces the citations, as after a change to the text that their ranges are of.
    #[must_use]
    pub fn with_citations(mut self, citations: impl IntoIterator<Item = Citation>) -> Self {
        let citations = Vec::from_iter(citations);
        if citations != self.citations() {
            self.details.get_or_insert_default().citations = citations;
        }
        self
    }

    /// Adds a use of a provider's own tool after those already there.
    #[must_use]
    pub fn with_provider_tool_call(mut self, call: ProviderToolCall) -> Self {
        self.details.get_or_insert_default().provider_tool_calls.push(call);
        self
    }

    /// Replaces the uses of the provider's own tools.
    #[must_use]
    pub fn with_provider_tool_calls(
        mut self,
        calls: impl IntoIterator<Item = ProviderToolCall>,
    ) -> Self {
        let calls = Vec::from_iter(calls);
        if calls != self.provider_tool_calls() {
            self.details.get_or_insert_default().provider_tool_calls = calls;
        }
        self
    }

    /// The answer, without reasoning.
    pub fn content(&self) -> &Content {
        &self.content
    }

    /// The reasoning that the model showed, or `""`.
    pub fn reasoning(&self) -> &str {
        &self.reasoning
    }

    /// The tool calls, in the model's order.
    pub fn tool_calls(&self) -> &[ToolCall] {
        &self.tool_calls
    }

    /// Why the model stopped.
    pub fn finish(&self) -> &Finish {
        &self.finish
    }

    /// What else the provider said of why the model stopped, such as a refusal's category and
    /// explanation. It is JSON text in the provider's own form.
    pub fn finish_details(&self) -> Option<&str> {
        self.details.as_ref()?.finish_details.as_deref()
    }

    /// The tokens used, where the provider said.
    pub fn usage(&self) -> Option<Usage> {
        self.usage
    }

    /// The data that `provider` attached. Another provider's is not given out.
    pub fn opaque(&self, provider: &str) -> Option<&str> {
        self.opaque.as_ref()?.data_for(provider)
    }

    /// The provider's id for the response, where it gave one.
    pub fn response_id(&self) -> Option<&str> {
        self.details.as_ref()?.response_id.as_deref()
    }

    /// The model that answered, where the provider said. Behind an alias, a router or a fallback
    /// it is not the one that was asked.
    pub fn model(&self) -> Option<&str> {
        self.details.as_ref()?.model.as_deref()
    }

    /// The sources of the answer's claims.
    pub fn citations(&self) -> &[Citation] {
        self.details.as_ref().map_or(&[], |details| &details.citations)
    }

    /// The tools that the provider ran for this reply, in order.
    pub fn provider_tool_calls(&self) -> &[ProviderToolCall] {
        self.details.as_ref().map_or(&[], |details| &details.provider_tool_calls)
    }

    fn reconciled(mut self) -> Self {
        if matches!(self.finish, Finish::Stop | Finish::ToolCalls) {
            self.finish = if self.tool_calls.is_empty() { Finish::Stop } else { Finish::ToolCalls };
        }
        self
    }
}

/// Why a model stopped. It converts from, and is serialized as, the word in [`as_str`](Self::as_str).
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
#[non_exhaustive]
pub enum Finish {
    /// It has answered.
    #[default]
    Stop,
    /// It wants the results of its tool calls.
    ToolCalls,
    /// It met its token limit. The reply's last tool call counts as cut off, and is not run.
    Length,
    /// It refused, or a filter stopped it. None of the reply's tool calls is run.
    Refused,
    /// The provider paused a long turn. The loop asks again.
    Paused,
    /// Anything else. The loop goes by the reply's content.
    #[non_exhaustive]
    Other {
        /// The provider's own word.
        reason: Box<str>,
    },
}

impl Finish {
    /// `stop`, `tool_calls`, `length`, `refused`, `pause_turn` or the provider's own word.
    pub fn as_str(&self) -> &str {
        match self {
            Self::Stop => "stop",
            Self::ToolCalls => "tool_calls",
            Self::Length => "length",
            Self::Refused => "refused",
            Self::Paused => "pause_turn",
            Self::Other { reason } => reason,
        }
    }
}

impl From<&str> for Finish {
    fn from(word: &str) -> Self {
        [Self::Stop, Self::ToolCalls, Self::Length, Self::Refused, Self::Paused]
            .into_iter()
            .find(|known| known.as_str() == word)
            .unwrap_or_else(|| Self::Other { reason: word.into() })
    }
}

impl From<String> for Finish {
    fn from(word: String) -> Self {
        word.as_str().into()
    }
}

impl From<Finish> for String {
    fn from(finish: Finish) -> Self {
        finish.as_str().to_owned()
    }
}
