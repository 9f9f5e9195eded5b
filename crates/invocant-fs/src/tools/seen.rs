//! What the model has read of each file, which decides whether it may replace that file.

use std::ops::Range;
use std::path::Path;

use invocant_core::{InvokeContext, ToolError};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::workspace::{Fault, Workspace};

/// How many separate parts of one file are remembered. The first ones are kept.
const MAX_PARTS: usize = 16;
const WHOLE: (u32, u32) = (0, u32::MAX);

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Seen {
    /// A hash of the file's bytes. Its time would miss a quick change, and differ in a copy.
    version: String,
    /// In bytes of its text, sorted and apart. The part that reaches the end goes on for ever.
    parts: Vec<(u32, u32)>,
    /// The reply that asked for the last of those. It was written before the model saw them.
    read_in: Option<String>,
}

impl Seen {
    /// What the model knows of a file that it has written.
    pub(super) fn written(bytes: &[u8]) -> Self {
        Self { version: hash(bytes), parts: vec![WHOLE], read_in: None }
    }

    /// An edit leaves a file known only if it was known before.
    pub(super) fn edited(seen: Option<&Self>, old: &[u8], new: &[u8]) -> Option<Self> {
        let known = seen.filter(|seen| seen.version == hash(old) && seen.parts == [WHOLE])?;
        Some(Self { version: hash(new), ..known.clone() })
    }

    pub(super) fn read(bytes: &[u8], part: Range<u64>) -> Self {
        let [start, end] = [part.start, part.end].map(|at| at.try_into().unwrap_or(u32::MAX));
        Self { version: hash(bytes), parts: vec![(start, end)], read_in: this_reply() }
    }

    /// Fails unless the model knows all that replacing `bytes` would destroy.
    pub(super) fn check(seen: Option<&Self>, bytes: &[u8]) -> Result<(), Fault> {
        let why = match seen {
            None if bytes.is_empty() => return Ok(()),
            None => "it exists, and you have not read it. Read it first, so that nothing is lost.",
            Some(seen) if seen.version != hash(bytes) => {
                "it has changed since you read it. Read it again, and keep those changes."
            }
            Some(seen) if seen.parts != [WHOLE] => {
                "you have read only a part of it. Read the rest, or use edit_file."
            }
            Some(Self { read_in: reply @ Some(_), .. })
                if *reply == this_reply() && !bytes.is_empty() =>
            {
                "you wrote this before you had seen its text. Look at what you have just read, and \
                 write again so that nothing of it is lost."
            }
            Some(_) => return Ok(()),
        };
        Err(Fault::Refused(why.to_owned()))
    }

    /// `file` has no link in it, so that all names of one file share what is known of it.
    pub(super) fn recall(workspace: &Workspace, file: &Path) -> Option<Self> {
        let (context, key) = (InvokeContext::try_current()?, key(file));
        let value = match context.conversation_values() {
            Some(values) => values.get(&key),
            None => workspace.memory().get(context.session_id(), &key),
        };
        serde_json::from_value(value?).ok()
    }

    /// Adds this to what is known of the same version, or replaces what is known of another.
    pub(super) fn remember(mut self, workspace: &Workspace, file: &Path) -> Result<(), ToolError> {
        let Some(context) = InvokeContext::try_current() else { return Ok(()) };
        let earlier = Self::recall(workspace, file).filter(|it| it.version == self.version);
        // Reading again what it knew already takes nothing from the model.
        if let Some(known) = earlier.as_ref().filter(|it| it.parts == [WHOLE]) {
            self.read_in = self.read_in.and(known.read_in.clone());
        }
        self.parts.extend(earlier.into_iter().flat_map(|it| it.parts));
        self.parts.sort_unstable();
        self.parts.dedup_by(|next, kept| {
            let touches = next.0 <= kept.1;
            kept.1 = if touches { kept.1.max(next.1) } else { kept.1 };
            touches
        });
        self.parts.truncate(MAX_PARTS);
        let value: Value = serde_json::to_value(self)?;
        match context.conversation_values() {
            Some(values) => values.set(&key(file), value)?,
            None => workspace.memory().set(context.session_id(), &key(file), value),
        }
        Ok(())
    }
}

fn this_reply() -> Option<String> {
    InvokeContext::try_current()?.reply_key()
}

/// A path may be longer than a key can be.
fn key(file: &Path) -> String {
    format!("invocant-fs/{}", hash(file.as_os_str().as_encoded_bytes()))
}

pub(super) fn hash(bytes: &[u8]) -> String {
    Sha256::digest(bytes)[..16].iter().map(|byte| format!("{byte:02x}")).collect()
}
