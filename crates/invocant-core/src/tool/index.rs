use std::sync::OnceLock;

use super::Tool;

/// Finds a tool by name in one list that never changes. It is sorted at its first use.
#[derive(Clone, Default)]
pub(crate) struct NameIndex(OnceLock<Vec<usize>>);

impl NameIndex {
    pub(crate) fn find<'a>(&self, tools: &'a [Tool], name: &str) -> Option<&'a Tool> {
        let sorted = self.0.get_or_init(|| {
            let mut positions = Vec::from_iter(0..tools.len());
            positions.sort_by_key(|&position| tools[position].name());
            positions
        });
        let first = sorted.partition_point(|&position| tools[position].name() < name);
        tools.get(*sorted.get(first)?).filter(|tool| tool.name() == name)
    }
}
