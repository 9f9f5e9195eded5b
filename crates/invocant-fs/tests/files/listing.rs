use serde_json::json;

use crate::support::{Host, Site};

on_each_executor!(
    a_list_is_sorted_and_as_deep_as_asked,
    the_pages_of_a_long_list_hold_each_entry_once,
    a_list_leaves_out_what_git_would_and_says_so,
);

async fn a_list_is_sorted_and_as_deep_as_asked(host: Host) {
    let site = Site::new(host);
    assert_eq!(site.call("list_files", json!({})).await.unwrap(), "[no entries]");
    for path in ["b.txt", "a/z/deep", "a/y", ".git/HEAD"] {
        site.put(path, "12");
    }
    for (arguments, list) in [
        (json!({"path": "."}), ".git/\na/\nb.txt (2 bytes)\n"),
        (json!({"depth": 2}), ".git/\na/\na/y (2 bytes)\na/z/\nb.txt (2 bytes)\n"),
        (json!({"path": "./a/", "depth": 99}), "a/y (2 bytes)\na/z/\na/z/deep (2 bytes)\n"),
    ] {
        assert_eq!(site.call("list_files", arguments).await.unwrap().replace('\\', "/"), list);
    }
}

async fn the_pages_of_a_long_list_hold_each_entry_once(host: Host) {
    let site = Site::new(host);
    let mut expected = vec!["a/".to_owned()];
    for path in (0..2100).map(|n| format!("a/{n:04}")).chain(["a-b".to_owned()]) {
        site.put(&path, "");
        expected.push(format!("{path} (0 bytes)"));
    }
    let (mut listed, mut pages, mut after) = (Vec::new(), 0, Some(json!(null)));
    while let Some(last) = after {
        let page = site.call("list_files", json!({"depth": 2, "after": last})).await.unwrap();
        after = page.split_once("after=").map(|(_, it)| it.trim_end_matches(']').parse().unwrap());
        listed
            .extend(page.lines().filter(|it| !it.starts_with('[')).map(|it| it.replace('\\', "/")));
        pages += 1;
    }
    assert_eq!((listed, pages), (expected, 3));
}

async fn a_list_leaves_out_what_git_would_and_says_so(host: Host) {
    let site = Site::new(host);
    let too_long = "{".repeat(100_000);
    site.put(
        ".gitignore",
        format!("\u{feff}node_modules/\r\n*.log\n/out\n[\n{too_long}\n!a.tmp\n"),
    );
    site.put(".git/info/exclude", "*.tmp");
    site.put("src/.gitignore", "!keep.log\n/own");
    let kept = ["a.tmp", "own", "src/keep.log", "src/node_modules", "src/out", "vendor/repo/a.log"];
    let ignored = ["a.log", "b.tmp", "node_modules/x/index.js", "out/a", "src/b.log", "src/own"];
    for path in kept.iter().chain(&ignored).chain(&["vendor/repo/.git/HEAD"]) {
        site.put(path, "");
    }
    let files = async |arguments| {
        let lines = site.pages("list_files", arguments).await.concat();
        Vec::from_iter(
            lines.iter().filter_map(|it| it.strip_suffix(" (0 bytes)").map(str::to_owned)),
        )
    };
    assert_eq!(files(json!({"depth": 9})).await, kept);
    assert_eq!(files(json!({"path": "src"})).await, kept[2..5]);
    assert_eq!(files(json!({"path": "node_modules", "depth": 2})).await, [ignored[2]]);
    assert_eq!(files(json!({"depth": 9, "include_ignored": true})).await.len(), 12);
    let list = site.call("list_files", json!({"depth": 9})).await.unwrap();
    assert!(list.ends_with("\n[6 left out by .gitignore: include_ignored shows them]"), "{list}");
}
