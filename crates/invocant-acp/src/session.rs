//! What is kept of a session between its prompts.

use std::collections::HashSet;
use std::sync::Mutex;

use invocant_core::{CancellationToken, Conversation};

use crate::editor::lock;
use crate::mcp::Servers;
use crate::refused::Refused;
use crate::settings::AcpSession;

pub(crate) struct Session {
    pub(crate) about: AcpSession,
    /// A prompt holds this while it runs, and others wait their turn.
    pub(crate) state: asyncband::mutex::Mutex<State>,
    /// The tokens of the prompts that run or wait. One that has ended has fired.
    prompts: Mutex<Vec<CancellationToken>>,
}

pub(crate) struct State {
    /// As it was loaded, or as the last call left it. With no store, this is the only copy.
    pub(crate) conversation: Conversation,
    pub(crate) servers: Servers,
    /// What the user has allowed always since the session was opened.
    pub(crate) allowed: HashSet<String>,
    /// The last turn that ran here, if it was refused or its attachment was rejected. A store may
    /// have later ones.
    pub(crate) refused: Option<Refused>,
    pub(crate) cost: u64,
}

impl Session {
    pub(crate) fn new(about: AcpSession, conversation: Conversation, servers: Servers) -> Self {
        let state =
            State { conversation, servers, allowed: HashSet::new(), refused: None, cost: 0 };
        Self { about, state: asyncband::mutex::Mutex::new(state), prompts: Mutex::default() }
    }

    pub(crate) fn add_prompt(&self, token: &CancellationToken) {
        let mut prompts = lock(&self.prompts);
        prompts.retain(|prompt| !prompt.is_cancelled());
        prompts.push(token.clone());
    }

    /// Cancels the prompts that have come so far, and no later one.
    pub(crate) fn cancel(&self) {
        let prompts = std::mem::take(&mut *lock(&self.prompts));
        for prompt in prompts {
            prompt.cancel_with("the user has cancelled it");
        }
    }

    /// Waits for its prompts to end, and stops its MCP servers.
    pub(crate) async fn close(&self) {
        self.cancel();
        self.state.lock().await.servers.close().await;
    }
}
