use invocant_core::model::{ModelSettings, ProviderTool};
use invocant_core::{CallId, InvokeContext, Message, ModelRequest, ToolChoice};
use serde_json::Value;

/// A copy of a request that a [recording](crate::ScriptedModel::recording) model received.
#[derive(Clone, Debug)]
pub struct RecordedRequest {
    system_prompt: String,
    messages: Vec<Message>,
    tools: Vec<String>,
    tool_choice: ToolChoice,
    output_schema: Option<Value>,
    settings: ModelSettings,
    provider_tools: Vec<ProviderTool>,
    session_id: Option<String>,
    call_id: Option<CallId>,
}

impl RecordedRequest {
    pub(crate) fn of(request: ModelRequest<'_>) -> Self {
        let context = InvokeContext::try_current();
        Self {
            system_prompt: request.system_prompt().to_owned(),
            messages: request.messages().to_vec(),
            tools: request.tools().iter().map(|tool| tool.name().to_owned()).collect(),
            tool_choice: request.tool_choice().clone(),
            output_schema: request.output_schema().cloned(),
            settings: request.settings().clone(),
            provider_tools: request.provider_tools().to_vec(),
            session_id: context.as_ref().map(|context| context.session_id().to_owned()),
            call_id: context.and_then(|context| context.call_id()),
        }
    }

    /// The whole system prompt.
    pub fn system_prompt(&self) -> &str {
        &self.system_prompt
    }

    /// The messages that were sent.
    pub fn messages(&self) -> &[Message] {
        &self.messages
    }

    /// The names of the tools that were shown.
    pub fn tools(&self) -> &[String] {
        &self.tools
    }

    /// Whether the model had to call a tool.
    pub fn tool_choice(&self) -> &ToolChoice {
        &self.tool_choice
    }

    /// The schema of a structured call.
    pub fn output_schema(&self) -> Option<&Value> {
        self.output_schema.as_ref()
    }

    /// How the model was asked to answer.
    pub fn settings(&self) -> &ModelSettings {
        &self.settings
    }

    /// The tools that a provider would have run itself.
    pub fn provider_tools(&self) -> &[ProviderTool] {
        &self.provider_tools
    }

    /// The session of the context that the model saw.
    pub fn session_id(&self) -> Option<&str> {
        self.session_id.as_deref()
    }

    /// The call that the model saw.
    pub fn call_id(&self) -> Option<CallId> {
        self.call_id
    }
}
