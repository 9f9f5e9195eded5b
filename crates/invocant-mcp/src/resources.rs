//! A server's resources: documents that are read by URI.

use std::fmt;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use invocant_core::tool::ToolAnnotations;
use invocant_core::{Content, Tool, ToolError};
use rmcp::model::{
    ContentBlock, ListResourceTemplatesRequest, ListResourcesRequest, ReadResourceRequest,
    ReadResourceRequestParams, ResourceContents as Sent, ServerResult,
};
use serde::Deserialize;
use serde_json::json;

use crate::content;
use crate::error::McpError;
use crate::remote::{Failure, Remote};
use crate::sessions::{Failed, Sessions};

const MAX_RESOURCES: usize = 100_000;
/// How many the model is shown at a time.
const PAGE_RESOURCES: usize = 100;

/// A document that a server offers, or a template for the URIs of many.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Resource {
    uri: String,
    name: String,
    description: Option<String>,
    media_type: Option<String>,
}

impl Resource {
    /// The URI to read it by. A template's has variables to fill in, as in `file:///{path}`.
    pub fn uri(&self) -> &str {
        &self.uri
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// What the server says that it holds.
    pub fn description(&self) -> Option<&str> {
        self.description.as_deref()
    }

    /// Its media type, such as `text/markdown`.
    pub fn media_type(&self) -> Option<&str> {
        self.media_type.as_deref()
    }
}

/// What a resource holds. It converts to the [`Content`] that a model would read of it.
#[derive(Clone, PartialEq, Eq)]
pub struct ResourceContents {
    uri: String,
    media_type: Option<String>,
    body: Body,
}

#[derive(Clone, PartialEq, Eq)]
enum Body {
    Text(String),
    Bytes(Vec<u8>),
}

impl ResourceContents {
    fn new(sent: Sent) -> Result<Self, Failure> {
        let (uri, media_type, body) = match sent {
            Sent::TextResourceContents { uri, mime_type, text, .. } => {
                (uri, mime_type, Body::Text(text))
            }
            Sent::BlobResourceContents { uri, mime_type, blob, .. } => {
                let not_base64 = |_| Failure::Lost(McpError::unusable("it is not valid base64"));
                (uri, mime_type, Body::Bytes(BASE64_STANDARD.decode(blob).map_err(not_base64)?))
            }
            _ => return Err(Failure::unexpected()),
        };
        Ok(Self { uri, media_type, body })
    }

    /// Its URI. Reading a directory can give the contents of several others.
    pub fn uri(&self) -> &str {
        &self.uri
    }

    /// Its media type.
    pub fn media_type(&self) -> Option<&str> {
        self.media_type.as_deref()
    }

    /// Its text, unless the server sent it as binary data.
    pub fn text(&self) -> Option<&str> {
        match &self.body {
            Body::Text(text) => Some(text),
            Body::Bytes(_) => None,
        }
    }

    /// Its binary data, or its text as UTF-8.
    pub fn bytes(&self) -> &[u8] {
        match &self.body {
            Body::Text(text) => text.as_bytes(),
            Body::Bytes(bytes) => bytes,
        }
    }
}

impl From<ResourceContents> for Content {
    fn from(ResourceContents { uri, media_type: mime_type, body }: ResourceContents) -> Self {
        let sent = match body {
            Body::Text(text) => Sent::TextResourceContents { uri, mime_type, text, meta: None },
            Body::Bytes(bytes) => {
                let blob = BASE64_STANDARD.encode(bytes);
                Sent::BlobResourceContents { uri, mime_type, blob, meta: None }
            }
        };
        content::convert(vec![ContentBlock::resource(sent)], None)
    }
}

impl fmt::Debug for ResourceContents {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut debug = f.debug_struct("ResourceContents");
        debug.field("uri", &self.uri).field("media_type", &self.media_type);
        debug.field("bytes", &self.bytes().len()).finish()
    }
}

pub(crate) async fn list(remote: &Remote) -> Result<Vec<Resource>, Failure> {
    let request = |page| ListResourcesRequest::with_param(page).into();
    let listed = remote.list(MAX_RESOURCES, request, |result| match result {
        ServerResult::ListResourcesResult(page) => Some((page.resources, page.next_cursor)),
        _ => None,
    });
    Ok(Vec::from_iter(listed.await?.into_iter().map(|it| Resource {
        uri: it.uri,
        name: it.name,
        description: it.description,
        media_type: it.mime_type,
    })))
}

pub(crate) async fn list_templates(remote: &Remote) -> Result<Vec<Resource>, Failure> {
    let request = |page| ListResourceTemplatesRequest::with_param(page).into();
    let listed = remote.list(MAX_RESOURCES, request, |result| match result {
        ServerResult::ListResourceTemplatesResult(page) => {
            Some((page.resource_templates, page.next_cursor))
        }
        _ => None,
    });
    Ok(Vec::from_iter(listed.await?.into_iter().map(|it| Resource {
        uri: it.uri_template,
        name: it.name,
        description: it.description,
        media_type: it.mime_type,
    })))
}

pub(crate) async fn read(remote: Remote, uri: String) -> Result<Vec<ResourceContents>, Failure> {
    fetch(&remote, &uri).await?.into_iter().map(ResourceContents::new).collect()
}

async fn fetch(remote: &Remote, uri: &str) -> Result<Vec<Sent>, Failure> {
    let finished = remote.finish(|answers, state| {
        let mut request = ReadResourceRequestParams::new(uri);
        (request.input_responses, request.request_state) = (answers, state);
        ReadResourceRequest::new(request).into()
    });
    match finished.await? {
        ServerResult::ReadResourceResult(result) => Ok(result.contents),
        _ => Err(Failure::unexpected()),
    }
}

#[derive(Deserialize)]
struct List {
    skip: Option<usize>,
}

#[derive(Deserialize)]
struct Read {
    uri: String,
}

pub(crate) fn tools(sessions: &Arc<Sessions>, prefix: &str) -> Vec<Tool> {
    let (for_list, for_read) = (sessions.clone(), sessions.clone());
    let tools = [
        Tool::with_schema(
            format!("{prefix}list_resources"),
            "List the documents that the server offers, and templates for the URIs of others.",
            json!({"properties": {"skip": {"type": "integer", "description": "How many to skip."}}}),
            move |List { skip }| list_for_model(for_list.clone(), skip.unwrap_or(0)),
        ),
        Tool::with_schema(
            format!("{prefix}read_resource"),
            "Read one of the server's documents by its URI.",
            json!({"properties": {"uri": {"type": "string"}}, "required": ["uri"]}),
            move |Read { uri }| read_for_model(for_read.clone(), uri),
        ),
    ];
    tools.map(|tool| tool.with_annotations(ToolAnnotations::new().with_read_only(true))).into()
}

async fn list_for_model(sessions: Arc<Sessions>, skip: usize) -> Result<String, ToolError> {
    let listed = sessions.run(|remote| async move {
        Ok([list_templates(&remote).await?, list(&remote).await?].concat())
    });
    let listed = listed.await.map_err(Failed::into_tool_error)?;
    let mut lines = Vec::from_iter(listed.iter().skip(skip).take(PAGE_RESOURCES).map(|it| {
        let about = it.description().map(|text| format!(": {text:.200}")).unwrap_or_default();
        format!("{} ({:.100}){about}", it.uri, it.name)
    }));
    if lines.is_empty() {
        lines.push("[no resources]".to_owned());
    } else if let next = skip + lines.len()
        && next < listed.len()
    {
        lines.push(format!("[there are {} in all: list again with skip={next}]", listed.len()));
    }
    Ok(lines.join("\n"))
}

async fn read_for_model(sessions: Arc<Sessions>, uri: String) -> Result<Content, ToolError> {
    let read = sessions.run(|remote| async move {
        let blocks = fetch(&remote, &uri).await?.into_iter().map(ContentBlock::resource);
        Ok(content::convert(blocks.collect(), None))
    });
    let content = read.await.map_err(Failed::into_tool_error)?;
    Ok(if content.is_blank() { "[the resource is empty]".into() } else { content })
}
