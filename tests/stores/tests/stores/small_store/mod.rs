//! The store that the manual shows.

mod json_lines;

use std::fs;

use futures::executor::block_on;
use invocant_core::Runtime;
use invocant_core::store::{HistoryStore, Session, StoreErrorKind};
use invocant_smol::SmolExecutor;
use invocant_store_tests::agent;
use invocant_testing::{check_chat_store, check_history_store};
use invocant_ui::Chats;

use self::json_lines::JsonLines;
use crate::support::{done, read, say, whole_exchanges};

#[test]
fn the_manual_shows_this_very_store() {
    let manual = include_str!("../../../../../docs/stores.md");
    assert!(manual.contains(include_str!("json_lines.rs")));
}

#[test]
fn the_manuals_store_conforms_and_says_what_it_lacks() {
    let folder = tempfile::tempdir().unwrap();
    let store = JsonLines::open(&folder.path().join("sessions")).unwrap();
    block_on(check_history_store(&store)).unwrap();
    let error = block_on(store.undo(Session::new("s"))).unwrap_err();
    assert_eq!(error.kind(), StoreErrorKind::Unsupported);
    assert!(block_on(check_chat_store(&store)).unwrap_err().contains("implement ChatStore"));
    let runtime = Runtime::builder().executor(SmolExecutor::global()).history(store);
    let error = Chats::new(runtime.build().unwrap()).err().unwrap();
    assert!(error.to_string().contains("implement ChatStore"), "{error}");
}

#[test]
fn the_manuals_store_goes_on_after_a_write_that_was_cut_short() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("sessions");
    for calls in 1..=3 {
        // A process that another test starts shares this one's open files for a moment, and so
        // their locks. Each round therefore has a new file.
        let saved = fs::read(&path).unwrap_or_default();
        drop(fs::remove_file(&path));
        fs::write(&path, [&saved[..], br#"["s",3,["{\"role"#].concat()).unwrap();
        let store = JsonLines::open(&path).unwrap();
        let runtime = Runtime::builder().agent(agent(done).build().unwrap()).history(store);
        let runtime = runtime.build().unwrap();
        block_on(runtime.invoke(say("s", &format!("{calls} 0")))).unwrap();
        assert_eq!(whole_exchanges(&block_on(read(runtime.history().unwrap(), "s"))).len(), calls);
    }
}
