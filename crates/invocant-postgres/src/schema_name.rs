//! The schema that the tables are in.

use crate::error::{Result, invalid};

/// PostgreSQL would cut a longer name without an error.
const MAX_BYTES: usize = 63;

/// Makes its transaction's commit wait for the disk, on a server that is set not to. A stricter
/// setting stays. It has to be part of the statement, since a pooler keeps no setting between two.
const DURABLY: &str = "CASE current_setting('synchronous_commit')
    WHEN 'off' THEN set_config('synchronous_commit', 'on', true) END";

/// A schema's name, or none for the first schema of the search path.
///
/// Statements name the schema themselves, since a pooler keeps no search path between them.
pub(crate) struct SchemaName {
    name: Option<String>,
    /// The name in quotes and a dot, or nothing.
    qualifier: String,
}

impl SchemaName {
    pub(crate) fn new(name: Option<String>) -> Result<Self> {
        let qualifier = match &name {
            Some(name) if name.is_empty() || name.len() > MAX_BYTES || name.contains('\0') => {
                return Err(invalid(format!(
                    "the schema's name is {name:?}: give one of 1 to {MAX_BYTES} bytes, with no NUL"
                )));
            }
            Some(name) => format!("\"{}\".", name.replace('"', "\"\"")),
            None => String::new(),
        };
        Ok(Self { name, qualifier })
    }

    pub(crate) fn as_str(&self) -> Option<&str> {
        self.name.as_deref()
    }

    /// The name as an identifier in SQL.
    pub(crate) fn quoted(&self) -> Option<&str> {
        self.qualifier.strip_suffix('.')
    }

    /// Puts the name wherever `sql` has `SCHEMA.` before a table, and spells out [`DURABLY`], which
    /// each statement returns if it writes anything that must outlast a crash.
    pub(crate) fn qualify(&self, sql: &str) -> String {
        sql.replace("DURABLY", DURABLY).replace("SCHEMA.", &self.qualifier)
    }
}
