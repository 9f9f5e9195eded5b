#![cfg(unix)]

use std::os::unix::fs::symlink;

use invocant_fs::{Workspace, WorkspaceExt};
use serde_json::json;

use crate::support::{Host, Site, make_pipe, results, turn};

on_each_executor!(
    no_tool_leaves_the_workspace,
    absolute_paths_and_links_that_stay_inside_work,
    a_workspace_opened_through_a_link_has_both_its_names,
    pipes_loops_and_impossible_paths_are_refused_at_once,
    a_read_only_workspace_reads_and_never_writes,
);

async fn all_refuse(site: &Site, path: &str, why: &str) {
    site.refuses("read_file", json!({"path": path}), why).await;
    site.refuses("write_file", json!({"path": path, "content": "x"}), why).await;
    let edit = json!({"path": path, "old_text": "secret", "new_text": "x"});
    site.refuses("edit_file", edit, why).await;
}

async fn no_tool_leaves_the_workspace(host: Host) {
    let site = Site::new(host);
    let secret = site.outside.join("secret.txt");
    symlink(&secret, site.inside.join("absolute")).unwrap();
    symlink("../work-other", site.inside.join("relative")).unwrap();
    symlink(site.outside.join("new.txt"), site.inside.join("dangling")).unwrap();
    symlink(site.inside.join("../work-other"), site.inside.join("through")).unwrap();
    let outside = "outside the workspace";
    for (path, why) in [
        ("../work-other/secret.txt", "`..`"),
        ("new/../../work-other/secret.txt", "`..`"),
        (site.inside.join("../work-other/secret.txt").to_str().unwrap(), "`..`"),
        (secret.to_str().unwrap(), outside),
        ("absolute", outside),
        ("relative/secret.txt", outside),
        ("relative/new/new.txt", outside),
        ("through/secret.txt", outside),
        ("dangling", outside),
    ] {
        all_refuse(&site, path, why).await;
        site.refuses("list_files", json!({"path": path}), why).await;
        site.refuses("grep", json!({"path": path, "pattern": "secret"}), why).await;
        site.refuses("glob", json!({"path": path, "pattern": "*"}), why).await;
    }
    site.refuses("glob", json!({"pattern": "../*/*"}), "`..`").await;
    site.refuses("glob", json!({"pattern": site.outside.join("*")}), outside).await;
    for (tool, pattern) in [("grep", "secret"), ("glob", "relative/*")] {
        assert_eq!(site.call(tool, json!({"pattern": pattern})).await.unwrap(), "[no matches]");
    }
    let listed = site.call("list_files", json!({"depth": 9})).await.unwrap();
    assert_eq!(listed, "absolute (link)\ndangling (link)\nrelative (link)\nthrough (link)\n");
    assert_eq!(std::fs::read_to_string(secret).unwrap(), "secret");
    assert_eq!(site.outside.read_dir().unwrap().count(), 1);
}

async fn absolute_paths_and_links_that_stay_inside_work(host: Host) {
    let site = Site::new(host);
    site.put("docs/other", "");
    let target = site.inside.join("data/a.txt");
    symlink("../data/a.txt", site.inside.join("docs/relative")).unwrap();
    symlink(&target, site.inside.join("docs/absolute")).unwrap();
    symlink("data", site.inside.join("folder")).unwrap();
    let paths = ["docs/relative", "docs/absolute", "./folder/a.txt", target.to_str().unwrap()];
    for (n, path) in paths.into_iter().enumerate() {
        site.replace(path, &n.to_string()).await;
        assert_eq!(site.get("data/a.txt"), n.to_string());
        assert_eq!(site.call("read_file", json!({"path": path})).await, Ok(n.to_string()));
    }
    assert!(site.inside.join("docs/relative").is_symlink());
    let listed = site.call("list_files", json!({"path": site.inside.join("folder")})).await;
    assert_eq!(listed.unwrap(), "folder/a.txt (1 bytes)\n");
    site.refuses("read_file", json!({"path": site.inside.join("b")}), "\"b\": it does not exist")
        .await;
}

async fn a_workspace_opened_through_a_link_has_both_its_names(host: Host) {
    let site = Site::new(host);
    site.put("a", "text");
    let alias = site.outside.join("alias");
    symlink(&site.inside, &alias).unwrap();
    let workspace = Workspace::open(&alias).unwrap();
    for top in [&alias, workspace.path()] {
        assert_eq!(workspace.read(top.join("a")).await.unwrap(), b"text");
    }
}

async fn pipes_loops_and_impossible_paths_are_refused_at_once(host: Host) {
    let site = Site::new(host);
    site.put("folder/file", "");
    make_pipe(&site.inside.join("pipe"));
    symlink("loop", site.inside.join("loop")).unwrap();
    for (path, why) in [
        ("pipe", "not a regular file"),
        ("loop", "in a loop"),
        ("", "it is a directory"),
        ("folder", "it is a directory"),
        ("folder/file/below", "needs a directory"),
        ("nul\0", "invalid"),
        (&"a/".repeat(5000)[..9999], "too long"),
    ] {
        all_refuse(&site, path, why).await;
    }
    make_pipe(&site.inside.join(".gitignore"));
    assert_eq!(site.call("grep", json!({"pattern": "a"})).await.unwrap(), "[no matches]");
    site.refuses("grep", json!({"pattern": "a", "path": "pipe"}), "not a regular file").await;
    site.refuses("list_files", json!({"path": "pipe"}), "needs a directory").await;
    site.refuses("write_file", json!({"path": "new/", "content": ""}), "it is a directory").await;
}

async fn a_read_only_workspace_reads_and_never_writes(host: Host) {
    let site = Site::new(host);
    site.put("a", "old");
    let call = turn(&[
        ("write_file", json!({"path": "new/b", "content": "new"})),
        ("edit_file", json!({"path": "a", "old_text": "old", "new_text": "new"})),
        ("read_file", json!({"path": "a"})),
        ("list_files", json!({})),
    ]);
    let call = call.workspace(Workspace::open(&site.inside).unwrap().read_only());
    let expected = [
        Err("cannot write \"new/b\": the workspace is read-only.".to_owned()),
        Err("cannot edit \"a\": the workspace is read-only.".to_owned()),
        Ok("old".to_owned()),
        Ok("a (3 bytes)\n".to_owned()),
    ];
    assert_eq!(results(&site.runtime.invoke(call).await.unwrap()), expected);
}
