//! Who may call, and what belongs to each of them.

use std::sync::Arc;

use invocant::InvokeContext;
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use crate::calls::Calls;

const MIN_TOKEN_BYTES: usize = 16;

pub struct Tenants(Vec<Arc<Tenant>>);

pub struct Tenant {
    pub name: String,
    /// Digests have one length, so comparing them tells nothing of a token's.
    token_digest: [u8; 32],
    /// Every call of the tenant uses this, so its metrics are the tenant's totals.
    pub context: InvokeContext,
    /// The only way to a call is through its tenant.
    pub calls: Calls,
}

impl Tenants {
    pub fn demo() -> Self {
        Self(vec![Tenant::new("alice", "demo-alice"), Tenant::new("bob", "demo-bob")])
    }

    /// Reads `NAME:TOKEN,NAME:TOKEN`. An error gives the entry's number, since its text is secret.
    pub fn parse(list: &str) -> Result<Self, String> {
        let mut tenants = Self(Vec::new());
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
            if tenants.find(token).is_some() || tenants.0.iter().any(|other| other.name == name) {
                return refuse("repeats a name or a token");
            }
            tenants.0.push(Tenant::new(name, token));
        }
        Ok(tenants)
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
    fn new(name: &str, token: &str) -> Arc<Self> {
        Arc::new(Self {
            name: name.to_owned(),
            token_digest: Sha256::digest(token).into(),
            context: InvokeContext::builder().build(),
            calls: Calls::default(),
        })
    }

    /// A name has no `/`, so no `session` can give the id of another tenant's.
    pub fn session_id(&self, session: &str) -> String {
        format!("{}/{session}", self.name)
    }
}
