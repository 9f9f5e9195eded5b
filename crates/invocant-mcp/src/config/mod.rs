//! The `mcp.json` that editors and coding agents share.

mod comments;
mod variables;

use std::fmt;
use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::process::Command;

use invocant_core::message::Document;
use serde_json::{Map, Value};

use crate::error::{McpError, McpErrorKind};
use crate::names;
use crate::server::McpServer;
use variables::Variables;

const MAX_FILE_BYTES: usize = 1 << 20;

/// The servers that an `mcp.json` lists.
///
/// Such a file starts programs and reads this process's variables, so load only one that the user
/// trusts.
///
/// An entry has a `command` with `args`, `env` and `cwd`, or a `url` with `headers`. It may also
/// have `disabled`, `includeTools` and `excludeTools`. Comments and trailing commas are allowed.
///
/// `${NAME}` and `${env:NAME}` stand for a [variable](Self::variable), or else for the
/// environment's. One with no value is an error, unless it has a default, as in `${NAME:-default}`.
/// `${workspaceFolder}` is the current directory unless you give it. `${workspaceFolderBasename}`,
/// `${userHome}` and `${/}` are as in editors.
///
/// ```no_run
/// # async fn example() -> Result<(), invocant_mcp::McpError> {
/// let mut connections = Vec::new();
/// for server in invocant_mcp::McpConfig::read("mcp.json")?.servers() {
///     connections.push(server.connect().await?);
/// }
/// # Ok(()) }
/// ```
#[must_use]
#[derive(Clone)]
pub struct McpConfig {
    entries: Map<String, Value>,
    variables: Variables,
}

impl McpConfig {
    /// Reads a file in UTF-8, or in UTF-16 with a byte order mark. It blocks the thread meanwhile.
    ///
    /// # Errors
    ///
    /// `InvalidSetting` if the file cannot be read, is over 1 MiB, or is not such a list.
    pub fn read(path: impl AsRef<Path>) -> Result<Self, McpError> {
        let (path, mut bytes) = (path.as_ref(), Vec::new());
        let read = File::open(path)
            .and_then(|file| file.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes));
        let config = match read {
            Ok(0..=MAX_FILE_BYTES) => match Document::from_bytes("text/plain", bytes).text() {
                Some(text) => Self::parse(text),
                None => Err("it is not text: save it as UTF-8".to_owned()),
            },
            Ok(_) => Err("it is over the limit of 1 MiB".to_owned()),
            Err(error) => Err(error.to_string()),
        };
        config.map_err(|why| unusable(&format!("the MCP servers in {path:?}"), &why))
    }

    /// Reads the text of such a file.
    ///
    /// # Errors
    ///
    /// `InvalidSetting` if it is not JSON, or has no list of servers.
    pub fn from_json(text: &str) -> Result<Self, McpError> {
        Self::parse(text).map_err(|why| unusable("the list of MCP servers", &why))
    }

    // It goes through `Value`, since serde's own errors quote what they found, which may be a key.
    fn parse(text: &str) -> Result<Self, String> {
        let json = comments::blank_out(text.trim_start_matches('\u{feff}'));
        let file: Value = serde_json::from_slice(&json).map_err(|error| error.to_string())?;
        let entries = ["mcpServers", "servers"].iter().find_map(|key| file[key].as_object());
        let entries = entries.ok_or("it has no object named \"mcpServers\" or \"servers\"")?;
        Ok(Self { entries: entries.clone(), variables: Variables::default() })
    }

    /// Gives `${name}` a value, in place of the environment's. The name may also be one such as
    /// `workspaceFolder` or `input:api-key`.
    pub fn variable(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.variables.set(name.into(), value.into());
        self
    }

    /// The servers that are not disabled, each [named](McpServer::named) by its key, in the order of
    /// their names. If two keys would give one prefix, as `a.b` and `a_b` do, each that had to be changed
    /// gets a hash in it.
    ///
    /// An entry that is faulty, or needs a variable that is not set, spoils no other. Its
    /// [`connect`](McpServer::connect) fails with `InvalidSetting`.
    pub fn servers(&self) -> Vec<McpServer> {
        let mut entries = Vec::from_iter(&self.entries);
        entries.retain(|(_, entry)| entry["disabled"] != true && entry["enabled"] != false);
        entries.sort_by_key(|(name, _)| *name);
        let prefixes = names::prefixes_apart(&Vec::from_iter(entries.iter().map(|it| &**it.0)));
        let servers = entries.into_iter().zip(prefixes).map(|((name, fields), prefix)| {
            let entry = Entry { fields, variables: &self.variables };
            let server = entry.server().unwrap_or_else(McpServer::invalid).named(name);
            prefix.into_iter().fold(server, McpServer::prefix)
        });
        servers.collect()
    }
}

impl fmt::Debug for McpConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names = Vec::from_iter(self.entries.keys());
        f.debug_struct("McpConfig").field("servers", &names).finish_non_exhaustive()
    }
}

fn unusable(what: &str, why: &str) -> McpError {
    McpError::new(McpErrorKind::InvalidSetting, format!("cannot read {what}: {why}"))
}

/// One server's settings. Its errors name a field and never quote a value.
struct Entry<'a> {
    fields: &'a Value,
    variables: &'a Variables,
}

impl Entry<'_> {
    fn server(&self) -> Result<McpServer, String> {
        let url_key = ["url", "httpUrl", "serverUrl"].into_iter().find(|key| self.has(key));
        let mut server = match (self.fields["type"].as_str(), self.has("command"), url_key) {
            (Some("sse"), ..) => {
                return Err(
                    "the type \"sse\" is not supported: use its streamable HTTP URL, with \
                            the type \"http\""
                        .to_owned(),
                );
            }
            (Some("stdio"), true, _) | (None, true, None) => McpServer::stdio(self.command()?),
            (Some("http" | "streamable-http" | "streamableHttp"), _, Some(key))
            | (None, false, Some(key)) => {
                let server = McpServer::http(self.text(key, &self.fields[key])?);
                let headers = self.pairs("headers")?.into_iter();
                headers.fold(server, |server, (name, value)| server.header(name, value))
            }
            _ => {
                return Err(
                    "it needs either a \"command\", with the type \"stdio\" or none, or a \
                            \"url\", with the type \"http\" or none"
                        .to_owned(),
                );
            }
        };
        if self.has("includeTools") {
            server = server.allow_tools(self.list("includeTools")?);
        }
        Ok(server.without_tools([self.list("excludeTools")?, self.list("disabledTools")?].concat()))
    }

    fn command(&self) -> Result<Command, String> {
        if self.has("envFile") {
            return Err("\"envFile\" is not supported: put the variables in \"env\"".to_owned());
        }
        let mut command = Command::new(self.text("command", &self.fields["command"])?);
        command.args(self.list("args")?).envs(self.pairs("env")?);
        if self.has("cwd") {
            command.current_dir(self.text("cwd", &self.fields["cwd"])?);
        }
        Ok(command)
    }

    fn has(&self, key: &str) -> bool {
        !self.fields[key].is_null()
    }

    fn text(&self, key: &str, value: &Value) -> Result<String, String> {
        match value {
            Value::String(text) => {
                self.variables.expand(text).map_err(|why| format!("in {key:?}, {why}"))
            }
            Value::Number(_) | Value::Bool(_) => Ok(value.to_string()),
            _ => Err(format!("in {key:?}, a value must be text")),
        }
    }

    fn list(&self, key: &str) -> Result<Vec<String>, String> {
        match &self.fields[key] {
            Value::Null => Ok(Vec::new()),
            Value::Array(items) => items.iter().map(|item| self.text(key, item)).collect(),
            _ => Err(format!("{key:?} must be a list")),
        }
    }

    fn pairs(&self, key: &str) -> Result<Vec<(&str, String)>, String> {
        match &self.fields[key] {
            Value::Null => Ok(Vec::new()),
            Value::Object(pairs) => {
                pairs.iter().map(|(name, value)| Ok((&**name, self.text(key, value)?))).collect()
            }
            _ => Err(format!("{key:?} must be an object")),
        }
    }
}
