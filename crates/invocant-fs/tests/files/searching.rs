use std::time::Duration;

use futures::executor::block_on;
use invocant_core::{Agent, Invocation};
use serde_json::json;

use crate::support::{Host, Site, model, results};

on_each_executor!(
    glob_finds_files_by_name_or_by_path,
    grep_shows_the_lines_that_were_asked_for,
    the_pages_of_a_search_hold_each_line_once,
    a_bad_pattern_is_named_for_what_it_is,
    a_search_says_what_it_could_not_look_into,
);

fn repository(host: Host) -> Site {
    let site = Site::new(host);
    site.put(".gitignore", "target/");
    site.put(".git/config", "needle");
    site.put("build.rs", "// Needle\n");
    site.put("notes.md", "one\r\ntwo needle\r\nthree\r\nfour\r\n");
    site.put("src/lib.rs", "fn needle() {}");
    site.put("src/net/tcp.rs", "");
    site.put("src/data.bin", "\0data");
    site.put("target/out.rs", "needle hidden");
    site
}

async fn glob_finds_files_by_name_or_by_path(host: Host) {
    let site = repository(host);
    for (arguments, found) in [
        (json!({"pattern": "*.rs"}), "build.rs\nsrc/lib.rs\nsrc/net/tcp.rs\n"),
        (json!({"pattern": "./*.rs"}), "build.rs\n"),
        (json!({"pattern": "src/*"}), "src/data.bin\nsrc/lib.rs\n"),
        (json!({"pattern": "src/**/*.{rs,md}"}), "src/lib.rs\nsrc/net/tcp.rs\n"),
        (json!({"pattern": site.inside.join("*.md")}), "notes.md\n"),
        (json!({"pattern": "net/*", "path": "src"}), "src/net/tcp.rs\n"),
        (json!({"pattern": "src/net/*", "path": "./src/"}), "src/net/tcp.rs\n"),
        (json!({"pattern": "!*.rs", "path": "src"}), "src/data.bin\n"),
        (json!({"pattern": "out.*", "include_ignored": true}), "target/out.rs\n"),
        (
            json!({"pattern": "out.*"}),
            "[no matches]\n[1 left out by .gitignore: include_ignored shows them]",
        ),
    ] {
        assert_eq!(site.call("glob", arguments.clone()).await.unwrap(), found, "{arguments}");
    }
}

async fn grep_shows_the_lines_that_were_asked_for(host: Host) {
    let site = repository(host);
    site.put(
        "wide",
        [&b"\xff\xfe"[..], &Vec::from_iter("wide\n".bytes().flat_map(|it| [it, 0]))].concat(),
    );
    site.put("latin", b"caf\xe9 au lait");
    for (arguments, found) in [
        (json!({"pattern": "needle"}), "notes.md:2:two needle\nsrc/lib.rs:1:fn needle() {}\n"),
        (json!({"pattern": r"^\w+ needle$"}), "notes.md:2:two needle\n"),
        (
            json!({"pattern": "needle", "ignore_case": true, "glob": "*.rs", "files_only": true}),
            "build.rs\nsrc/lib.rs\n",
        ),
        (
            json!({"pattern": "needle", "path": "notes.md", "context": 1}),
            "notes.md-1-one\nnotes.md:2:two needle\nnotes.md-3-three\n",
        ),
        (json!({"pattern": "hidden", "include_ignored": true}), "target/out.rs:1:needle hidden\n"),
        (json!({"pattern": "hidden", "path": "target"}), "target/out.rs:1:needle hidden\n"),
        (json!({"pattern": "wide"}), "wide:1:wide\n"),
        (json!({"pattern": "lait"}), "latin:1:café au lait\n"),
    ] {
        assert_eq!(site.call("grep", arguments.clone()).await.unwrap(), found, "{arguments}");
    }
    site.put("min.js", format!("{0}marker{0}", "語".repeat(100_000)));
    let long = site.call("grep", json!({"pattern": "marker"})).await.unwrap();
    assert!(long.len() < 330 && long.starts_with("min.js:1:…語") && long.contains("語marker語"));
}

async fn the_pages_of_a_search_hold_each_line_once(host: Host) {
    let site = Site::new(host);
    let mut expected = Vec::new();
    for path in ["a/x:1", "a/y", "a.b", "b"] {
        site.put(path, "hit\nnear\n".repeat(75));
        let line =
            |n| if n % 2 == 1 { format!("{path}:{n}:hit") } else { format!("{path}-{n}-near") };
        expected.extend((1..=150).map(line));
    }
    let pages = site.pages("grep", json!({"pattern": "hit", "context": 1})).await;
    assert_eq!((pages.len(), pages.concat()), (3, expected));

    let many = Vec::from_iter((0..1001).map(|n| format!("many/{n:04}:7")));
    many.iter().for_each(|path| site.put(path, "hit\nhit"));
    for (tool, arguments) in [
        ("glob", json!({"pattern": "*", "path": "many"})),
        ("grep", json!({"pattern": "hit", "path": "many", "files_only": true})),
    ] {
        let pages = site.pages(tool, arguments).await;
        assert_eq!((pages.len(), &pages.concat()), (2, &many));
    }
}

async fn a_bad_pattern_is_named_for_what_it_is(host: Host) {
    let site = repository(host);
    for (tool, pattern, why) in [
        ("grep", "needle(", "unclosed group"),
        ("grep", "a\\nb", "not allowed"),
        ("grep", "(?=a)", "look-around"),
        ("grep", "(a{1000}){1000}", "size limit"),
        ("grep", &"(".repeat(9000), "not valid"),
        ("grep", &"a".repeat(20_000), "is over"),
        ("glob", "[", "unclosed character class"),
        ("glob", &("{".repeat(500) + "a" + &"}".repeat(500)), "not valid"),
        ("glob", &"{".repeat(100_000), "is over"),
    ] {
        site.refuses(tool, json!({"pattern": pattern}), why).await;
    }
    site.refuses("grep", json!({"pattern": "a", "path": "nowhere"}), "does not exist").await;
}

async fn a_search_says_what_it_could_not_look_into(host: Host) {
    let site = Site::new(host);
    site.put(&("d/".repeat(32) + "deep"), "hit");
    site.put("huge", "x".repeat(33 << 20));
    site.put("plain", "hit");
    let found = site.call("grep", json!({"pattern": "hit"})).await.unwrap();
    let notes = "[1 left out below 32 levels: give a path further in]\n\
                 [1 could not be read through, such as \"huge\": file too large]";
    assert_eq!(found, format!("plain:1:hit\n{notes}"));
}

#[test]
fn a_nul_hides_no_match() {
    let site = Site::new(Host::Bare);
    site.put("late", format!("hit\n{}\0hit\nhit", "-\n".repeat(50_000)));
    site.put("early", "hit\n\0\nhit");
    site.put("other", "\0");
    let grep = |arguments| block_on(site.call("grep", arguments)).unwrap();
    assert_eq!(
        grep(json!({"pattern": "hit"})),
        "late:1:hit\nlate:50002:\u{fffd}hit\nlate:50003:hit\n\
         [binary files that match: 1, such as \"early\". Give one as path to see where]"
    );
    assert_eq!(grep(json!({"pattern": "hit", "path": "early"})), "early:1:hit\nearly:3:hit\n");
}

#[test]
fn a_large_pattern_finds_the_same_in_short_lines_and_long() {
    let site = Site::new(Host::Bare);
    let (word, gap) = ("é".repeat(12), "- ".repeat(2000));
    site.put("a", format!("{}{gap}{word}{gap}\n{gap}\n\n{word}", "short\n".repeat(1000)));
    let found = block_on(site.call("grep", json!({"pattern": r"\b\w{12}\b|^$"}))).unwrap();
    let numbers = Vec::from_iter(found.lines().map(|line| line.split(':').nth(1).unwrap()));
    assert_eq!(numbers, ["1001", "1003", "1004"]);
    assert!(found.lines().next().unwrap().contains(&word));
}

/// With one thread in the pool, the second call ends only once the search has given that thread up.
/// Left to run, the search would take hours.
#[test]
fn a_slow_search_stops_when_its_tool_times_out() {
    let mut tokio = tokio::runtime::Builder::new_current_thread();
    tokio.enable_time().max_blocking_threads(1).build().unwrap().block_on(async {
        let site = Site::new(Host::Tokio);
        let letters = (0..4_000_000_u32).map(|n| ['a', 'b'][n.count_ones() as usize % 2]);
        site.put("a", String::from_iter(letters));
        let grep = model(&[("grep", json!({"pattern": "(?:a[ab]{999}){20}[ab]{20000}[cd]"}))]);
        let agent = Agent::builder("a", grep).tools(invocant_fs::search_tools());
        let agent = agent.tool_timeout(Duration::from_secs(1)).build().unwrap();
        let output = site.runtime.invoke(Invocation::new(agent, "Go")).await.unwrap();
        assert!(output.text().contains("timed out"), "{}", output.text());
        site.call("list_files", json!({})).await.unwrap();
    });
}

#[test]
#[cfg(unix)]
fn brackets_and_braces_in_a_glob_can_be_those_of_a_real_path() {
    let site = Site::new(Host::Bare);
    let paths = ["app/[[...all]]/a.ts", "app/[id]/a.ts", "app/[user-id].ts", "{{name}}/a.py"];
    paths.iter().for_each(|path| site.put(path, "hit"));
    let others =
        [("app/[id]/*.[jt]s", paths[1]), (r"app/\[id\]/*", paths[1]), ("[user-id].*", paths[2])];
    for (pattern, path) in paths.map(|path| (path, path)).into_iter().chain(others) {
        let grep = json!({"pattern": "hit", "glob": pattern, "files_only": true});
        for (tool, arguments) in [("glob", json!({"pattern": pattern})), ("grep", grep)] {
            assert_eq!(block_on(site.call(tool, arguments)).unwrap(), format!("{path}\n"));
        }
    }
}

#[test]
fn a_low_limit_on_results_loses_no_line_between_pages() {
    let site = Site::new(Host::Bare);
    let names = Vec::from_iter((100..300).map(|number| format!("file-{number}")));
    names.iter().for_each(|name| site.put(name, "hit"));
    let searches = [("grep", json!({"pattern": "hit"})), ("glob", json!({"pattern": "*"}))];
    for (tool, mut arguments) in searches.into_iter().chain([("list_files", json!({}))]) {
        let mut seen = Vec::new();
        loop {
            let agent = Agent::builder("clerk", model(&[(tool, arguments.clone())]));
            let agent = agent.tools(invocant_fs::tools()).tools(invocant_fs::search_tools());
            let call = Invocation::new(agent.max_tool_result_bytes(1000).build().unwrap(), "Go");
            let page = results(&block_on(site.runtime.invoke(call)).unwrap()).remove(0).unwrap();
            let lines = page.lines().filter(|line| !line.starts_with("[there is more"));
            seen.extend(lines.map(|line| line.chars().take(8).collect::<String>()));
            let Some((_, after)) = page.split_once("after=\"") else { break };
            arguments["after"] = after.trim_end_matches("\"]").into();
        }
        assert_eq!(seen, names, "{tool}");
    }
}
