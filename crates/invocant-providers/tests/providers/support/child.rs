//! Tests that need an environment of their own.

/// With these, no library asks a cloud's metadata service, whichever features are on.
const NO_METADATA: [(&str, &str); 2] =
    [("AWS_EC2_METADATA_DISABLED", "true"), ("NO_GCE_CHECK", "true")];

/// Runs the calling test again in a process whose environment is `variables` alone, and says
/// whether this is that process. A test cannot safely change its own environment.
pub(crate) fn is_child_with(variables: impl FnOnce() -> Vec<(&'static str, String)>) -> bool {
    if std::env::var_os("IS_CHILD").is_some() {
        return true;
    }
    let test = std::thread::current().name().unwrap().to_owned();
    let mut child = std::process::Command::new(std::env::current_exe().unwrap());
    let kept = ["SSL_CERT_FILE", "SSL_CERT_DIR", "SYSTEMROOT"];
    child.env_clear().envs(kept.iter().filter_map(|name| Some((name, std::env::var_os(name)?))));
    let output = child
        .envs(NO_METADATA)
        .envs(variables())
        .env("IS_CHILD", "1")
        .args([&test, "--exact"])
        .output()
        .unwrap();
    let printed = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success() && printed.contains("1 passed"), "{printed}");
    false
}
