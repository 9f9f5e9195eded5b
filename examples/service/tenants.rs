//! Who may call, and what belongs to each of them.

use std::sync::Arc;

use invocant::ui::{self, Chats};
use invocant::{InvokeContext, Runtime};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

const MAX_RUNNING: usize = 8;
const MIN_TOKEN_BYTES: usize = 16;

pub struct Tenants(Vec<Arc<Tenant>>);

pub struct Tenant {
    pub name: String,
    /// Digests have one length, so comparing them tells nothing of a token's.
    token_digest: [u8; 32],
    /// Every call of the tenant uses this, so its metrics are the tenant's totals.
    pub context: InvokeContext,
    /// Each tenant has its own, and so its own limit.
    pub chats: Chats,
}

/// A tenant's name and token.
type Account = (String, String);

pub fn demo() -> Vec<Account> {
    ["alice", "bob"].map(|name| (name.to_owned(), format!("demo-{name}"))).into()
}

/// Reads `NAME:TOKEN,NAME:TOKEN`. An error gives the entry's number, since its text is secret.
pub fn parse(list: &str) -> Result<Vec<Account>, String> {
    let mut accounts = Vec::<Account>::new();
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
        if accounts.iter().any(|other| other.0 == name || other.1 == token) {
            return refuse("repeats a name or a token");
        }
        accounts.push((name.to_owned(), token.to_owned()));
    }
    Ok(accounts)
}

impl Tenants {
    pub fn new(accounts: Vec<Account>, runtime: &Runtime) -> Result<Self, ui::Error> {
        let tenant = |(name, token): Account| {
            let chats = Chats::new(runtime.clone())?;
            Ok(Arc::new(Tenant {
                name,
                token_digest: Sha256::digest(token).into(),
                context: InvokeContext::builder().build(),
                chats: chats.max_running(MAX_RUNNING).on_error(|error| eprintln!("{error:?}")),
            }))
        };
        accounts.into_iter().map(tenant).collect::<Result<_, _>>().map(Self)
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
    /// A name has no `/`, so no `session` can give the id of another tenant's.
    pub fn session_id(&self, session: &str) -> String {
        format!("{}/{session}", self.name)
    }
}
