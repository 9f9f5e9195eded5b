//! The routes for chat front ends: the AI SDK's `useChat`, AG-UI, and this service's own page.

use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::extract::{DefaultBodyLimit, Path, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Extension, Json, Router};
use invocant::store::{
    FindSessions, HistoryStore, ReadMessages, Session, SessionStatus, StoreError,
};
use invocant::ui::{self, ChatRequest, Protocol};
use serde_json::{Value, json};

use crate::routes::{App, Caller};
use crate::tenants::Tenant;

/// A client posts its whole history each time, with the files in it.
const MAX_POSTED_BYTES: usize = 16 << 20;
const CALL_TIMEOUT: Duration = Duration::from_secs(10 * 60);
const MAX_LISTED: usize = 50;
const TITLE_CHARACTERS: usize = 80;

pub fn router() -> Router<Arc<App>> {
    let protocol = |protocol: Protocol| {
        Router::new()
            .route("/", post(send).layer(DefaultBodyLimit::max(MAX_POSTED_BYTES)))
            .route("/{chat}/stream", get(resume))
            .route("/{chat}/messages", get(history))
            .layer(Extension(protocol))
    };
    Router::new()
        .nest("/ai-sdk", protocol(Protocol::AiSdk))
        .nest("/ag-ui", protocol(Protocol::AgUi))
        .route("/chats", get(list))
        .route("/chats/{chat}/steer", post(steer))
        .route("/chats/{chat}/cancel", post(cancel))
}

async fn send(
    Extension(protocol): Extension<Protocol>,
    Caller(tenant): Caller,
    body: Bytes,
) -> Response {
    let response = async {
        let request = ChatRequest::parse(protocol, &body)?.answered_by(&tenant.name, |_| true);
        let session = tenant.session_id(request.chat_id());
        let configure = |invocation: invocant::Invocation| {
            invocation.context(tenant.context.clone()).timeout(CALL_TIMEOUT)
        };
        tenant.chats.send(request, &session, "chat", configure).await
    };
    respond(response.await)
}

async fn resume(
    Extension(protocol): Extension<Protocol>,
    Caller(tenant): Caller,
    Path(chat): Path<String>,
) -> Response {
    respond(tenant.chats.resume_stream(protocol, &tenant.session_id(&chat), &chat).await)
}

async fn history(
    Extension(protocol): Extension<Protocol>,
    Caller(tenant): Caller,
    Path(chat): Path<String>,
) -> Response {
    respond(tenant.chats.history(protocol, &tenant.session_id(&chat)).await)
}

#[derive(serde::Deserialize)]
struct Steer {
    message: String,
}

async fn steer(
    Caller(tenant): Caller,
    Path(chat): Path<String>,
    Json(Steer { message }): Json<Steer>,
) -> Response {
    match tenant.chats.steer(&tenant.session_id(&chat), &message).await {
        Ok(()) => StatusCode::ACCEPTED.into_response(),
        Err(error) => respond(Err(error)),
    }
}

async fn cancel(Caller(tenant): Caller, Path(chat): Path<String>) -> Response {
    match tenant.chats.cancel(&tenant.session_id(&chat)).await {
        Ok(true) => StatusCode::ACCEPTED.into_response(),
        Ok(false) => (StatusCode::CONFLICT, "The answer has ended.").into_response(),
        Err(error) => respond(Err(error)),
    }
}

async fn list(State(app): State<Arc<App>>, Caller(tenant): Caller) -> Response {
    match newest(&*app.store, &tenant).await {
        Ok(chats) => Json(chats).into_response(),
        Err(error) => {
            eprintln!("{error:?}");
            (StatusCode::SERVICE_UNAVAILABLE, "The conversations could not be listed. Try again.")
                .into_response()
        }
    }
}

/// The tenant's latest conversations, each under the start of its first message.
async fn newest(store: &dyn HistoryStore, tenant: &Tenant) -> Result<Vec<Value>, StoreError> {
    let (prefix, mut chats) = (tenant.session_id(""), Vec::new());
    for session in
        store.find(FindSessions::new(MAX_LISTED).with_prefix(&prefix).newest_first()).await?
    {
        let first = store.read_messages(ReadMessages::first(Session::new(session.id()), 1)).await?;
        let text = first.first().map_or("", |first| first.message().text());
        chats.push(json!({
            "id": session.id().strip_prefix(&prefix),
            "title": String::from_iter(text.chars().take(TITLE_CHARACTERS)),
            "waits": session.status() == SessionStatus::Suspended,
        }));
    }
    Ok(chats)
}

fn respond(response: Result<Response<ui::Body>, ui::Error>) -> Response {
    response.unwrap_or_else(ui::Error::into_response).map(Body::from_stream)
}
