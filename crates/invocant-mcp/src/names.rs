//! From a server's tool names to those that providers accept.

use std::collections::BTreeMap;

const MAX_LEN: usize = 64;

pub(crate) fn fits(character: char) -> bool {
    character.is_ascii_alphanumeric() || matches!(character, '_' | '-')
}

/// The local name for each of `names`, which are distinct. It does not depend on their order, so a
/// hook or a stored conversation means the same tool after the next start.
pub(crate) fn assign(prefix: &str, names: &[&str]) -> Vec<String> {
    let fit = |name: &&str| prefix.to_owned() + &name.replace(|character| !fits(character), "_");
    let fitted = Vec::from_iter(names.iter().map(fit));
    let mut uses = BTreeMap::<&str, usize>::new();
    for name in &fitted {
        *uses.entry(name).or_default() += 1;
    }
    let local = names.iter().zip(&fitted).map(|(name, fitted)| {
        let is_its_own = name.chars().all(fits) || uses[fitted.as_str()] == 1;
        if is_its_own && (1..=MAX_LEN).contains(&fitted.len()) {
            fitted.clone()
        } else {
            format!("{fitted:.55}_{:08x}", fnv(name))
        }
    });
    local.collect()
}

/// The prefix of a named server's tools, in at most 32 characters.
pub(crate) fn prefix_of(server: &str) -> String {
    match server.len() {
        ..32 if server.is_ascii() => server.replace(|character| !fits(character), "_") + "_",
        _ => hashed_prefix_of(server),
    }
}

/// For each of `servers`, a prefix to use if its own would be another's too. A name that needs no
/// change keeps its own.
pub(crate) fn prefixes_apart(servers: &[&str]) -> Vec<Option<String>> {
    let mut uses = BTreeMap::<String, usize>::new();
    for server in servers {
        *uses.entry(prefix_of(server)).or_default() += 1;
    }
    let gives_way = |server: &str| !server.chars().all(fits) && uses[&prefix_of(server)] > 1;
    servers.iter().map(|server| gives_way(server).then(|| hashed_prefix_of(server))).collect()
}

fn hashed_prefix_of(server: &str) -> String {
    format!("{:.22}_{:08x}_", server.replace(|character| !fits(character), "_"), fnv(server))
}

/// FNV-1a. The standard library's hash may change between releases.
fn fnv(name: &str) -> u32 {
    name.bytes().fold(0x811c_9dc5, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193))
}
