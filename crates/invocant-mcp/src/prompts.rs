//! A server's prompts: messages that a user picks and fills in, as with a slash command.

use invocant_core::{Message, Reply};
use rmcp::model::{
    GetPromptRequest, GetPromptRequestParams, JsonObject, ListPromptsRequest, Role, ServerResult,
};

use crate::content;
use crate::remote::{Failure, Remote};

const MAX_PROMPTS: usize = 4096;

/// A prompt that a server offers. [`McpConnection::prompt`](crate::McpConnection::prompt) fills it in.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Prompt {
    name: String,
    description: Option<String>,
    arguments: Vec<PromptArgument>,
}

impl Prompt {
    /// The name to ask for it by.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// What the server says that it is for.
    pub fn description(&self) -> Option<&str> {
        self.description.as_deref()
    }

    /// What can be filled in.
    pub fn arguments(&self) -> &[PromptArgument] {
        &self.arguments
    }
}

/// One argument of a [`Prompt`]. Its value is text.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PromptArgument {
    name: String,
    description: Option<String>,
    required: bool,
}

impl PromptArgument {
    /// Its name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// What the server says that it means.
    pub fn description(&self) -> Option<&str> {
        self.description.as_deref()
    }

    /// Whether the prompt fails without it.
    pub fn is_required(&self) -> bool {
        self.required
    }
}

pub(crate) async fn list(remote: Remote) -> Result<Vec<Prompt>, Failure> {
    let request = |page| ListPromptsRequest::with_param(page).into();
    let listed = remote.list(MAX_PROMPTS, request, |result| match result {
        ServerResult::ListPromptsResult(page) => Some((page.prompts, page.next_cursor)),
        _ => None,
    });
    Ok(Vec::from_iter(listed.await?.into_iter().map(|prompt| {
        let arguments = prompt.arguments.into_iter().flatten().map(|it| PromptArgument {
            name: it.name,
            description: it.description,
            required: it.required == Some(true),
        });
        Prompt {
            name: prompt.name,
            description: prompt.description,
            arguments: arguments.collect(),
        }
    })))
}

pub(crate) async fn get(
    remote: Remote,
    name: String,
    arguments: JsonObject,
) -> Result<Vec<Message>, Failure> {
    let finished = remote.finish(|answers, state| {
        let mut request = GetPromptRequestParams::new(&name).with_arguments(arguments.clone());
        (request.input_responses, request.request_state) = (answers, state);
        GetPromptRequest::new(request).into()
    });
    let ServerResult::GetPromptResult(prompt) = finished.await? else {
        return Err(Failure::unexpected());
    };
    // The protocol gives each block a message of its own, where a model expects one for a turn.
    let turns = prompt.messages.chunk_by(|a, b| a.role == b.role).map(|turn| {
        let content = content::convert(turn.iter().map(|it| it.content.clone()).collect(), None);
        match turn[0].role {
            Role::User => Message::user(content),
            Role::Assistant => Reply::text(content.text()).into(),
        }
    });
    Ok(turns.collect())
}
