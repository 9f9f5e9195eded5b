//! A statement that each of the server's connections plans only once.
//!
//! A prepared statement would be lost behind a pooler, but a function keeps its plan on whichever
//! connection runs it. Its name has the hash of its text, so it is no part of the stored format:
//! each release makes its own, and does without if it may not.

use invocant_sql::key_hash;
use tokio_postgres::types::Type;

use crate::database::{Client, Database, Retry};
use crate::error::Result;
use crate::rows::get;

/// Whether the function `$1` can be used, if it is there, and whether this role may make it. One of
/// another owner's is not used, since it would run with this role's rights.
const LOOK: &str = "
    SELECT (
        SELECT bool_and(proowner = relowner AND has_function_privilege(pg_proc.oid, 'EXECUTE'))
        FROM pg_proc WHERE pronamespace = relnamespace AND proname = $1
    ), pg_get_userbyid(relowner) = current_user AND has_schema_privilege(relnamespace, 'CREATE')
    FROM pg_class WHERE reltype = pg_typeof(NULL::SCHEMA.invocant_sessions)";

/// Gives the SQL that does the same as `statement`, which takes and returns values of these types.
/// It must find each row by a key, since a plan that was made for an empty table is kept. No name in
/// `returns` may be a column's. This runs on the store's thread.
pub(crate) async fn plan_once(
    database: &Database,
    name: &str,
    statement: &str,
    takes: &[Type],
    returns: &str,
) -> Option<String> {
    let body = database.schema.qualify(statement).replace('\\', r"\\").replace('\'', "''");
    let types = Vec::from_iter(takes.iter().map(Type::name)).join(", ");
    let definition = format!(
        "({types}) RETURNS TABLE ({returns}) LANGUAGE plpgsql
        SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET jit = off
        AS E'BEGIN RETURN QUERY {body}; END'"
    );
    let name = format!("invocant_{name}_{:x}", key_hash(&definition));
    let qualified = database.schema.qualify(&format!("SCHEMA.{name}"));
    let mut found = look(database, &name).await.ok()?;
    if found == (None, true) {
        let create = &format!("CREATE FUNCTION {qualified}{definition}");
        // This fails if another process was first. So what counts is what is there afterwards.
        let run = |client: Client| async move { Ok(client.batch_execute(create).await) };
        drop(database.run(database.deadline(), Retry::Never, run).await);
        found = look(database, &name).await.ok()?;
    }
    let values = Vec::from_iter((1..=takes.len()).map(|number| format!("${number}"))).join(", ");
    (found.0 == Some(true)).then(|| format!("SELECT * FROM SCHEMA.{name}({values})"))
}

async fn look(database: &Database, name: &str) -> Result<(Option<bool>, bool)> {
    let values = [(&name as _, Type::TEXT)];
    let rows = database.query(database.deadline(), Retry::Never, LOOK, &values).await?;
    rows.first().map_or(Ok((None, false)), |row| Ok((get(row, 0)?, get(row, 1)?)))
}
