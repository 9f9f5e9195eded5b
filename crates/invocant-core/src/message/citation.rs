//! Where a reply's claims come from.

use std::ops::Range;

use serde::{Deserialize, Serialize};

/// A web page or a document that a model drew on.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Source {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    url: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    title: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    document_index: Option<usize>,
}

impl Source {
    /// A source of which nothing is known yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets its address.
    #[must_use]
    pub fn with_url(self, url: impl Into<String>) -> Self {
        Self { url: Some(url.into()), ..self }
    }

    /// Sets the page's title or the document's name.
    #[must_use]
    pub fn with_title(self, title: impl Into<String>) -> Self {
        Self { title: Some(title.into()), ..self }
    }

    /// Sets which of the request's documents it is, counted from 0 over all messages.
    #[must_use]
    pub fn with_document_index(self, index: usize) -> Self {
        Self { document_index: Some(index), ..self }
    }

    /// Its address, as the provider gave it. Check the scheme before you make it a link.
    pub fn url(&self) -> Option<&str> {
        self.url.as_deref()
    }

    /// The page's title or the document's name.
    pub fn title(&self) -> Option<&str> {
        self.title.as_deref()
    }

    /// Which of the request's documents it is, counted from 0 over all messages.
    pub fn document_index(&self) -> Option<usize> {
        self.document_index
    }
}

/// Ties a part of a reply's text to its [`Source`].
///
/// ```
/// # use invocant_core::message::{Citation, Source};
/// # use invocant_core::Reply;
/// let source = Source::new().with_url("https://example.com/terms");
/// let reply = Reply::text("It takes five days.").with_citation(Citation::new(source).with_range(9..18));
/// let range = reply.citations()[0].range().unwrap();
/// assert_eq!(reply.content().text().get(range), Some("five days"));
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Citation {
    source: Source,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    range: Option<Range<usize>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    quote: Option<String>,
}

impl Citation {
    /// A citation for the reply as a whole.
    pub fn new(source: Source) -> Self {
        Self { source, range: None, quote: None }
    }

    /// Sets the bytes of the reply's text that the source supports.
    #[must_use]
    pub fn with_range(self, range: Range<usize>) -> Self {
        Self { range: Some(range), ..self }
    }

    /// Sets the source's own words.
    #[must_use]
    pub fn with_quote(self, quote: impl Into<String>) -> Self {
        Self { quote: Some(quote.into()), ..self }
    }

    /// What is cited.
    pub fn source(&self) -> &Source {
        &self.source
    }

    /// The bytes of the reply's text that the source supports. Read them with [`str::get`], since a
    /// middleware may have changed the text.
    pub fn range(&self) -> Option<Range<usize>> {
        self.range.clone()
    }

    /// The source's own words, where the provider gave them.
    pub fn quote(&self) -> Option<&str> {
        self.quote.as_deref()
    }
}

/// One use of a [`ProviderTool`](crate::model::ProviderTool), which the provider has run and the model
/// has read. The loop has nothing to do for it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ProviderToolCall {
    id: String,
    name: String,
    arguments: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    sources: Vec<Source>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    error: Option<String>,
}

impl ProviderToolCall {
    /// A use of the tool `name`, such as `web_search`, with its arguments as JSON text.
    pub fn new(id: &str, name: &str, arguments: &str) -> Self {
        let (id, name, arguments) = (id.into(), name.into(), arguments.into());
        Self { id, name, arguments, sources: Vec::new(), error: None }
    }

    /// Replaces the arguments.
    #[must_use]
    pub fn with_arguments(self, arguments: &str) -> Self {
        Self { arguments: arguments.into(), ..self }
    }

    /// Replaces what the tool found.
    #[must_use]
    pub fn with_sources(self, sources: impl IntoIterator<Item = Source>) -> Self {
        Self { sources: sources.into_iter().collect(), ..self }
    }

    /// Marks it as failed, with the provider's reason.
    #[must_use]
    pub fn with_error(self, error: impl Into<String>) -> Self {
        Self { error: Some(error.into()), ..self }
    }

    /// The provider's id for it, which may be empty.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// The tool's [name](crate::model::ProviderTool::name), or the provider's own for any other tool.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The arguments as JSON text, in the provider's own form.
    pub fn arguments(&self) -> &str {
        &self.arguments
    }

    /// What the tool found, whether the reply cites it or not.
    pub fn sources(&self) -> &[Source] {
        &self.sources
    }

    /// Why it failed, if it did.
    pub fn error(&self) -> Option<&str> {
        self.error.as_deref()
    }
}
