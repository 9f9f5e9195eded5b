/// Whether a model must call a tool.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum ToolChoice {
    /// The model decides.
    #[default]
    Auto,
    /// It must not.
    None,
    /// It must call at least one.
    Required,
    /// It must call this one. Made by [`ToolChoice::named`].
    #[non_exhaustive]
    Named {
        /// The tool's name.
        name: String,
    },
}

impl ToolChoice {
    /// The model must call the tool of this name.
    pub fn named(name: impl Into<String>) -> Self {
        Self::Named { name: name.into() }
    }
}
