//! From a file's bytes to text and back, by one rule for every tool.
//!
//! A byte order mark decides for UTF-16. Any other file is UTF-8, in which each byte that does not
//! fit stands for its character in Windows-1252. That reads Latin-1, and loses no byte of any file.

mod whole;

mod stream;

pub(crate) use stream::Decoded;
pub(crate) use whole::{MAX_COMPARED_BYTES, Text, compare, lines};
