//! What the searches leave out is what git would.

use std::process::Command;

use futures::executor::block_on;
use serde_json::json;

use crate::support::{Host, Site};

fn files(site: &Site) -> Vec<String> {
    let mut files = block_on(site.pages("glob", json!({"pattern": "*"}))).concat();
    files.sort();
    files
}

const RULES: &str =
    "*.{js,map}\n{\nlog[[:digit:]]\nopen[\n[{]x\n\\{y\\}\nbuild/\n*.env\n\\#a\nb \n";
const IGNORED: [&str; 9] =
    ["#a", "a.{js,map}", "b", "build/new", "build/sub/new", "log1", "{", "{x", "{y}"];
const KEPT: [&str; 5] = [".gitignore", "a.js", "a.map", "logs", "open["];
const TRACKED: [&str; 3] = ["build/sub/kept", "build/sub/kept2", "prod.env"];

fn project() -> Site {
    let site = Site::new(Host::Bare);
    IGNORED.iter().chain(&KEPT).chain(&TRACKED).for_each(|path| site.put(path, ""));
    site.put(".gitignore", RULES);
    site
}

#[test]
#[cfg(unix)]
fn a_rule_means_what_it_means_to_git() {
    assert_eq!(files(&project()), KEPT);
}

#[test]
#[ignore = "needs git"]
fn the_files_are_those_that_git_lists_with_each_kind_of_index() {
    for (hash, version) in [("sha1", "2"), ("sha1", "4"), ("sha256", "2"), ("sha256", "4")] {
        let site = project();
        let git = |arguments: &[&str]| {
            let mut git = Command::new("git");
            git.env_clear().env("PATH", std::env::var_os("PATH").unwrap());
            let output = git.current_dir(&site.inside).args(arguments).output().unwrap();
            assert!(output.status.success(), "{output:?}");
            String::from_utf8(output.stdout).unwrap()
        };
        let long = format!("build/{}", "x".repeat(200));
        site.put(&long, "");
        git(&["init", "--object-format", hash]);
        git(&["add", "-f", TRACKED[0], TRACKED[1], &long]);
        // This gives its entry more flags, and so turns version 2 into 3.
        git(&["add", "-f", "--intent-to-add", TRACKED[2]]);
        git(&["update-index", "--index-version", version]);
        let listed = git(&["ls-files", "--cached", "--others", "--exclude-standard"]);
        let mut listed = Vec::from_iter(listed.lines());
        listed.sort_unstable();
        assert_eq!(listed.len(), KEPT.len() + TRACKED.len() + 1);
        assert_eq!(files(&site), listed, "{hash} {version}");

        git(&["update-index", "--split-index"]);
        let found = block_on(site.call("glob", json!({"pattern": "*"}))).unwrap();
        assert!(found.contains("though git may track some"), "{found}");
    }
}

#[test]
fn a_search_says_so_if_it_cannot_tell_what_is_tracked() {
    for (path, contents) in
        [(".git", "gitdir: /elsewhere"), (".git/index", "DIRC\0\0\0\x02\x7f\0\0\0")]
    {
        let site = Site::new(Host::Bare);
        for (path, contents) in [(path, contents), (".gitignore", "b"), ("a", "hit"), ("b", "hit")]
        {
            site.put(path, contents);
        }
        let note =
            "[1 left out by .gitignore, though git may track some: include_ignored shows them]";
        let found = block_on(site.call("grep", json!({"pattern": "hit"})));
        assert_eq!(found.unwrap(), format!("a:1:hit\n{note}"));
    }
}

#[test]
fn twenty_thousand_rules_all_hold_in_their_order() {
    let site = Site::new(Host::Bare);
    let rules = String::from_iter((0..20_000).map(|n| format!("out{n}-*/*.t?p\n")));
    site.put(".gitignore", format!("*.log\n{rules}!kept.log"));
    for path in ["a.log", "kept.log", "out0-a/a.tmp", "out19999-a/a.tmp", "out20000-a/a.tmp"] {
        site.put(path, "");
    }
    assert_eq!(files(&site), [".gitignore", "kept.log", "out20000-a/a.tmp"]);
}

#[test]
fn rules_past_the_limit_are_reported_and_none_is_cut_in_half() {
    let site = Site::new(Host::Bare);
    site.put(".gitignore", format!("#{}\n*.log", "-".repeat((1 << 20) - 4)));
    site.put("a.", "");
    let found = block_on(site.call("glob", json!({"pattern": "a*"}))).unwrap();
    assert!(found.starts_with("a.\n[a .gitignore is too long"), "{found}");
}
