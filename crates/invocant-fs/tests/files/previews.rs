//! What a person is shown of a change.

use futures::StreamExt;
use futures::executor::block_on;
use invocant_core::{Answer, EventKind};
use serde_json::json;

use crate::support::{Host, Site, Talk, turn};

#[test]
fn the_preview_is_the_change_that_is_then_made_and_reported() {
    let site = Site::new(Host::Bare);
    let (old, new) = ("1\n2\n3\n4\nfive", "1\n2\n3\n4\n5\n");
    site.put("src/a", old);
    let edit = json!({"path": site.inside.join("src/a"), "old_text": "five", "new_text": "5\n"});
    let diff = "@@ -3,3 +3,3 @@\n 3\n 4\n-five\n\\ No newline at end of file\n+5\n";
    let change =
        json!({"path": "src/a", "diff": diff, "old_text": old, "new_text": new, "is_whole": true});
    let mut talk = Talk::new(&site);
    assert_eq!(block_on(talk.ask("edit_file", edit.clone())).unwrap(), change);
    assert_eq!(site.get("src/a"), old);
    block_on(talk.approve()).unwrap();
    assert_eq!(site.get("src/a"), new);

    site.put("src/a", old);
    let events =
        block_on(site.runtime.invoke_stream(turn(&[("edit_file", edit)])).collect::<Vec<_>>());
    let reports = events.iter().filter_map(|event| match event.kind() {
        EventKind::ToolProgress { progress, .. } => Some(progress),
        _ => None,
    });
    assert_eq!(Vec::from_iter(reports), [&change]);
}

#[test]
fn an_approved_edit_changes_only_the_lines_that_were_shown() {
    let edit = json!({"path": "a", "old_text": "old", "new_text": "new", "replace_all": true});
    for (saved, after) in [
        ("old old\nkeep\nold too\n", None),
        ("old old old\nkeep\n", None),
        ("old bold\nkeep\n", None),
        ("first\nold old\nkept\n", None),
        ("old old\nkept\nlast\n", Some("new new\nkept\nlast\n")),
    ] {
        let site = Site::new(Host::Bare);
        site.put("a", "old old\nkeep\n");
        let mut talk = Talk::new(&site);
        block_on(talk.ask("edit_file", edit.clone())).unwrap();
        site.put("a", saved);
        let result = block_on(talk.approve());
        assert_eq!(site.get("a"), after.unwrap_or(saved));
        assert!(after.is_some() || result.unwrap_err().contains("since the user was asked"));
        // What was shown for one tool call binds no other.
        site.put("a", "old");
        block_on(talk.call("edit_file", edit.clone())).unwrap();
    }
}

#[test]
fn an_approved_edit_does_not_land_on_the_same_lines_in_another_place() {
    let function = |name, limit| format!("fn {name}\n1\n2\nlimit = {limit}\n3\n4\n");
    let site = Site::new(Host::Bare);
    site.put("a", function("test", 5));
    let mut talk = Talk::new(&site);
    let edit = json!({"path": "a", "old_text": "limit = 5", "new_text": "limit = 0"});
    block_on(talk.ask("edit_file", edit)).unwrap();
    let saved = function("test", 6) + &function("live", 5);
    site.put("a", &saved);
    assert!(block_on(talk.approve()).unwrap_err().contains("since the user was asked"));
    assert_eq!(site.get("a"), saved);
}

#[test]
fn an_approved_write_brings_back_no_file_that_was_deleted_meanwhile() {
    let site = Site::new(Host::Bare);
    site.put("a", "old");
    let mut talk = Talk::new(&site);
    block_on(talk.call("read_file", json!({"path": "a"}))).unwrap();
    block_on(talk.ask("write_file", json!({"path": "a", "content": "new"}))).unwrap();
    std::fs::remove_file(site.inside.join("a")).unwrap();
    assert!(block_on(talk.approve()).unwrap_err().contains("since the user was asked"));
    assert!(!site.inside.join("a").exists());
}

#[test]
fn an_approver_may_choose_another_edit_or_another_file() {
    let edit = |path, old| json!({"path": path, "old_text": old, "new_text": "x"});
    for (path, after) in [("a", "one\nx\n"), ("b", "x")] {
        let site = Site::new(Host::Bare);
        site.put("a", "one\ntwo\n");
        site.put("b", "two");
        let mut talk = Talk::new(&site);
        block_on(talk.ask("edit_file", edit("a", "one"))).unwrap();
        block_on(talk.answer(Answer::approve_with(edit(path, "two").to_string()))).unwrap();
        assert_eq!(site.get(path), after);
    }
}

#[test]
fn the_preview_of_a_new_file_has_no_old_text_and_makes_nothing() {
    let site = Site::new(Host::Bare);
    let preview =
        block_on(Talk::new(&site).ask("write_file", json!({"path": "d/a", "content": "x\n"})));
    let diff = "@@ -0,0 +1,1 @@\n+x\n";
    assert_eq!(
        preview.unwrap(),
        json!({"path": "d/a", "diff": diff, "old_text": null, "new_text": "x\n", "is_whole": true})
    );
    assert!(!site.inside.join("d").exists());
}

#[test]
fn a_change_that_cannot_be_made_asks_nobody() {
    let site = Site::new(Host::Bare);
    site.put("a", "one one");
    let edit = |path, old| ("edit_file", json!({"path": path, "old_text": old, "new_text": ""}));
    let write = |path| ("write_file", json!({"path": path, "content": ""}));
    for ((tool, arguments), why) in [
        (edit("a", "two"), "is not in it"),
        (edit("a", "one"), "more than once"),
        (edit("b", "one"), "does not exist"),
        (write("a"), "have not read it"),
        (write("a/b"), "needs a directory"),
        (write("../a"), "`..`"),
        (write(".git/config"), "repository"),
    ] {
        let error = block_on(Talk::new(&site).ask(tool, arguments)).unwrap_err();
        assert!(error.contains(why), "{error}");
    }
}

#[test]
fn of_a_large_file_the_changed_part_is_shown_and_of_a_large_change_its_start() {
    let site = Site::new(Host::Bare);
    let ask = |old, new| {
        let edit = json!({"path": "a", "old_text": old, "new_text": new, "replace_all": true});
        block_on(Talk::new(&site).ask("edit_file", edit)).unwrap()
    };
    site.put("a", String::from_iter((1..=30_000).map(|n| format!("<{n}>\n"))));
    let small = ask("<9000>", "x");
    assert_eq!(small["old_text"], "<8998>\n<8999>\n<9000>\n<9001>\n<9002>\n");
    assert_eq!(small["is_whole"], false);
    assert!(small["diff"].as_str().unwrap().starts_with("@@ -8998,5 +8998,5 @@\n <8998>\n"));

    site.put("a", "\u{1}".repeat(100_000) + "a");
    let large = ask("a", "b");
    assert!(large["diff"].as_str().unwrap().ends_with("too long to show]\n"));
    assert!(large.get("new_text").is_none() && large.to_string().len() <= 200 << 10);
}

#[test]
fn the_old_text_of_a_large_change_leaves_room_for_the_new() {
    let text = |word, lines| String::from_iter((0..lines).map(|n| format!("{word} {n}\n")));
    for (old, new, shown) in [
        (text("old", 30_000), text("new", 3), "-old 39\n[29960 more removed]\n+new 0\n+new 1\n"),
        ("x".repeat(300_000), text("new", 30_000), "x…\n+new 0\n+new 1\n"),
        ("x".repeat(300_000), "new 0\n".repeat(900_000), "the new text is:]\n new 0\n"),
    ] {
        let site = Site::new(Host::Bare);
        site.put("a", &old);
        let edit = json!({"path": "a", "old_text": old, "new_text": new});
        let preview = block_on(Talk::new(&site).ask("edit_file", edit)).unwrap();
        let diff = preview["diff"].as_str().unwrap();
        assert!(diff.contains(shown) && diff.len() < 33 << 10, "{diff:.1000}");
    }
}
