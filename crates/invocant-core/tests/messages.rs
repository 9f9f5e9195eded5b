//! What the compiler says about a tool that is written wrongly.
//!
//! It runs rustc on one line against the library that cargo has just built, so nothing else is built.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

const PRELUDE: &str = "
    use std::sync::{Arc, Mutex};
    use invocant_core::*;
    use invocant_local::LocalScope;
    struct Order;
    struct Shop;
    impl Shop {
        async fn open(&self, _: ()) -> bool { true }
        fn is_open(&self, _: ()) -> bool { true }
        async fn close(&self) {}
        async fn order(&self, _: ()) -> Order { Order }
    }
";

/// Other sets of features leave other builds of the library. The newest is of today's sources.
fn library(directory: &Path, library: &str) -> PathBuf {
    let prefix = format!("lib{library}-");
    let is_library = |name: &str| name.starts_with(&prefix) && name.ends_with(".rlib");
    let files = fs::read_dir(directory).unwrap().map(Result::unwrap);
    let builds = files.filter(|file| is_library(&file.file_name().to_string_lossy()));
    builds.max_by_key(|file| file.metadata().unwrap().modified().unwrap()).unwrap().path()
}

fn errors_of(code: &str) -> String {
    let directory = env::current_exe().unwrap().parent().unwrap().to_owned();
    let mut rustc = Command::new(env::var_os("RUSTC").unwrap_or("rustc".into()))
        .args(["-", "--edition=2024", "--emit=metadata", "--color=never", "-Awarnings"])
        .arg(format!("--out-dir={}", env!("CARGO_TARGET_TMPDIR")))
        .args(
            ["invocant_core", "invocant_local"]
                .map(|name| format!("--extern={name}={}", library(&directory, name).display())),
        )
        .arg(format!("-Ldependency={}", directory.display()))
        .stdin(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    write!(rustc.stdin.take().unwrap(), "{PRELUDE} fn main() {{ {code}; }}").unwrap();
    String::from_utf8(rustc.wait_with_output().unwrap().stderr).unwrap()
}

#[test]
fn each_mistake_in_a_tool_is_told_what_to_write() {
    assert_eq!(errors_of(r#"Tool::from_method("t", "", &Arc::new(Shop), Shop::open)"#), "");
    let json = "return `Json(value)` or `Ok(Json(value))`";
    let mistakes = [
        (r#"Tool::new("t", "", |()| async { Ok(Order) })"#, json),
        (r#"Tool::from_fn("t", "", async |()| Order)"#, json),
        (r#"Tool::from_fn("t", "", async |()| std::io::Result::Ok(vec![1]))"#, json),
        (r#"Tool::from_method("t", "", &Arc::new(Shop), Shop::order)"#, json),
        (r#"LocalScope::new().tool("t", "", async |()| Order)"#, json),
        (r#"Tool::from_fn("t", "", async |()| Err::<u8, _>(Order))"#, "an error must be"),
        (r#"Tool::from_fn("t", "", async |()| Ok("a"))"#, "Ok::<&str, E>"),
        (
            r#"let n = Mutex::new(0); Tool::from_fn("t", "", async move |()| *n.lock().unwrap())"#,
            "put what it captures in an `Arc`",
        ),
        (
            r#"let mut n = 0; Tool::from_fn("t", "", async move |()| n += 1)"#,
            "captured variable in a `Fn` closure",
        ),
        (
            r#"Tool::from_method("t", "", &Arc::new(Shop), Shop::is_open)"#,
            "write it as `async fn name(&self, arguments: Arguments)`",
        ),
        (r#"Tool::from_method("t", "", &Arc::new(Shop), Shop::close)"#, "to take 2 arguments"),
    ];
    for (code, advice) in mistakes {
        let errors = errors_of(code);
        assert!(errors.contains(advice), "{code}\n{errors}");
    }
}
