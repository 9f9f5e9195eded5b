//! The part of a statement that stores files.

use invocant_core::store::StoredFile;
use invocant_sql::EntryRow;
use tokio_postgres::types::Type;

use crate::database::Value;

/// The files of some entries of one session, as the values of [`keep_files`].
#[derive(Default)]
pub(crate) struct NewFiles {
    /// Each name, with its entry's place among those entries.
    names: (Vec<Vec<u8>>, Vec<i64>),
    /// Each file that is loaded, once.
    ids: Vec<Vec<u8>>,
    media_types: Vec<Vec<u8>>,
    bytes: Vec<Vec<u8>>,
}

impl NewFiles {
    pub(crate) fn of(rows: &[EntryRow]) -> Self {
        let mut files = Self::default();
        for (row, place) in rows.iter().zip(0..) {
            for file in row.files() {
                let is_new = !files.ids.iter().any(|id| id == file.id().as_bytes());
                files.add(file.id(), place, is_new.then(|| StoredFile::of(file)).flatten());
            }
        }
        files
    }

    pub(crate) fn add(&mut self, id: &str, place: i64, file: Option<StoredFile>) {
        self.names.0.push(id.into());
        self.names.1.push(place);
        if let Some(file) = file {
            self.ids.push(id.into());
            self.media_types.push(file.media_type().into());
            self.bytes.push(file.into_bytes());
        }
    }

    /// There are none if no file is named.
    pub(crate) fn into_values(self) -> Vec<Value> {
        if self.names.0.is_empty() {
            return Vec::new();
        }
        let array = |array: Vec<Vec<u8>>| -> Value { (Box::new(array), Type::BYTEA_ARRAY) };
        let places: Value = (Box::new(self.names.1), Type::INT8_ARRAY);
        vec![
            array(self.names.0),
            places,
            array(self.ids),
            array(self.media_types),
            array(self.bytes),
        ]
    }
}

/// The part of a statement that keeps [`NewFiles`], whose values come after the first `values`. The query
/// `keeper` gives the session's `number` and the `first_position`, or no row if nothing is to be kept.
///
/// The lock keeps a known file from being erased meanwhile, and passes over one that just was.
pub(crate) fn keep_files(values: usize) -> String {
    let [names, places, ids, media_types, bytes] =
        [1, 2, 3, 4, 5].map(|it| format!("${}", values + it));
    format!(
        ", known_files AS (
            SELECT id, number AS file FROM SCHEMA.invocant_files WHERE number = ANY (ARRAY(
                SELECT max(file) FROM SCHEMA.invocant_file_names
                WHERE session = (SELECT number FROM keeper) AND id = ANY ({names}) GROUP BY id))
            FOR KEY SHARE
        ), added_files AS (
            INSERT INTO SCHEMA.invocant_files (id, media_type, bytes)
            SELECT id, media_type, bytes
            FROM keeper, unnest({ids}, {media_types}, {bytes}) AS new (id, media_type, bytes)
            WHERE id NOT IN (SELECT id FROM known_files)
            RETURNING id, number AS file
        ), named_files AS (
            INSERT INTO SCHEMA.invocant_file_names (session, id, position, file)
            SELECT number, id, first_position + place, file
            FROM keeper, unnest({names}, {places}) AS new (id, place)
                JOIN (TABLE known_files UNION ALL TABLE added_files) AS kept USING (id)
            ON CONFLICT (session, id, position) DO UPDATE SET file = excluded.file
        ), taken_uploads AS (
            DELETE FROM SCHEMA.invocant_file_names
            WHERE session = (SELECT number FROM keeper WHERE first_position >= 0)
                AND id = ANY ({names}) AND position = -1)"
    )
}
