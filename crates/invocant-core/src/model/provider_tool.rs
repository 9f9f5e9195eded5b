/// A tool that the provider runs inside a request, such as web search.
///
/// Hooks and middleware do not see its uses, since those are over when the reply arrives. Each
/// shows as an [`EventKind::ProviderToolCall`](crate::EventKind::ProviderToolCall), and stays on
/// the [`Reply`](crate::Reply::provider_tool_calls).
///
/// ```
/// let search = invocant_core::model::ProviderTool::web_search().with_allowed_domains(["docs.rs"]);
/// assert_eq!(search.name(), "web_search");
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct ProviderTool {
    kind: ProviderToolKind,
    max_uses: Option<u32>,
    allowed_domains: Vec<String>,
    blocked_domains: Vec<String>,
}

/// The kinds of [`ProviderTool`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ProviderToolKind {
    /// Searches the web.
    WebSearch,
    /// Reads a web page.
    WebFetch,
    /// Runs code in the provider's sandbox.
    CodeExecution,
}

impl ProviderTool {
    /// Lets the model search the web.
    pub fn web_search() -> Self {
        Self::new(ProviderToolKind::WebSearch)
    }

    /// Lets the model read web pages.
    pub fn web_fetch() -> Self {
        Self::new(ProviderToolKind::WebFetch)
    }

    /// Lets the model run code in the provider's sandbox.
    pub fn code_execution() -> Self {
        Self::new(ProviderToolKind::CodeExecution)
    }

    fn new(kind: ProviderToolKind) -> Self {
        Self { kind, max_uses: None, allowed_domains: Vec::new(), blocked_domains: Vec::new() }
    }

    /// Limits the uses in one request.
    pub fn with_max_uses(self, uses: u32) -> Self {
        Self { max_uses: Some(uses), ..self }
    }

    /// Keeps a web tool to these domains.
    pub fn with_allowed_domains(self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { allowed_domains: names.into_iter().map(Into::into).collect(), ..self }
    }

    /// Keeps a web tool away from these domains.
    pub fn with_blocked_domains(self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { blocked_domains: names.into_iter().map(Into::into).collect(), ..self }
    }

    /// What it does.
    pub fn kind(&self) -> ProviderToolKind {
        self.kind
    }

    /// `web_search`, `web_fetch` or `code_execution`, whatever the provider calls it.
    pub fn name(&self) -> &str {
        match self.kind {
            ProviderToolKind::WebSearch => "web_search",
            ProviderToolKind::WebFetch => "web_fetch",
            ProviderToolKind::CodeExecution => "code_execution",
        }
    }

    /// The limit on its uses in one request.
    pub fn max_uses(&self) -> Option<u32> {
        self.max_uses
    }

    /// The only domains that it may reach, or none for any.
    pub fn allowed_domains(&self) -> &[String] {
        &self.allowed_domains
    }

    /// The domains that it may not reach.
    pub fn blocked_domains(&self) -> &[String] {
        &self.blocked_domains
    }
}
