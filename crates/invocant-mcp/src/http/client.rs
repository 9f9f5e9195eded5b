//! The three HTTP requests that rmcp's transport makes.
//!
//! rmcp has a client of its own, but it hides the status and the bytes of an answer. They are
//! needed to renew a token, to see that a session has ended, and to read a faulty answer.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use reqwest::header::{ACCEPT, CONTENT_TYPE, HeaderName, HeaderValue, WWW_AUTHENTICATE};
use reqwest::{Method, RequestBuilder, Response};
use rmcp::model::{
    ClientJsonRpcMessage, ClientNotification, ClientRequest, JsonRpcMessage, RequestId,
    ServerJsonRpcMessage,
};
use rmcp::transport::streamable_http_client::{
    StreamableHttpClient, StreamableHttpError, StreamableHttpPostResponse as Answer,
};

use super::events::{self, Events};
use crate::auth::{Bearer, Refusal};
use crate::error::{McpError, McpErrorKind};
use crate::link::Link;
use crate::net;
use crate::wire::{self, MAX_MESSAGE_BYTES};

const SESSION_ID: &str = "mcp-session-id";
const MAX_ERROR_BYTES: usize = 1 << 20;

type Headers = HashMap<HeaderName, HeaderValue>;
type Error = StreamableHttpError<McpError>;

impl From<McpError> for Error {
    fn from(error: McpError) -> Self {
        Self::Client(error)
    }
}

#[derive(Clone)]
pub(crate) struct Client {
    pub(super) pool: reqwest::Client,
    pub(super) link: Arc<Link>,
    pub(super) bearer: Option<Arc<Bearer>>,
}

impl StreamableHttpClient for Client {
    type Error = McpError;

    async fn post_message(
        &self,
        uri: Arc<str>,
        message: ClientJsonRpcMessage,
        session: Option<Arc<str>>,
        _: Option<String>,
        headers: Headers,
    ) -> Result<Answer, Error> {
        let (id, asked) = match &message {
            JsonRpcMessage::Request(it) => (Some(it.id.clone()), Some(&it.request)),
            _ => (None, None),
        };
        let request = self.request(Method::POST, &uri, session.as_deref(), headers);
        let response = self.send(request.json(&message), self.is_awaited(asked)).await?;
        if !response.status().is_success() {
            let answer = self.refusal(response, session.is_some(), id).await?;
            return Ok(Answer::Json(answer, None));
        }
        // A session that replaces one which ended may have other tools.
        if let JsonRpcMessage::Notification(sent) = &message
            && matches!(sent.notification, ClientNotification::InitializedNotification(_))
        {
            self.link.note_change();
        }
        let Some(id) = id.filter(|_| !matches!(response.status().as_u16(), 202 | 204)) else {
            return Ok(Answer::Accepted);
        };
        let session = header(&response, SESSION_ID);
        if let Some(ClientRequest::InitializeRequest(_) | ClientRequest::DiscoverRequest(_)) = asked
        {
            self.link.is_http.store(true, Relaxed);
            self.link.is_sessionless.store(session.is_none(), Relaxed);
        }
        match media_type(&response).as_str() {
            "text/event-stream" => {
                Ok(Answer::Sse(events::read(response, Some(id), self.link.clone()), session))
            }
            "application/json" => {
                let answer = match net::body(response, MAX_MESSAGE_BYTES).await? {
                    Some(body) => self.answer(&body, id),
                    None => Some(wire::too_large(id)),
                };
                let answer = answer.ok_or_else(|| McpError::unusable("it is not JSON-RPC"))?;
                Ok(Answer::Json(answer, session))
            }
            other => Err(McpError::unusable(format!("its content type is {other:?}")).into()),
        }
    }

    async fn get_stream(
        &self,
        uri: Arc<str>,
        session: Option<Arc<str>>,
        last_event_id: Option<String>,
        _: Option<String>,
        headers: Headers,
    ) -> Result<Events, Error> {
        let mut request = self.request(Method::GET, &uri, session.as_deref(), headers);
        match last_event_id {
            Some(id) => request = request.header("last-event-id", id),
            // The long-lived stream only announces changes to the list of tools, which a tenant's
            // session ignores. Not opening it means that an idle tenant holds no socket.
            None if self.link.tenant.is_some() => return Err(Error::ServerDoesNotSupportSse),
            None => {}
        }
        let response = self.send(request, false).await?;
        match response.status().as_u16() {
            200..=299 if media_type(&response) == "text/event-stream" => {
                Ok(events::read(response, None, self.link.clone()))
            }
            200..=299 | 405 => Err(Error::ServerDoesNotSupportSse),
            status => {
                self.refusal(response, session.is_some(), None).await?;
                Err(of_status(status).into())
            }
        }
    }

    async fn delete_session(
        &self,
        uri: Arc<str>,
        session: Arc<str>,
        _: Option<String>,
        headers: Headers,
    ) -> Result<(), Error> {
        // Whatever the status, there is nothing more to be done for the session.
        self.send(self.request(Method::DELETE, &uri, Some(&session), headers), false).await?;
        Ok(())
    }
}

impl Client {
    fn is_awaited(&self, request: Option<&ClientRequest>) -> bool {
        match request {
            None | Some(ClientRequest::SubscriptionsListenRequest(_)) => false,
            Some(ClientRequest::ListToolsRequest(_) | ClientRequest::DiscoverRequest(_)) => {
                !self.link.lists_unattended.load(Relaxed)
            }
            Some(_) => true,
        }
    }

    fn request(
        &self,
        method: Method,
        uri: &str,
        session: Option<&str>,
        headers: Headers,
    ) -> RequestBuilder {
        let request = self.pool.request(method, uri).headers(headers.into_iter().collect());
        let request = request.header(ACCEPT, "text/event-stream, application/json");
        session.into_iter().fold(request, |request, id| request.header(SESSION_ID, id))
    }

    /// Sends the request, and again with a new token for as long as a refusal brings one. A server
    /// that refuses a request has not acted on it.
    async fn send(&self, request: RequestBuilder, is_awaited: bool) -> Result<Response, McpError> {
        let Some(bearer) = &self.bearer else {
            return request.send().await.map_err(McpError::unreachable);
        };
        let mut earlier = 0;
        loop {
            let token = bearer.token();
            let attempt = request.try_clone().ok_or_else(|| {
                McpError::unusable("its session id or event id cannot be sent in a header")
            })?;
            let attempt = token.value.iter().fold(attempt, RequestBuilder::bearer_auth);
            let response = attempt.send().await.map_err(McpError::unreachable)?;
            let status @ (401 | 403) = response.status().as_u16() else { return Ok(response) };
            let challenge = header(&response, WWW_AUTHENTICATE.as_str());
            let refusal = Refusal { status, challenge, earlier, is_awaited };
            if !bearer.renew(&token, Some(refusal)).await? {
                return Ok(response);
            }
            earlier += 1;
        }
    }

    /// Reads a response whose status is a failure. It is `Ok` if it holds a JSON-RPC error for `id`.
    async fn refusal(
        &self,
        response: Response,
        had_session: bool,
        id: Option<RequestId>,
    ) -> Result<ServerJsonRpcMessage, Error> {
        let status = response.status().as_u16();
        match status {
            404 if had_session => return Err(Error::SessionExpired),
            300..=399 | 401 | 403 | 429 => return Err(of_status(status).into()),
            _ => {}
        }
        let body = net::body(response, MAX_ERROR_BYTES).await.ok().flatten().unwrap_or_default();
        if status == 400 && had_session && says_session_is_unknown(&body) {
            return Err(Error::SessionExpired);
        }
        match id.and_then(|id| self.answer(&body, id)) {
            Some(error @ JsonRpcMessage::Error(_)) => Ok(error),
            _ => Err(of_status(status).into()),
        }
    }

    /// The body of a response answers its request, whichever id the server wrote in it, or none.
    fn answer(&self, body: &[u8], id: RequestId) -> Option<ServerJsonRpcMessage> {
        match wire::read(body, &self.link)? {
            JsonRpcMessage::Response(it) => Some(JsonRpcMessage::response(it.result, id)),
            JsonRpcMessage::Error(it) => Some(JsonRpcMessage::error(it.error, Some(id))),
            _ => None,
        }
    }
}

/// The protocol asks for a 404, but servers built on the official SDKs' examples send a 400.
fn says_session_is_unknown(body: &[u8]) -> bool {
    let body = String::from_utf8_lossy(body).to_lowercase();
    let phrases = ["session id", "session-id", "invalid session", "session not", "not initialized"];
    phrases.iter().any(|phrase| body.contains(phrase))
}

fn header(response: &Response, name: &str) -> Option<String> {
    Some(response.headers().get(name)?.to_str().ok()?.to_owned())
}

fn media_type(response: &Response) -> String {
    let value = header(response, CONTENT_TYPE.as_str()).unwrap_or_default();
    value.split(';').next().unwrap_or_default().trim().to_ascii_lowercase()
}

fn of_status(status: u16) -> McpError {
    let (kind, advice) = match status {
        401 | 403 => (McpErrorKind::Unauthorized, ": check its key or token"),
        300..=399 => (McpErrorKind::Protocol, ": use the URL that it redirects to"),
        404 | 405 => (McpErrorKind::Protocol, ": check that the URL is its streamable HTTP one"),
        _ => (McpErrorKind::Protocol, ""),
    };
    McpError::new(kind, format!("it answered HTTP {status}{advice}"))
}
