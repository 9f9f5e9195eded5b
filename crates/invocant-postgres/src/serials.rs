//! Finding a message by its id, which is its entry's serial.

use crate::database::{Value, integer};

/// An entry's serial, in any format.
pub(crate) const SERIAL: &str = "coalesce(serial, (old_rewinds << 32) | position)";

/// A query, beside a session's row, for the message with the id `$2`, hidden or not. Serials grow
/// along a session, so halving finds it with no index of its own. A position that is a child's stands
/// for the next that is not.
pub(crate) fn message_by_id() -> String {
    format!(
        "SELECT position, format, entry, is_hidden FROM SCHEMA.invocant_entries
        WHERE session = number AND is_message AND {SERIAL} = $2 AND position = (
            WITH RECURSIVE span (low, high) AS (
                SELECT 0::bigint, visible_messages + other_entries - 1
                UNION ALL
                SELECT CASE WHEN is_low THEN (low + high) / 2 + 1 ELSE low END,
                    CASE WHEN is_low THEN high ELSE (low + high) / 2 END
                FROM span LEFT JOIN LATERAL (
                    SELECT {SERIAL} < $2 AS is_low FROM SCHEMA.invocant_entries
                    WHERE session = number AND position >= (low + high) / 2 ORDER BY position LIMIT 1
                ) AS probe ON true
                WHERE low < high)
            SELECT position FROM SCHEMA.invocant_entries
            WHERE session = number AND position >= (SELECT max(low) FROM span)
            ORDER BY position LIMIT 1)
        LIMIT 1"
    )
}

/// A message's id as a value. One that is too large for a serial becomes negative, and names nothing.
pub(crate) fn serial(id: Option<u64>) -> Value {
    integer(id.map(u64::cast_signed))
}
