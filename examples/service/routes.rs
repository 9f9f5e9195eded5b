//! The page, who is calling, and the service's own routes for calls.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{DefaultBodyLimit, FromRequestParts, Path, State};
use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{Html, IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, RequestPartsExt, Router};
use futures::{StreamExt, stream};
use invocant::store::HistoryStore;
use invocant::{Invocation, QueueErrorKind, Runtime};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::calls::{Call, MAX_RUNNING, MAX_STEERED_BYTES, Refusal};
use crate::tenants::{Tenant, Tenants};

const MAX_BODY_BYTES: usize = 256 << 10;
const MAX_SESSION_BYTES: usize = 200;
pub const CALL_TIMEOUT: Duration = Duration::from_secs(10 * 60);
const POLICY: &str = "default-src 'none'; script-src 'self'; connect-src 'self'; \
                      style-src 'unsafe-inline'; img-src data:; frame-ancestors 'none'";

/// An error is a line of text, as axum's own are.
type Problem = (StatusCode, String);

pub struct App {
    pub runtime: Runtime,
    pub store: Arc<dyn HistoryStore>,
    pub tenants: Tenants,
}

pub fn router(app: App, chats: Router<Arc<App>>) -> Router {
    let page = ([(header::CONTENT_SECURITY_POLICY, POLICY)], Html(include_str!("page.html")));
    let script = |text: &'static str| ([(header::CONTENT_TYPE, "text/javascript")], text);
    Router::new()
        .route("/", get(page))
        .route("/page.js", get(script(include_str!("page.js"))))
        .route("/thread.js", get(script(include_str!("thread.js"))))
        .route("/tenant", get(tenant))
        .route("/calls", post(start))
        .route("/calls/{id}", get(status))
        .route("/calls/{id}/events", get(events))
        .route("/calls/{id}/steer", post(steer))
        .route("/calls/{id}/cancel", post(cancel))
        .merge(chats)
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .with_state(Arc::new(app))
}

async fn tenant(Caller(tenant): Caller) -> Json<Value> {
    Json(json!({ "name": tenant.name, "metrics": tenant.context.metrics() }))
}

#[derive(Deserialize)]
struct Start {
    session: String,
    message: String,
}

async fn start(
    State(app): State<Arc<App>>,
    Caller(tenant): Caller,
    Json(Start { session, message }): Json<Start>,
) -> Result<impl IntoResponse, Problem> {
    if session.is_empty() || session.len() > MAX_SESSION_BYTES {
        let why = format!("the session must be 1 to {MAX_SESSION_BYTES} bytes");
        return Err((StatusCode::BAD_REQUEST, why));
    }
    if message.trim().is_empty() {
        return Err((StatusCode::BAD_REQUEST, "the message is blank".into()));
    }
    let invocation = Invocation::new("assistant", message)
        .context(tenant.context.clone())
        .session_id(tenant.session_id(&session))
        .timeout(CALL_TIMEOUT);
    match tenant.calls.start(&app.runtime, invocation) {
        Ok(call) => Ok((StatusCode::CREATED, Json(call.status()))),
        Err(Refusal::TooMany) => {
            let why = format!("you have {MAX_RUNNING} running calls: wait for one, or cancel it");
            Err((StatusCode::TOO_MANY_REQUESTS, why))
        }
        Err(Refusal::ShuttingDown) => {
            let why = "this replica is shutting down: try again";
            Err((StatusCode::SERVICE_UNAVAILABLE, why.into()))
        }
    }
}

async fn status(OwnCall(call): OwnCall) -> Json<Value> {
    Json(call.status())
}

async fn events(OwnCall(call): OwnCall) -> Result<impl IntoResponse, Problem> {
    let taken = || (StatusCode::CONFLICT, "the call's events already have a reader".into());
    let mut events = call.take_events().ok_or_else(taken)?;
    // When the client leaves, axum drops this stream and the receiver in it.
    let events = stream::poll_fn(move |cx| events.poll_recv(cx));
    let events = events.map(|event| Event::default().json_data(event));
    Ok(Sse::new(events).keep_alive(KeepAlive::default()))
}

#[derive(Deserialize)]
pub struct Steer {
    pub message: String,
}

async fn steer(
    OwnCall(call): OwnCall,
    Json(Steer { message }): Json<Steer>,
) -> Result<impl IntoResponse, Problem> {
    if !call.has_room_for(&message) {
        let why = format!("a call can be steered with {MAX_STEERED_BYTES} bytes in all");
        return Err((StatusCode::TOO_MANY_REQUESTS, why));
    }
    call.control.steer(message).map_err(|error| {
        let status = match error.kind() {
            QueueErrorKind::Closed => StatusCode::CONFLICT,
            QueueErrorKind::Full => StatusCode::TOO_MANY_REQUESTS,
            _ => StatusCode::BAD_REQUEST,
        };
        (status, error.to_string())
    })?;
    Ok((StatusCode::ACCEPTED, Json(call.status())))
}

async fn cancel(OwnCall(call): OwnCall) -> Json<Value> {
    call.control.cancel();
    Json(call.status())
}

/// The tenant whose bearer token the request has.
pub struct Caller(pub Arc<Tenant>);

impl FromRequestParts<Arc<App>> for Caller {
    type Rejection = Response;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<App>) -> Result<Self, Response> {
        let tenant = (parts.headers.get(header::AUTHORIZATION))
            .and_then(|value| value.to_str().ok()?.split_once(' '))
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
            .and_then(|(_, token)| app.tenants.find(token.trim()));
        tenant.map(Self).ok_or_else(|| {
            let why = "send a tenant's token as Authorization: Bearer TOKEN";
            (StatusCode::UNAUTHORIZED, [(header::WWW_AUTHENTICATE, "Bearer")], why).into_response()
        })
    }
}

/// The call in the path, if it is the caller's. Another tenant's looks like one that does not exist.
struct OwnCall(Arc<Call>);

impl FromRequestParts<Arc<App>> for OwnCall {
    type Rejection = Response;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<App>) -> Result<Self, Response> {
        let Caller(tenant) = Caller::from_request_parts(parts, app).await?;
        let id = parts.extract().await.ok();
        id.and_then(|Path(id)| tenant.calls.find(id)).map(Self).ok_or_else(|| {
            (StatusCode::NOT_FOUND, "you have no such call on this replica").into_response()
        })
    }
}
