//! Files through which a test and its workers tell each other what has happened.

use std::fs::{self, OpenOptions};
use std::io::Write;
use std::path::{Path, PathBuf};

use super::eventually;

#[derive(Clone, Debug)]
pub struct Notes(PathBuf);

impl Notes {
    pub fn new(folder: &Path) -> Self {
        Self(folder.to_owned())
    }

    /// Adds a line, in one write so that neither a kill nor another process splits it.
    pub fn add(&self, topic: &str, line: impl std::fmt::Display) {
        let mut file =
            OpenOptions::new().create(true).append(true).open(self.0.join(topic)).unwrap();
        file.write_all(format!("{line}\n").as_bytes()).unwrap();
    }

    pub fn read(&self, topic: &str) -> Vec<String> {
        let text = fs::read_to_string(self.0.join(topic)).unwrap_or_default();
        text.split_inclusive('\n')
            .filter_map(|line| line.strip_suffix('\n'))
            .map(str::to_owned)
            .collect()
    }

    pub async fn wait(&self, topic: &str, lines: usize) {
        eventually(topic, async || (self.read(topic).len() >= lines).then_some(())).await;
    }
}
