//! "Always allow": what it covers, and how it outlasts a restart.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use invocant_core::{Decision, Hook, InvokeContext};
use serde_json::Value;

/// A session's values take no more than 4 KiB each.
const MAX_KEY_BYTES: usize = 4000;

/// The name under which a session remembers it, unless that is too long to be remembered.
///
/// It covers a tool. Allowing one command must not allow every other, so for a tool that takes a
/// `command` it covers only the same arguments. A session can be loaded in another directory, where
/// the same tool reaches other files, so it covers only `cwd`.
pub(crate) fn key(cwd: &Path, tool: &str, arguments: &str) -> Option<String> {
    let cwd = Value::from(PathBuf::from_iter(cwd.components()).to_string_lossy());
    let key = match with_command(arguments) {
        Some(arguments) => format!("acp.always {cwd} {tool} {arguments}"),
        None => format!("acp.always {cwd} {tool}"),
    };
    (Value::from(&*key).to_string().len() <= MAX_KEY_BYTES).then_some(key)
}

pub(crate) fn label(tool: &str, arguments: &str) -> String {
    match with_command(arguments) {
        Some(_) => "Always allow this command".to_owned(),
        None => format!("Always allow {tool}"),
    }
}

fn with_command(arguments: &str) -> Option<Value> {
    serde_json::from_str(arguments).ok().filter(|it: &Value| it.get("command").is_some())
}

/// Saves each such approval with the session. It allows nothing itself: the tool and the other hooks
/// still ask, and the server then answers for the user.
pub(crate) fn hook(cwd: Arc<Path>) -> Hook {
    Hook::new(move |call| {
        let cwd = cwd.clone();
        async move {
            let context = InvokeContext::try_current().filter(InvokeContext::is_approved_always);
            let values = context.as_ref().and_then(InvokeContext::session_values);
            if let Some((values, key)) = values.zip(key(&cwd, call.name(), call.arguments())) {
                values.set(&key, true)?;
            }
            Ok(Decision::allow())
        }
    })
}
