//! One more message through `Chats`, to a conversation that is long or has many old images.

use futures_util::StreamExt;
use invocant_core::message::File;
use invocant_core::store::{AppendLog, Entry, HistoryStore, InMemoryStore, ReadLog, Session};
use invocant_core::{Agent, Content, Conversation, Message, Reply, Runtime};
use invocant_middleware::Window;
use invocant_sqlite::SqliteStore;
use invocant_tokio::TokioExecutor;
use invocant_ui::{ChatRequest, Chats, Protocol};
use serde_json::json;
use tempfile::TempDir;

use crate::stored::Answers;
use crate::{Case, Workload, current_thread};

const SESSION: &str = "ada";
/// So many messages are made by real calls. A longer history repeats them under other ids.
const ROUND: usize = 100;
/// With these the window is cut about every seventh turn, as in [`stored`](crate::stored).
const WINDOW_TOKENS: usize = 3000;
const ANSWER_WORDS: usize = 160;

/// The workloads: `chats-MESSAGES`, and `chats-COUNT-images` for so many of 2 MB before 500 messages.
pub fn cases() -> Vec<Case> {
    let sizes = [
        ("500", 500, 0),
        ("5000", 5000, 0),
        ("50000", 50_000, 0),
        ("3-images", 500, 3),
        ("200-images", 500, 200),
    ];
    let case = |(name, messages, images)| {
        Case::new("invocant", &format!("chats-{name}"), move || Chat::new(messages, images))
    };
    sizes
        .into_iter()
        .map(case)
        .chain([Case::new("invocant", "chats-empty-parts", EmptyParts::new)])
        .collect()
}

struct Chat {
    chats: Chats,
    sent: usize,
    tokio: tokio::runtime::Runtime,
    folder: TempDir,
}

impl Chat {
    fn new(messages: usize, images: usize) -> Self {
        let (tokio, memory) = (current_thread(), InMemoryStore::new());
        let (memory, session) = (std::sync::Arc::new(memory), Session::new(SESSION));
        let chats = tokio.block_on(async { serve(memory.clone()) });
        let mut this = Self { chats, sent: 0, tokio, folder: TempDir::new().unwrap() };
        this.run(ROUND / 2);
        this.chats = this.tokio.block_on(async {
            let round = memory.read_log(ReadLog::new(session)).await.unwrap();
            let store = SqliteStore::open(this.folder.path().join("sessions.db")).await.unwrap();
            let (hold, mut position) = (store.hold(session).await.unwrap(), 0);
            for entries in (0..images)
                .map(photo)
                .chain((0..messages / ROUND).map(|n| renamed(round.entries(), n)))
            {
                hold.append_log(AppendLog::new(position, &entries)).await.unwrap();
                position += entries.len() as u64;
            }
            hold.release().await;
            serve(store)
        });
        this
    }

    fn send(&mut self) -> Vec<u8> {
        self.sent += 1;
        let parts = [json!({ "type": "text", "text": "Where is my order?" })];
        let message =
            json!({ "id": format!("sent-{}", self.sent), "role": "user", "parts": parts });
        let body = json!({ "id": "chat", "message": message }).to_string();
        self.tokio.block_on(async {
            let request = ChatRequest::parse(Protocol::AiSdk, body.as_bytes()).unwrap();
            let response = self.chats.send(request, SESSION, "shop", |invocation| invocation).await;
            response.unwrap().into_body().map(|piece| piece.unwrap().to_vec()).concat().await
        })
    }
}

impl Workload for Chat {
    fn run(&mut self, times: usize) {
        (0..times).for_each(|_| drop(self.send()));
    }

    fn check(&mut self) {
        let stream = String::from_utf8(self.send()).unwrap();
        assert!(
            stream.contains("soon soon") && stream.contains(r#""finishReason":"stop""#),
            "{stream}"
        );
    }
}

fn serve(store: impl HistoryStore) -> Chats {
    let agent = Agent::builder("shop", Answers("soon ".repeat(ANSWER_WORDS)))
        .middleware(Window::new(WINDOW_TOKENS));
    let runtime = Runtime::builder().executor(TokioExecutor::current()).history(store);
    Chats::new(runtime.agent(agent.build().unwrap()).build().unwrap()).unwrap()
}

fn photo(number: usize) -> Vec<Entry> {
    let file = File::new("image/png", number.to_le_bytes().repeat(2_000_000 / size_of::<usize>()));
    vec![
        Message::user(Content::from("Look.").with_file(file, None)).into(),
        Message::from(Reply::text("I see.")).into(),
    ]
}

fn renamed(entries: &[Entry], round: usize) -> Vec<Entry> {
    let rename = |entry: &Entry| entry.encode().replace("sent-", &format!("old-{round:03}-"));
    entries
        .iter()
        .map(|it| Entry::decode(0, Conversation::VERSION.into(), rename(it).as_bytes()).unwrap())
        .collect()
}

/// The body of a request, with 100,000 parts that say nothing.
struct EmptyParts(String);

impl EmptyParts {
    fn new() -> Self {
        let reply = json!({ "id": "m", "role": "assistant", "parts": vec![json!({}); 100_000] });
        Self(json!({ "id": "chat", "messages": [reply] }).to_string())
    }
}

impl Workload for EmptyParts {
    fn run(&mut self, times: usize) {
        (0..times).for_each(|_| self.check());
    }

    fn check(&mut self) {
        assert_eq!(
            ChatRequest::parse(Protocol::AiSdk, self.0.as_bytes()).unwrap().chat_id(),
            "chat"
        );
    }
}
