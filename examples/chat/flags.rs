//! The command line.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::time::Duration;

use invocant::Answer;
use invocant::model::{ModelSettings, ReasoningEffort};
use invocant_examples::ModelFlags;

/// Talks to an agent. Keys come from OPENAI_API_KEY and ANTHROPIC_API_KEY.
#[derive(clap::Parser)]
#[command(
    name = "chat",
    after_help = "Exit codes: 0 completed, 1 failed, 2 usage, 3 suspended, 130 cancelled."
)]
pub struct Flags {
    /// Answer this and exit. An empty one resumes the stored session. Without it,
    /// messages are read from standard input
    pub message: Option<String>,
    #[command(flatten)]
    pub model: ModelFlags,
    /// Take the models' prices and context windows from this copy of models.dev's api.json
    #[arg(long, value_name = "FILE")]
    pub models: Option<PathBuf>,
    /// The system prompt
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    pub system: Option<String>,
    /// Text for the end of the system prompt
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    pub appendix: Option<String>,
    /// Text for the model beside each message, which leaves its cache intact
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    pub note: Option<String>,
    /// Send this PDF, image, audio or text file with the first message (repeatable)
    #[arg(long, value_name = "FILE")]
    pub attach: Vec<PathBuf>,
    /// How random the answers are, from 0 up
    #[arg(long, value_name = "N", value_parser = temperature)]
    temperature: Option<f64>,
    /// How much the model reasons: off, low, medium, high or max
    #[arg(long, value_name = "EFFORT")]
    reasoning: Option<ReasoningEffort>,
    /// The most replies in one call
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    pub max_turns: Option<u32>,
    /// How often a failed request is sent again
    #[arg(long, value_name = "N")]
    pub max_retries: Option<u32>,
    /// The time that one call may take
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    pub timeout: Option<Duration>,
    /// Load the SKILL.md folders in this directory (repeatable)
    #[arg(long, value_name = "DIR")]
    pub skills: Vec<PathBuf>,
    /// Switch on a loaded skill (repeatable)
    #[arg(long, value_name = "ID")]
    pub skill: Vec<String>,
    /// Let the model switch on the loaded skills by itself
    #[arg(long)]
    pub offer_skills: bool,
    /// Add tools that read and write files in this directory, and follow its AGENTS.md
    #[arg(long, value_name = "DIR")]
    pub workspace: Option<PathBuf>,
    /// Add a tool that runs commands, each after an approval
    #[arg(long)]
    pub shell: bool,
    /// The session, whose conversation --db keeps
    #[arg(long, value_name = "ID")]
    pub session: Option<String>,
    /// Keep conversations in this SQLite file
    #[arg(long, value_name = "FILE")]
    pub db: Option<PathBuf>,
    /// Start this MCP server and add its tools (repeatable)
    #[arg(long, value_name = "'COMMAND ARGS'", value_parser = command_line)]
    pub mcp: Vec<(String, Vec<String>)>,
    /// Start the MCP servers of this mcp.json and add their tools
    #[arg(long, value_name = "FILE")]
    pub mcp_config: Option<PathBuf>,
    /// Wait for an approval before each run of this tool (repeatable)
    #[arg(long, value_name = "TOOL")]
    pub ask: Vec<String>,
    /// Approve this pending request, and go on with its call (repeatable)
    #[arg(long, value_name = "ID")]
    pub approve: Vec<String>,
    /// Deny this pending request, and go on with its call (repeatable)
    #[arg(long, value_name = "ID")]
    pub deny: Vec<String>,
    /// At this many tokens, drop the older half of the conversation from the request
    #[arg(long, value_name = "TOKENS", conflicts_with = "summarize")]
    pub window: Option<NonZeroUsize>,
    /// At this many tokens, have the model summarize the older half of the conversation
    #[arg(long, value_name = "TOKENS")]
    pub summarize: Option<NonZeroUsize>,
    /// Print the library's events, one a line
    #[arg(long)]
    pub json: bool,
    /// Serve an editor over the Agent Client Protocol, on standard input and output
    #[arg(long, conflicts_with_all = ["message", "json", "session", "attach", "approve", "deny"])]
    pub acp: bool,
}

impl Flags {
    pub fn settings(&self) -> ModelSettings {
        let mut settings = ModelSettings::new();
        if let Some(temperature) = self.temperature {
            settings = settings.with_temperature(temperature);
        }
        if let Some(effort) = self.reasoning {
            settings = settings.with_reasoning(effort);
        }
        settings
    }

    pub fn answers(&self) -> Answers {
        let approved = self.approve.iter().map(|id| (id.clone(), Answer::approve()));
        approved.chain(self.deny.iter().map(|id| (id.clone(), Answer::deny(DENIAL)))).collect()
    }

    /// Where the tools work.
    pub fn directory(&self) -> Option<&Path> {
        self.workspace.as_deref().or(self.shell.then_some(Path::new(".")))
    }

    /// Whether the database has the conversation. The library stores none for a nameless session.
    pub fn is_stored(&self) -> bool {
        self.db.is_some() && !matches!(self.session.as_deref(), None | Some("" | "unknown"))
    }
}

pub type Answers = Vec<(String, Answer)>;

pub const DENIAL: &str = "the user said no";

fn temperature(text: &str) -> Result<f64, &'static str> {
    let number = text.parse().ok().filter(|number| (0.0..f64::INFINITY).contains(number));
    number.ok_or("it must be a number from 0 up")
}

fn seconds(text: &str) -> Result<Duration, invocant_examples::Error> {
    Ok(Duration::try_from_secs_f64(text.parse()?)?)
}

/// Splits as a shell does, with quotes. No shell runs, so nothing is expanded.
fn command_line(text: &str) -> Result<(String, Vec<String>), &'static str> {
    let mut words = shlex::split(text).ok_or("a quote is not closed")?.into_iter();
    let program = words.next().ok_or("the command is empty")?;
    Ok((program, words.collect()))
}
