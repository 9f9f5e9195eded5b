//! The routes for chat front ends: the AI SDK's `useChat`, AG-UI, and this service's own page.
//!
//! None of them cares which replica runs a call.

use std::sync::Arc;

use axum::body::{Body, Bytes};
use axum::extract::{DefaultBodyLimit, Path};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Extension, Json, Router};
use invocant::ui::{self, ChatRequest, Protocol};
use serde::Deserialize;

use crate::routes::{App, Caller};

/// A client may post its whole history each time, with the files in it.
const MAX_POSTED_BYTES: usize = 16 << 20;
const TURNS_IN_A_PAGE: usize = 20;

pub fn router() -> Router<Arc<App>> {
    let protocol = |protocol: Protocol| {
        Router::new()
            .route("/", post(send).layer(DefaultBodyLimit::max(MAX_POSTED_BYTES)))
            .route("/{chat}/stream", get(resume))
            .route("/{chat}/messages", get(history))
            .route("/{chat}/turns", get(history_page))
            .route("/{chat}/turns/{before}", get(history_page))
            .layer(Extension(protocol))
    };
    Router::new()
        .nest("/ai-sdk", protocol(Protocol::AiSdk))
        .nest("/ag-ui", protocol(Protocol::AgUi))
        .route("/chats/{chat}/steer", post(steer))
        .route("/chats/{chat}/cancel", post(cancel))
        .route("/chats/{chat}/cancel/{message_id}", post(cancel))
}

async fn send(
    Extension(protocol): Extension<Protocol>,
    Caller(tenant): Caller,
    body: Bytes,
) -> Response {
    let response = async {
        // A token stands for the whole tenant, so its holder may approve that tenant's refunds.
        let request = ChatRequest::parse(protocol, &body)?.answered_by(&tenant.name, |_| true);
        let session = tenant.session_id(request.chat_id());
        tenant.chats.send(request, &session, "chat", |call| tenant.configure(call)).await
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

#[derive(Deserialize)]
struct Page {
    chat: String,
    before: Option<u64>,
}

async fn history_page(
    Extension(protocol): Extension<Protocol>,
    Caller(tenant): Caller,
    Path(Page { chat, before }): Path<Page>,
) -> Response {
    let session = tenant.session_id(&chat);
    respond(tenant.chats.history_page(protocol, &session, TURNS_IN_A_PAGE, before).await)
}

#[derive(Deserialize)]
struct Steer {
    message: String,
    /// Lets a client that got no response post the message again.
    id: Option<String>,
}

async fn steer(
    Caller(tenant): Caller,
    Path(chat): Path<String>,
    Json(Steer { message, id }): Json<Steer>,
) -> Response {
    let session = tenant.session_id(&chat);
    let steered = match id {
        Some(id) => tenant.chats.steer_once(&session, &id, &message).await,
        None => tenant.chats.steer(&session, &message).await,
    };
    steered.map_or_else(|error| respond(Err(error)), |()| StatusCode::ACCEPTED.into_response())
}

#[derive(Deserialize)]
struct Cancel {
    chat: String,
    /// Keeps a tab that is behind from stopping the answer to a later message.
    message_id: Option<String>,
}

async fn cancel(
    Caller(tenant): Caller,
    Path(Cancel { chat, message_id }): Path<Cancel>,
) -> Response {
    let session = tenant.session_id(&chat);
    let cancelled = match message_id {
        Some(id) => tenant.chats.cancel_turn(&session, &id).await,
        None => tenant.chats.cancel(&session).await,
    };
    match cancelled {
        Ok(true) => StatusCode::ACCEPTED.into_response(),
        Ok(false) => (StatusCode::CONFLICT, "The answer has ended.").into_response(),
        Err(error) => respond(Err(error)),
    }
}

fn respond(response: Result<Response<ui::Body>, ui::Error>) -> Response {
    response.unwrap_or_else(ui::Error::into_response).map(Body::from_stream)
}
