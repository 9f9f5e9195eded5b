//! A write destroys nothing that the model has not seen.

use futures::executor::block_on;
use invocant_core::{InvokeContext, with_context};
use invocant_fs::{Workspace, WorkspaceExt};
use serde_json::{Value, json};

use crate::support::{Host, Site, Talk};

fn write(content: &str) -> Value {
    json!({"path": "a", "content": content})
}

fn read() -> Value {
    json!({"path": "a"})
}

#[test]
fn a_file_is_replaced_only_once_it_has_been_read_as_it_is() {
    let site = Site::new(Host::Bare);
    let mut talk = Talk::new(&site);
    let mut call = |tool, arguments| block_on(talk.call(tool, arguments));
    site.put("a", "first");
    assert!(call("write_file", write("mine")).unwrap_err().contains("have not read it"));
    call("read_file", read()).unwrap();
    site.put("a", "saved");
    assert!(call("write_file", write("mine")).unwrap_err().contains("changed since"));
    // An edit tells the model nothing of the rest of the file.
    call("edit_file", json!({"path": "a", "old_text": "s", "new_text": "w"})).unwrap();
    assert!(call("write_file", write("mine")).unwrap_err().contains("changed since"));
    assert_eq!(call("read_file", json!({"path": "./a"})).unwrap(), "waved");

    block_on(site.refuses("write_file", write("another conversation's"), "have not read it"));
    call("write_file", write("mine")).unwrap();
    call("edit_file", json!({"path": "a", "old_text": "m", "new_text": "n"})).unwrap();
    call("write_file", write("last")).unwrap();
    assert_eq!(site.get("a"), "last");
}

#[test]
fn the_parts_that_were_read_must_add_up_to_the_whole() {
    let site = Site::new(Host::Bare);
    let mut talk = Talk::new(&site);
    let mut call = |tool, arguments| block_on(talk.call(tool, arguments));
    site.put("a", "one\ntwo\nthree\n");
    for line in [3, 1, 2] {
        assert!(call("write_file", write("new")).unwrap_err().contains("read"));
        call("read_file", json!({"path": "a", "start_line": line, "max_lines": 1})).unwrap();
    }
    call("write_file", write("new")).unwrap();
}

#[test]
fn a_read_counts_only_for_the_replies_that_follow_it() {
    let site = Site::new(Host::Bare);
    let (read, write) = (|| ("read_file", read()), || ("write_file", write("mine")));
    let line = |n| ("read_file", json!({"path": "a", "start_line": n, "max_lines": 1}));
    let edit = || ("edit_file", json!({"path": "a", "old_text": "one", "new_text": "1"}));
    let cases: [(&[&[_]], _); 6] = [
        (&[&[read(), write()]], false),
        (&[&[read(), edit(), read(), write()]], false),
        (&[&[line(1)], &[line(2), write()]], false),
        (&[&[read(), write()], &[write()]], true),
        (&[&[read(), edit()], &[write()]], true),
        (&[&[read()], &[read(), write()]], true),
    ];
    for (replies, is_written) in cases {
        site.put("a", "one\ntwo\n");
        let last = block_on(site.replies(replies)).pop().unwrap();
        assert_eq!(site.get("a") == "mine", is_written, "{replies:?}: {last:?}");
        assert!(is_written || last.unwrap_err().contains("before you had seen"));
    }
}

#[test]
fn what_a_person_saves_during_an_approval_is_kept() {
    for before in [None, Some("old")] {
        let site = Site::new(Host::Bare);
        let mut talk = Talk::new(&site);
        if let Some(text) = before {
            site.put("a", text);
            block_on(talk.call("read_file", read())).unwrap();
        }
        block_on(talk.ask("write_file", write("mine"))).unwrap();
        site.put("a", "new");
        assert!(block_on(talk.approve()).unwrap_err().contains("Read it"));
        assert_eq!(site.get("a"), "new");
    }
}

#[test]
fn what_another_program_saves_in_the_middle_of_a_change_is_kept() {
    let site = Site::new(Host::Bare);
    site.put("a", "old");
    let (workspace, file) = (Workspace::open(&site.inside).unwrap(), site.inside.join("a"));
    let update = workspace.update("a", |_| {
        std::fs::write(file, "theirs")?;
        Ok(b"ours".to_vec())
    });
    assert!(block_on(update).unwrap_err().model_text().contains("another program changed it"));
    assert_eq!((site.get("a"), site.inside.read_dir().unwrap().count()), ("theirs".into(), 1));
}

#[test]
fn a_write_that_loses_nothing_needs_no_read_and_a_binary_file_is_never_replaced() {
    let site = Site::new(Host::Bare);
    for old in ["", "same"] {
        site.put("a", old);
        block_on(site.call("write_file", write("same"))).unwrap();
    }
    site.put("a", "\0data");
    block_on(site.refuses("write_file", write("text"), "binary"));
    let edit = json!({"path": "a", "old_text": "data", "new_text": ""});
    block_on(site.refuses("edit_file", edit, "binary"));
}

#[test]
fn in_a_loop_of_your_own_each_session_must_read_for_itself() {
    let site = Site::new(Host::Bare);
    site.put("a", "old");
    let (workspace, tools) = (Workspace::open(&site.inside).unwrap(), invocant_fs::tools());
    let call = |session: &str, tool: usize, arguments: Value| {
        let context = InvokeContext::builder().session_id(session).workspace(workspace.clone());
        block_on(with_context(context.build(), tools[tool].call(&arguments.to_string())))
    };
    call("ada", 0, read()).unwrap();
    call("bob", 1, write("bob's")).unwrap_err();
    call("ada", 1, write("ada's")).unwrap();
}

#[test]
fn nothing_is_written_in_a_repositorys_own_data_under_any_name() {
    let site = Site::new(Host::Bare);
    for path in [".git/config", "bare/HEAD", "bare/objects/a", "bare/refs/a"] {
        site.put(path, "old");
    }
    let mut paths = vec![".git/hooks/pre-commit", "sub/.git", ".GIT/config", ".git. /config"];
    paths.extend(["GIT~1/config", ".g\u{200c}it/config", ".hg/hgrc", "bare/hooks/update"]);
    #[cfg(unix)]
    {
        std::os::unix::fs::symlink(".git", site.inside.join("link")).unwrap();
        paths.push("link/hooks/pre-commit");
    }
    for path in paths {
        block_on(site.refuses("write_file", json!({"path": path, "content": ""}), "repository"));
    }
    let edit = json!({"path": ".git/config", "old_text": "old", "new_text": "new"});
    block_on(site.refuses("edit_file", edit, "repository"));
    block_on(Workspace::open(&site.inside).unwrap().write(".git/config", "new")).unwrap_err();
    assert_eq!(block_on(site.call("read_file", json!({"path": ".git/config"}))).unwrap(), "old");
    for path in [".gitignore", ".github/ci.yml", "a.git"] {
        block_on(site.call("write_file", json!({"path": path, "content": ""}))).unwrap();
    }
}

#[test]
fn a_path_that_only_a_shell_would_understand_makes_no_directory() {
    let site = Site::new(Host::Bare);
    for path in ["~", "~/x", "~ada/x", "$HOME/x", "${HOME}/x", r"%TEMP%\x", "file:///x"] {
        block_on(site.refuses(
            "write_file",
            json!({"path": path, "content": ""}),
            "not understood",
        ));
        block_on(site.refuses("glob", json!({"pattern": path}), "not understood"));
    }
    block_on(site.refuses("write_file", json!({"path": "./~/x", "content": ""}), "that name"));
    assert_eq!(site.inside.read_dir().unwrap().count(), 0);
    for path in ["./$lib/x", "~$draft.docx", "routes/$id/x"] {
        block_on(site.call("write_file", json!({"path": path, "content": ""}))).unwrap();
    }
}
