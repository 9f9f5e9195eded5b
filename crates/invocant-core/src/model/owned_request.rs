use std::fmt;

use serde_json::Value;

use super::{ModelRequest, ModelSettings, ProviderTool, ResendNote, ToolChoice};
use crate::message::Message;
use crate::tool::Tool;

/// A copy of all that a model can read of a [`ModelRequest`], to take to another task or thread.
#[derive(Clone)]
pub struct OwnedRequest {
    system_prompt: String,
    appendix_at: usize,
    messages: Vec<Message>,
    tools: Vec<Tool>,
    tool_choice: ToolChoice,
    output_schema: Option<Value>,
    output_schema_json: Option<String>,
    settings: ModelSettings,
    provider_tools: Vec<ProviderTool>,
    retries: u32,
    resend_notes: Vec<ResendNote>,
}

impl From<ModelRequest<'_>> for OwnedRequest {
    fn from(request: ModelRequest<'_>) -> Self {
        Self {
            system_prompt: request.system_prompt.to_owned(),
            appendix_at: request.appendix_at,
            messages: request.messages.to_vec(),
            tools: request.tools.to_vec(),
            tool_choice: request.tool_choice.clone(),
            output_schema: request.output_schema.cloned(),
            output_schema_json: request.output_schema_json.map(str::to_owned),
            settings: request.settings.clone(),
            provider_tools: request.provider_tools.to_vec(),
            retries: request.retries,
            resend_notes: request.resend_notes.to_vec(),
        }
    }
}

impl OwnedRequest {
    /// The request. Its output goes nowhere until it is [given a sink](ModelRequest::with_sink).
    pub fn as_request(&self) -> ModelRequest<'_> {
        ModelRequest {
            system_prompt: &self.system_prompt,
            appendix_at: self.appendix_at,
            tools: &self.tools,
            tool_choice: &self.tool_choice,
            output_schema: self.output_schema.as_ref(),
            output_schema_json: self.output_schema_json.as_deref(),
            settings: &self.settings,
            provider_tools: &self.provider_tools,
            retries: self.retries,
            resend_notes: &self.resend_notes,
            ..ModelRequest::new(&self.messages)
        }
    }
}

impl fmt::Debug for OwnedRequest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("OwnedRequest").field(&self.as_request()).finish()
    }
}
