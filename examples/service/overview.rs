//! What a tenant has in the store: its totals, and the list of its conversations.

use std::sync::Arc;

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use invocant::store::{
    FindSessions, HistoryStore, ReadMessages, Session, SessionCursor, SessionStatus, StoreError,
};
use serde_json::{Value, json};

use crate::routes::{App, Caller};
use crate::tenants::Tenant;

const CHATS_IN_A_PAGE: usize = 50;
const TITLE_CHARACTERS: usize = 80;

pub fn router() -> Router<Arc<App>> {
    Router::new()
        .route("/tenant", get(totals))
        .route("/chats", get(list))
        .route("/older-chats/{cursor}", get(list))
}

async fn totals(State(app): State<Arc<App>>, Caller(tenant): Caller) -> Response {
    let (name, cap) = (&tenant.name, tenant.budget.max_tokens());
    let account = app.runtime.account(name).await;
    respond(account.map(|account| json!({ "name": name, "metrics": account.spent(), "cap": cap })))
}

async fn list(
    State(app): State<Arc<App>>,
    Caller(tenant): Caller,
    cursor: Option<Path<String>>,
) -> Response {
    match cursor.map(|cursor| cursor.parse()).transpose() {
        Ok(after) => respond(newest(&*app.store, &tenant, after).await),
        Err(_) => (StatusCode::BAD_REQUEST, "That is not a cursor from the list.").into_response(),
    }
}

/// A page of the tenant's conversations, each under the start of its first message.
async fn newest(
    store: &dyn HistoryStore,
    tenant: &Tenant,
    after: Option<SessionCursor>,
) -> Result<Value, StoreError> {
    let (prefix, mut chats) = (tenant.session_id(""), Vec::new());
    let find = FindSessions::new(CHATS_IN_A_PAGE).with_prefix(&prefix).newest_first();
    for session in store.find(after.iter().fold(find, FindSessions::with_after)).await? {
        let first = store.read_messages(ReadMessages::first(Session::new(session.id()), 1)).await?;
        let text = first.first().map_or("", |first| first.message().text());
        chats.push(json!({
            "id": session.id().strip_prefix(&prefix),
            "title": String::from_iter(text.chars().take(TITLE_CHARACTERS)),
            "runs": session.status() == SessionStatus::Running,
            "waits": session.status() == SessionStatus::Suspended,
            "cursor": session.cursor().to_string(),
        }));
    }
    Ok(chats.into())
}

fn respond(found: Result<Value, StoreError>) -> Response {
    let failed = |error| {
        eprintln!("{error:?}");
        (StatusCode::SERVICE_UNAVAILABLE, "The database could not be read. Try again.")
    };
    found.map(Json).map_err(failed).into_response()
}
