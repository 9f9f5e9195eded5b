//! Who may call, and what belongs to each of them.

use std::sync::Arc;
use std::time::Duration;

use invocant::ui::{self, Chats};
use invocant::{Budget, Invocation, Runtime};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

const MAX_RUNNING: usize = 8;
const CALL_TIMEOUT: Duration = Duration::from_secs(10 * 60);
const MIN_TOKEN_BYTES: usize = 16;

pub struct Tenants(Vec<Arc<Tenant>>);

pub struct Tenant {
    pub name: String,
    /// Digests have one length, so comparing them tells nothing of a token's.
    token_digest: [u8; 32],
    /// What all its calls may spend together, on all replicas.
    pub budget: Budget,
    /// Each tenant has its own, and so its own limit.
    pub chats: Chats,
}

/// A tenant's name and token.
type Login = (String, String);

pub fn demo() -> Vec<Login> {
    ["alice", "bob"].map(|name| (name.to_owned(), format!("demo-{name}"))).into()
}

/// Reads `NAME:TOKEN,NAME:TOKEN`. An error gives the entry's number, since its text is secret.
pub fn parse(list: &str) -> Result<Vec<Login>, String> {
    let mut logins = Vec::<Login>::new();
    for (index, entry) in list.split(',').enumerate() {
        let refuse = |why: &str| Err(format!("entry {} of TENANTS {why}", index + 1));
        let Some((name, token)) = entry.trim().split_once(':') else {
            return refuse("is not NAME:TOKEN");
        };
        let fits_name = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
        if name.is_empty() || !name.bytes().all(fits_name) {
            return refuse("needs a name of ASCII letters, digits, - and _");
        }
        if token.len() < MIN_TOKEN_BYTES || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
            return refuse("needs a token of at least 16 visible ASCII characters");
        }
        if logins.iter().any(|other| other.0 == name || other.1 == token) {
            return refuse("repeats a name or a token");
        }
        logins.push((name.to_owned(), token.to_owned()));
    }
    Ok(logins)
}

impl Tenants {
    pub fn new(logins: Vec<Login>, budget: Budget, runtime: &Runtime) -> Result<Self, ui::Error> {
        let tenant = |(name, token): Login| {
            let chats = Chats::new(runtime.clone())?;
            Ok(Arc::new(Tenant {
                name,
                token_digest: Sha256::digest(token).into(),
                budget,
                chats: chats.max_running(MAX_RUNNING).on_error(|error| eprintln!("{error:?}")),
            }))
        };
        logins.into_iter().map(tenant).collect::<Result<_, _>>().map(Self)
    }

    /// The tenant that a session belongs to, unless it has been taken off the list.
    pub fn owner(&self, session_id: &str) -> Option<&Arc<Tenant>> {
        let (name, _) = session_id.split_once('/')?;
        self.0.iter().find(|tenant| tenant.name == name)
    }

    /// Compares with every tenant's token, each in constant time.
    pub fn find(&self, token: &str) -> Option<Arc<Tenant>> {
        let digest = Sha256::digest(token);
        self.0.iter().fold(None, |found, tenant| {
            if tenant.token_digest.ct_eq(&digest).into() { Some(tenant.clone()) } else { found }
        })
    }
}

impl Tenant {
    /// Limits a call, and charges it to the tenant's account in the store.
    pub fn configure(&self, call: Invocation) -> Invocation {
        call.account(&self.name, self.budget).timeout(CALL_TIMEOUT)
    }

    /// A name has no `/`, so no `session` can give the id of another tenant's.
    pub fn session_id(&self, session: &str) -> String {
        format!("{}/{session}", self.name)
    }
}
