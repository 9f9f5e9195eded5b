//! A tree of 100,000 files: 40,000 in one directory, 40,000 that git ignores, and 20,000 in 200.

use futures::executor::block_on;
use serde_json::json;

use crate::support::{Host, Site};

#[test]
fn every_tool_reaches_the_end_of_a_large_tree_in_bounded_results() {
    let site = Site::new(Host::Bare);
    site.put(".gitignore", "node_modules");
    for (folder, count) in [("flat", 40_000), ("node_modules/package", 40_000)] {
        fill(&site, folder, count);
    }
    for package in 0..200 {
        fill(&site, &format!("src/{package:03}"), 100);
    }
    for path in ["flat/32768", "flat/32767", "node_modules/z", "src/199/00099"] {
        site.put(path, "needle");
    }
    let ask = |tool, arguments| block_on(site.call(tool, arguments)).unwrap();
    let found = "flat/32767\nflat/32768\nsrc/199/00099\n";
    assert_eq!(ask("grep", json!({"pattern": "needle", "files_only": true})), found);
    assert_eq!(ask("glob", json!({"pattern": "39999"})), "flat/39999\n");
    let everywhere = ask("glob", json!({"pattern": "00099", "include_ignored": true}));
    assert_eq!(everywhere.lines().count(), 202);
    let page = ask("list_files", json!({"depth": 9, "after": "flat/39998"}));
    assert!(page.starts_with("flat/39999 (0 bytes)\nsrc/\nsrc/000/\n") && page.len() < 66_000);
}

/// Hard links are much quicker to make than files, and every file system allows a thousand to one.
fn fill(site: &Site, folder: &str, count: usize) {
    let name = |n: usize| format!("{folder}/{n:05}");
    for n in 0..count {
        match n % 1000 {
            0 | 99 | 767 | 768 => site.put(&name(n), ""),
            rest => std::fs::hard_link(site.inside.join(name(n - rest)), site.inside.join(name(n)))
                .unwrap(),
        }
    }
}
