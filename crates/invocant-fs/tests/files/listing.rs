use serde_json::json;

use crate::support::{Host, Site};

on_each_executor!(
    a_list_is_sorted_and_as_deep_as_asked,
    the_pages_of_a_long_list_hold_each_entry_once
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
