//! The keys by which a call finds an earlier command in its store. They are stored, so never change one.

pub(crate) fn of_message(id: &str) -> String {
    format!("message:{id}")
}

pub(crate) fn of_regenerate(key: &str) -> String {
    format!("regenerate:{key}")
}

pub(crate) fn of_answer(id: &str) -> String {
    format!("answer:{id}")
}
