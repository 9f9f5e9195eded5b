use invocant_core::ModelErrorKind;
use serde_json::json;

use crate::child::is_child_with;
use crate::support::*;

const MODEL: &str = "bedrock/global.anthropic.claude-sonnet-5-6";
const LATER: &str = "2999-01-01T00:00:00Z";

/// The key's id says which request got it.
fn role(number: usize, expires: &str) -> String {
    let role = json!({"Code": "Success", "AccessKeyId": format!("ID{number}"), "SecretAccessKey": "hush",
        "Token": "session", "Expiration": expires});
    role.to_string()
}

fn in_container(answer: fn(usize, &str) -> (u16, String)) -> Vec<(&'static str, String)> {
    vec![
        ("HOME", home(&[])),
        ("AWS_CONTAINER_CREDENTIALS_FULL_URI", format!("http://{}/role", issuer(answer))),
    ]
}

#[test]
fn a_profile_gives_the_keys_and_the_region() {
    let files = [
        (".aws/config", "[profile work]\nregion = eu-west-3"),
        (".aws/credentials", "[work]\naws_access_key_id = WORK\naws_secret_access_key = hush"),
    ];
    if is_child_with(|| vec![("HOME", home(&files)), ("AWS_PROFILE", "work".into())]) {
        let sent = Asked::new(MODEL).ask().unwrap();
        assert!(sent.starts_with("https://bedrock-runtime.eu-west-3.amazonaws.com/"), "{sent}");
        assert!(
            sent.contains("Credential=WORK/") && sent.contains("/eu-west-3/bedrock/"),
            "{sent}"
        );
    }
}

#[cfg(unix)]
#[test]
fn a_profiles_own_program_gives_the_keys() {
    let keys = r#"{"Version": 1, "AccessKeyId": "PRINTED", "SecretAccessKey": "hush"}"#;
    let config = format!("[default]\ncredential_process = echo '{keys}'");
    if is_child_with(|| vec![("HOME", home(&[(".aws/config", &config)]))]) {
        assert!(Asked::new(MODEL).ask().unwrap().contains("Credential=PRINTED/"));
    }
}

#[test]
fn a_containers_role_is_fetched_once_for_all_requests() {
    if is_child_with(|| in_container(|number, _| (200, role(number, LATER)))) {
        let asked = Asked::new(MODEL);
        for _ in 0..2 {
            let sent = asked.ask().unwrap();
            assert!(
                sent.contains("Credential=ID0/") && sent.contains("x-amz-security-token: session"),
                "{sent}"
            );
        }
    }
}

#[test]
fn credentials_that_have_expired_are_fetched_again() {
    let answer = |number, _: &str| {
        (200, role(number, if number == 0 { "2001-01-01T00:00:00Z" } else { LATER }))
    };
    if is_child_with(|| in_container(answer)) {
        let asked = Asked::new(MODEL);
        asked.ask().unwrap();
        assert!(asked.ask().unwrap().contains("Credential=ID1/"));
    }
}

#[test]
fn a_pods_web_identity_is_exchanged_for_a_role() {
    let variables = || {
        let home = home(&[("token", "signed-by-the-cluster")]);
        let sts = issuer(|_, request| {
            let keys = format!(
                "<AccessKeyId>POD</AccessKeyId><SecretAccessKey>hush</SecretAccessKey><SessionToken>session</SessionToken><Expiration>{LATER}</Expiration>"
            );
            let result = format!(
                "<AssumeRoleWithWebIdentityResult><Credentials>{keys}</Credentials></AssumeRoleWithWebIdentityResult>"
            );
            let status =
                if request.contains("WebIdentityToken=signed-by-the-cluster") { 200 } else { 403 };
            (
                status,
                format!(
                    "<AssumeRoleWithWebIdentityResponse>{result}</AssumeRoleWithWebIdentityResponse>"
                ),
            )
        });
        vec![
            ("AWS_WEB_IDENTITY_TOKEN_FILE", format!("{home}/token")),
            ("AWS_ROLE_ARN", "arn:aws:iam::123456789012:role/agent".into()),
            ("AWS_ENDPOINT_URL_STS", format!("http://{sts}")),
            // Should that address ever be ignored, the request still stays on this machine.
            ("HTTPS_PROXY", format!("http://{sts}")),
            ("HOME", home),
        ]
    };
    if is_child_with(variables) {
        assert!(Asked::new(MODEL).ask().unwrap().contains("Credential=POD/"));
    }
}

#[test]
fn with_no_credentials_the_error_names_the_ways_to_get_some_and_a_key_needs_none() {
    if is_child_with(|| vec![("HOME", home(&[]))]) {
        let mut asked = Asked::new(MODEL);
        let error = asked.ask().unwrap_err();
        assert!(
            error.kind() == ModelErrorKind::Authentication
                && error.to_string().contains("AWS_PROFILE"),
            "{error}"
        );
        asked.model = asked.model.header("authorization", "Gateway mine").unwrap();
        assert!(asked.ask().unwrap().contains("authorization: Gateway mine"));
        asked.model = asked.model.api_key("key");
        assert!(asked.ask().unwrap().contains("authorization: Bearer key"));
    }
}

#[test]
fn an_answer_that_cannot_be_read_is_not_quoted() {
    if is_child_with(|| in_container(|_, _| (200, r#"{"SecretAccessKey": "hush"}"#.into()))) {
        let error = Asked::new(MODEL).ask().unwrap_err();
        assert!(!format!("{error} {error:?}").contains("hush"), "{error:?}");
    }
}
