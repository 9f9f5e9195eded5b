//! Serves both protocols on a free port, which it prints, with the SQLite file that it is given.

mod agent;

use axum::body::{Body, Bytes};
use axum::extract::{Path, State};
use axum::response::Response;
use axum::routing::{get, post};
use axum::{Json, Router};
use invocant::Runtime;
use invocant::executor::TokioExecutor;
use invocant::store::SqliteStore;
use invocant::ui::{self, ChatRequest, Chats, Protocol};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let store = SqliteStore::open(std::env::args().nth(1).ok_or("name a database")?).await?;
    let runtime = Runtime::builder().executor(TokioExecutor::current()).history(store);
    let runtime = runtime.agent(agent::build()?).build()?;
    let recovering = runtime.clone();
    tokio::spawn(async move {
        recovering.keep_recovering(|_, invocation| async { Some(invocation) }).await
    });
    let chats = Chats::new(runtime)?
        .file_urls(|chat, id| format!("http://files.example/ai-sdk/{chat}/files/{id}"))
        .allow_urls(|url| url.starts_with("https://uploads.example/"));
    let router = Router::new()
        .route("/{protocol}", post(send))
        .route("/{protocol}/{chat}/stream", get(resume))
        .route("/{protocol}/{chat}/messages", get(history))
        .route("/{protocol}/{chat}/cancel", post(cancel))
        .route("/{protocol}/{chat}/steer", post(steer))
        .route("/{protocol}/{chat}/go-on", post(go_on))
        .route("/{protocol}/{chat}/refunds", get(refunds))
        .route("/{protocol}/{chat}/files", post(upload))
        .route("/{protocol}/{chat}/files/{id}", get(file))
        .with_state(chats);
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    println!("listening on http://{}", listener.local_addr()?);
    Ok(axum::serve(listener, router).await?)
}

type Chat = Path<(String, String)>;

fn protocol(name: &str) -> Protocol {
    if name == "ai-sdk" { Protocol::AiSdk } else { Protocol::AgUi }
}

fn respond(response: Result<Response<ui::Body>, ui::Error>) -> Response {
    response.unwrap_or_else(ui::Error::into_response).map(Body::from_stream)
}

async fn send(State(chats): State<Chats>, Path(name): Path<String>, body: Bytes) -> Response {
    let response = async {
        let request = ChatRequest::parse(protocol(&name), &body)?.answered_by("user", |_| true);
        let session = request.chat_id().to_owned();
        chats
            .send(request, &session, "agent", |invocation| invocation.note("A private note."))
            .await
    };
    respond(response.await)
}

async fn resume(State(chats): State<Chats>, Path((name, chat)): Chat) -> Response {
    respond(chats.resume_stream(protocol(&name), &chat, &chat).await)
}

async fn history(State(chats): State<Chats>, Path((name, chat)): Chat) -> Response {
    respond(chats.history(protocol(&name), &chat).await)
}

async fn upload(State(chats): State<Chats>, Path((_, chat)): Chat, body: Bytes) -> Response {
    respond(chats.upload(&chat, "", &body).await)
}

async fn file(
    State(chats): State<Chats>,
    Path((_, chat, id)): Path<(String, String, String)>,
) -> Response {
    respond(chats.file(&chat, &id).await)
}

async fn cancel(State(chats): State<Chats>, Path((_, chat)): Chat) -> Json<bool> {
    Json(chats.cancel(&chat).await.unwrap())
}

async fn steer(State(chats): State<Chats>, Path((_, chat)): Chat, message: String) -> Json<u16> {
    Json(chats.steer(&chat, &message).await.map_or_else(|error| error.status().as_u16(), |()| 200))
}

async fn go_on(Path((_, chat)): Chat) -> Json<()> {
    agent::probe(&chat).gate.notify_one();
    Json(())
}

async fn refunds(Path((_, chat)): Chat) -> Json<Vec<serde_json::Value>> {
    Json(agent::probe(&chat).refunds.lock().unwrap().clone())
}
