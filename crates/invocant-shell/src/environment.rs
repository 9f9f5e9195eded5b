//! The variables that a command gets.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fmt;
use std::process::Command;

/// These say who the user is and where their tools are. A key can have any name, so a list of names
/// to leave out would miss some. A proxy's address is left out too, since it may hold a password.
const INHERITED: &str = "HOME LANG LANGUAGE LOGNAME PATH SHELL TMPDIR TZ USER \
    LC_ALL LC_COLLATE LC_CTYPE LC_MESSAGES LC_MONETARY LC_NUMERIC LC_TIME \
    XDG_CACHE_HOME XDG_CONFIG_HOME XDG_DATA_HOME XDG_STATE_HOME SSL_CERT_DIR SSL_CERT_FILE \
    CARGO_HOME RUSTUP_HOME RUSTUP_TOOLCHAIN GOPATH GOROOT JAVA_HOME NVM_DIR \
    CONDA_PREFIX PYENV_ROOT VIRTUAL_ENV DEVELOPER_DIR SDKROOT";

/// These keep programs from waiting for a person, and from writing colours for a terminal.
const UNATTENDED: [(&str, &str); 6] = [
    ("GIT_EDITOR", "false"),
    ("GIT_PAGER", "cat"),
    ("GIT_TERMINAL_PROMPT", "0"),
    ("NO_COLOR", "1"),
    ("PAGER", "cat"),
    ("TERM", "dumb"),
];

/// The user's own places for these cannot be written in a sandbox.
const IN_SANDBOX: [(&str, &str); 2] = [("TMPDIR", "/tmp"), ("XDG_CACHE_HOME", "/tmp/.cache")];

/// The variables that the application has set.
#[derive(Clone, Default)]
pub(crate) struct Environment(BTreeMap<OsString, OsString>);

impl Environment {
    pub(crate) fn set(&mut self, name: OsString, value: OsString) {
        self.0.insert(name, value);
    }

    pub(crate) fn apply(&self, command: &mut Command, is_sandboxed: bool) {
        let is_inherited = |name: &OsStr| INHERITED.split(' ').any(|it| name == it);
        command.env_clear().envs(std::env::vars_os().filter(|(name, _)| is_inherited(name)));
        command.envs(UNATTENDED);
        if is_sandboxed {
            command.envs(IN_SANDBOX);
        }
        command.envs(&self.0);
    }
}

/// A value may be a key, so only the names are shown.
impl fmt::Debug for Environment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.0.keys()).finish()
    }
}
