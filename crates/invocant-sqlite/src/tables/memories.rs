//! Memories, and their full-text index.

use std::ops::Range;

use invocant_core::store::{Memory, MemoryScope, Recall, Remember};
use rusqlite::{Connection, OptionalExtension, Params, params};

use super::values::limit;
use crate::error::Result;

/// Gives each scope words of its own in the index. BM25 weighs a word by how many rows have it, so
/// with shared words one tenant could learn from the order of results what another has stored.
///
/// A term has only letters and digits, so the result is never an operator of FTS5.
fn scoped(scope: i64, terms: &[String]) -> Vec<String> {
    terms.iter().map(|term| format!("{scope}x{term}")).collect()
}

fn number(connection: &Connection, scope: &MemoryScope) -> Result<Option<i64>> {
    let mut number = connection.prepare_cached("SELECT number FROM scopes WHERE name = ?")?;
    Ok(number.query_row([scope.as_str()], |row| row.get(0)).optional()?)
}

pub(crate) fn insert(connection: &Connection, remember: Remember<'_>) -> Result<Memory> {
    let insert = |sql, values| connection.prepare_cached(sql)?.insert(values);
    let (name, text) = (remember.scope().as_str(), remember.text());
    let scope = match number(connection, remember.scope())? {
        Some(scope) => scope,
        None => {
            connection.prepare_cached("INSERT INTO scopes (name) VALUES (?)")?.insert([name])?
        }
    };
    let terms = scoped(scope, &remember.terms()).join(" ");
    let id = insert("INSERT INTO memories (scope, text) VALUES (?, ?)", (scope, text))?;
    insert("INSERT INTO search (rowid, terms) VALUES (?, ?)", (id, &terms))?;
    Ok(Memory::new(id.cast_unsigned(), text))
}

pub(crate) fn recall(connection: &Connection, recall: Recall<'_>) -> Result<Vec<Memory>> {
    let (terms, limit) = (recall.terms(), limit(recall.limit()));
    match number(connection, recall.scope())? {
        Some(scope) if recall.query().trim().is_empty() => select(
            connection,
            "SELECT id, text FROM memories WHERE scope = ? ORDER BY id DESC LIMIT ?",
            [scope, limit],
        ),
        Some(scope) if !terms.is_empty() => select(
            connection,
            "SELECT id, text FROM search CROSS JOIN memories ON id = search.rowid
             WHERE search MATCH ? AND scope = ? ORDER BY bm25(search), id DESC LIMIT ?",
            params![scoped(scope, &terms).join(" OR "), scope, limit],
        ),
        _ => Ok(Vec::new()),
    }
}

pub(crate) fn scopes(connection: &Connection, first: &str, rows: usize) -> Result<Vec<String>> {
    let mut list = connection
        .prepare_cached("SELECT name FROM scopes WHERE name >= ? ORDER BY name LIMIT ?")?;
    let names = list.query_map(params![first, limit(rows)], |row| row.get(0))?;
    Ok(names.collect::<rusqlite::Result<_>>()?)
}

fn select(connection: &Connection, sql: &str, values: impl Params) -> Result<Vec<Memory>> {
    let mut select = connection.prepare_cached(sql)?;
    let memories = select.query_map(values, |row| {
        Ok(Memory::new(row.get::<_, i64>(0)?.cast_unsigned(), row.get::<_, String>(1)?))
    })?;
    Ok(memories.collect::<rusqlite::Result<_>>()?)
}

pub(crate) fn forget(connection: &Connection, scope: &MemoryScope, id: Option<u64>) -> Result<u64> {
    number(connection, scope)?.map_or(Ok(0), |scope| forget_in(connection, scope, id))
}

/// Forgets every scope whose name is in `names`.
pub(crate) fn forget_scopes(connection: &Connection, names: &Range<Vec<u8>>) -> Result {
    let mut scopes = connection.prepare_cached(
        "SELECT number FROM scopes WHERE name >= CAST(? AS TEXT) AND name < CAST(? AS TEXT)",
    )?;
    let scopes = scopes.query_map([&names.start, &names.end], |row| row.get(0))?;
    for scope in scopes.collect::<rusqlite::Result<Vec<_>>>()? {
        forget_in(connection, scope, None)?;
    }
    Ok(())
}

fn forget_in(connection: &Connection, scope: i64, id: Option<u64>) -> Result<u64> {
    let id = id.map(u64::cast_signed);
    let range = [scope, id.unwrap_or(0), id.unwrap_or(i64::MAX)];
    connection.execute(
        "DELETE FROM search
         WHERE rowid IN (SELECT id FROM memories WHERE scope = ? AND id BETWEEN ? AND ?)",
        range,
    )?;
    let forgotten =
        connection.execute("DELETE FROM memories WHERE scope = ? AND id BETWEEN ? AND ?", range)?;
    connection.execute(
        "DELETE FROM scopes
         WHERE number = ?1 AND NOT EXISTS (SELECT 1 FROM memories WHERE scope = ?1)",
        [scope],
    )?;
    Ok(forgotten as u64)
}
