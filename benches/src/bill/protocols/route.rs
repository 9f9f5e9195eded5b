//! The models that are measured, and how each one's cache works.
//!
//! The rules are those that the Python packages `openai` 3.76, `anthropic` 2.25, `pydantic-ai-slim`
//! 2.85 and `litellm` 1.115 state.

use std::fmt;
use std::time::Duration;

use invocant_providers::{Anthropic, Bedrock, Gemini, HttpModel, OpenAiChat, OpenAiResponses};

use super::cache::{Keeps, Rules};
use super::server::Server;
use crate::wire::KEY;

/// A model, on one protocol.
pub struct Route {
    pub(super) title: &'static str,
    pub(super) name: &'static str,
    pub(super) rules: Rules,
    connect: fn(Server, &str) -> HttpModel,
}

const CLAUDE: Rules = Rules {
    keeps: Keeps::Marks,
    least_tokens: 1024,
    lifetime: Duration::from_mins(5),
    instructions_come_last: false,
    hoists_system_messages: false,
};
/// OpenRouter moves a system message of these to the front.
const CLAUDE_4_AT_OPENROUTER: Rules = Rules { hoists_system_messages: true, ..CLAUDE };
const GPT_5_5: Rules = Rules { keeps: Keeps::All, lifetime: Duration::from_hours(24), ..CLAUDE };
const GPT_6_2: Rules = Rules {
    keeps: Keeps::Breakpoints,
    lifetime: Duration::from_mins(30),
    instructions_come_last: true,
    ..CLAUDE
};
/// Google states no lifetime, so it gets the shortest of the others.
const GEMINI: Rules = Rules { keeps: Keeps::All, least_tokens: 4096, ..CLAUDE };

/// Each protocol with its vendor's models, and Claude through OpenRouter.
pub const ROUTES: [Route; 7] = [
    route("Chat Completions", "gpt-5.5", GPT_5_5, chat),
    route("Responses", "gpt-6.2-sol", GPT_6_2, |to, name| OpenAiResponses::new(to, name).into()),
    route("Messages", "claude-sonnet-5-6", CLAUDE, |to, name| Anthropic::new(to, name).into()),
    route("Gemini", "gemini-3.8-flash", GEMINI, |to, name| Gemini::new(to, name).into()),
    route("Converse", "global.anthropic.claude-sonnet-5-6", CLAUDE, bedrock),
    route("OpenRouter", "anthropic/claude-sonnet-5.6", CLAUDE, open_router),
    route("OpenRouter", "anthropic/claude-sonnet-4.6", CLAUDE_4_AT_OPENROUTER, open_router),
];

const fn route(
    title: &'static str,
    name: &'static str,
    rules: Rules,
    connect: fn(Server, &str) -> HttpModel,
) -> Route {
    Route { title, name, rules, connect }
}

fn chat(server: Server, name: &str) -> HttpModel {
    OpenAiChat::new(server, name).into()
}

fn bedrock(server: Server, name: &str) -> HttpModel {
    Bedrock::new(server, name).into()
}

/// The URL only chooses the dialect, since the server is the transport.
fn open_router(server: Server, name: &str) -> HttpModel {
    chat(server, name).base_url("https://openrouter.ai/api/v1").unwrap()
}

impl Route {
    pub(super) fn model(&self, server: &Server) -> HttpModel {
        // A whole reply is billed as a streamed one is, and is far quicker to read.
        (self.connect)(server.clone(), self.name).api_key(KEY).streaming(false)
    }

    /// Whether its cache keeps nothing of a request that has no mark.
    pub fn needs_marks(&self) -> bool {
        self.rules.keeps == Keeps::Marks
    }
}

impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} on {}", self.name, self.title)
    }
}
