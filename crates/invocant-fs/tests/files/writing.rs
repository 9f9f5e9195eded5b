use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use futures::future::join_all;
use invocant_fs::{Workspace, WorkspaceExt};
use serde_json::json;

use crate::support::{Host, Site, results, turn};

on_each_executor!(
    the_calls_of_one_turn_take_effect_in_order,
    concurrent_calls_lose_no_edit_through_different_workspaces,
    a_reader_never_sees_half_a_write,
    an_edit_keeps_the_bom_and_the_line_endings,
    an_edit_that_is_unclear_or_too_large_changes_nothing,
    an_edit_reports_what_it_changed_within_a_limit,
);
#[cfg(unix)]
on_each_executor!(a_write_keeps_permissions_and_respects_a_read_only_file);

async fn the_calls_of_one_turn_take_effect_in_order(host: Host) {
    let site = Site::new(host);
    let edit = |n: u32| json!({"path": "new/a", "old_text": format!("{n}"), "new_text": format!("{}", n + 1)});
    let mut calls = vec![("write_file", json!({"path": "new/a", "content": "0"}))];
    calls.extend((0..10).map(|n| ("edit_file", edit(n))));
    calls.push(("read_file", json!({"path": "new/a"})));
    let results = results(&site.runtime.invoke(turn(&calls)).await.unwrap());
    assert_eq!(results.last(), Some(&Ok("10".to_owned())), "{results:?}");
}

async fn concurrent_calls_lose_no_edit_through_different_workspaces(host: Host) {
    let site = Site::new(host);
    let text = |state: &str| (0..32).map(|n| format!("<{n} {state}>\n")).collect::<String>();
    site.put("inner/a", text("open"));
    let calls = (0..32).map(|n| {
        let (top, path) = [("", "inner/a"), ("inner", "a")][n % 2];
        let edit = json!({"path": path, "old_text": format!("<{n} open"), "new_text": format!("<{n} done")});
        let workspace = Workspace::open(site.inside.join(top)).unwrap();
        site.runtime.invoke(turn(&[("edit_file", edit)]).workspace(workspace))
    });
    join_all(calls).await;
    assert_eq!(site.get("inner/a"), text("done"));
}

async fn a_reader_never_sees_half_a_write(host: Host) {
    let site = Site::new(host);
    let texts = ["a", "b"].map(|letter| letter.repeat(60_000));
    site.put("a", &texts[0]);
    let done = Arc::new(AtomicBool::new(false));
    let (file, whole, is_done) = (site.inside.join("a"), texts.clone(), done.clone());
    let reader = std::thread::spawn(move || {
        while !is_done.load(Relaxed) {
            assert!(whole.contains(&std::fs::read_to_string(&file).unwrap()));
        }
    });
    for text in texts.iter().cycle().take(20) {
        site.replace("a", text).await;
    }
    done.store(true, Relaxed);
    reader.join().unwrap();
    assert_eq!(site.call("list_files", json!({})).await.unwrap(), "a (60000 bytes)\n");
}

async fn an_edit_keeps_the_bom_and_the_line_endings(host: Host) {
    let site = Site::new(host);
    for (before, old, new, after) in [
        ("\u{feff}é\r\nb\r\nc", "é\nb", "x\ny\nz", "\u{feff}x\r\ny\r\nz\r\nc"),
        ("a\r\nb\r\n", "a\r\nb", "x\r\ny", "x\r\ny\r\n"),
        ("a\r\nb\r\n", "b", "b\nc", "a\r\nb\r\nc\r\n"),
        ("a\r\nb\r\n", "\nb", "", "a\r\n"),
        ("a\nb\n", "a", "x\r\ny", "x\ny\nb\n"),
        ("a\r\nb\r\nc\nd\r\r\n", "c\nd", "x\ny", "a\r\nb\r\nx\ny\r\r\n"),
        ("a\r\n語 a\r\na", "a", "bb", "bb\r\n語 bb\r\nbb"),
    ] {
        site.put("a", before);
        let edit = json!({"path": "a", "old_text": old, "new_text": new, "replace_all": true});
        site.call("edit_file", edit).await.unwrap();
        assert_eq!(site.get("a"), after);
    }
}

async fn an_edit_that_is_unclear_or_too_large_changes_nothing(host: Host) {
    let site = Site::new(host);
    let text = format!("aaa\nb\n\nb\n{}", "c".repeat(1000));
    site.put("a", &text);
    for (old, why) in [
        ("b", "first at line 2 and last at line 4"),
        ("aa", "more than once"),
        ("d", "is not in it"),
        ("", "is empty"),
    ] {
        site.refuses("edit_file", json!({"path": "a", "old_text": old, "new_text": "x"}), why)
            .await;
    }
    let grow =
        json!({"path": "a", "old_text": "c", "new_text": "x".repeat(40_000), "replace_all": true});
    site.refuses("edit_file", grow, "32 MiB").await;
    site.refuses("write_file", json!({"path": "a", "content": "", "append": true}), "append").await;
    assert_eq!(site.get("a"), text);
    let all = json!({"path": "a", "old_text": "b", "new_text": "", "replace_all": true});
    assert!(site.call("edit_file", all).await.unwrap().starts_with("Replaced 2 occurrences.\n"));
}

async fn an_edit_reports_what_it_changed_within_a_limit(host: Host) {
    let site = Site::new(host);
    let edit = async |text: String, old: &str, new: &str| {
        site.put("a", text);
        let edit = json!({"path": "a", "old_text": old, "new_text": new, "replace_all": true});
        site.call("edit_file", edit).await.unwrap()
    };
    let lines = |count| (1..=count).map(|n| format!("line {n}\r\n")).collect::<String>();
    let diff = "@@ -3,5 +3,6 @@\n line 3\n line 4\n-line 5\n+five\n+and more\n line 6\n line 7\n";
    let report = edit(lines(9), "line 4\nline 5", "line 4\nfive\nand more").await;
    assert_eq!(report, format!("Replaced 1 occurrence.\n{diff}"));
    assert!(edit(lines(1), "1", "1").await.ends_with("[the file is as it was]"));

    let many = edit(lines(5000), "line", "row").await;
    assert!(many.len() < 5000 && many.ends_with("read the file to see them]"), "{many}");
    let long = edit(format!("{0}old{0}", "語".repeat(9000)), "old", "new").await;
    assert!(long.len() < 600 && long.contains("語old語") && long.contains("語new語"), "{long}");
    let large = edit(format!("a\nb\n{}", "x".repeat(5 << 20)), "b", "c").await;
    assert!(large.ends_with("[the first change is in line 2]"));
}

#[cfg(unix)]
async fn a_write_keeps_permissions_and_respects_a_read_only_file(host: Host) {
    use std::os::unix::fs::PermissionsExt;

    let site = Site::new(host);
    site.put("a", "old");
    let (file, write) = (site.inside.join("a"), json!({"path": "a", "content": "new"}));
    for mode in [0o755, 0o600, 0o664] {
        std::fs::set_permissions(&file, PermissionsExt::from_mode(mode)).unwrap();
        site.replace("a", &mode.to_string()).await;
        assert_eq!(file.metadata().unwrap().permissions().mode() & 0o7777, mode);
    }
    std::fs::set_permissions(&file, PermissionsExt::from_mode(0o444)).unwrap();
    site.refuses("write_file", write, "the file is read-only").await;
}

#[test]
fn text_that_is_nearly_there_is_refused_with_the_difference() {
    let site = Site::new(Host::Bare);
    site.put("a", "one\r\n\tsay(“it’s”);\r\nx\u{a0}= cafe\u{301} – 12;  \r\nreturn total");
    for (old, why) in [
        ("say(“it's”)", "line 2, where the file has `’` (U+2019) and old_text has `'` (U+0027)"),
        ("\"it’s”", "has `“` (U+201C) and old_text has `\"` (U+0022). That line is:\n\tsay("),
        ("    say(", "has a tab and old_text has a space"),
        ("x = ", "line 3, where the file has `\u{a0}` (U+00A0)"),
        ("café", "has `e` (U+0065) and old_text has `é` (U+00E9)"),
        ("12;\nreturn", "has a space and old_text has a line break"),
        ("return totals", "has nothing more"),
        ("something else", "Read the file"),
    ] {
        let edit = json!({"path": "a", "old_text": old, "new_text": ""});
        futures::executor::block_on(site.refuses("edit_file", edit, why));
    }
}
