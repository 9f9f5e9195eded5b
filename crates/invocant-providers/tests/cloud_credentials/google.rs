use invocant_core::ModelErrorKind;
use serde_json::json;

use crate::child::is_child_with;
use crate::support::*;

const MODELS: [&str; 2] = ["vertex/gemini-3.8-flash", "vertex/claude-sonnet-5-6"];

/// The token says which request got it.
fn token(number: usize) -> (u16, String) {
    let token = json!({"access_token": format!("token-{number}"), "expires_in": 3600, "token_type": "Bearer"});
    (200, token.to_string())
}

/// Whatever a test does, the metadata service and the rest of the network are `address`.
fn variables(home: String, address: String) -> Vec<(&'static str, String)> {
    vec![
        ("HOME", home),
        ("GOOGLE_CLOUD_PROJECT", "p".into()),
        ("HTTPS_PROXY", format!("http://{address}")),
        ("GCE_METADATA_HOST", address),
    ]
}

fn logged_in(answer: fn(usize, &str) -> (u16, String)) -> Vec<(&'static str, String)> {
    let address = issuer(answer);
    let user = json!({"type": "authorized_user", "client_id": "c", "client_secret": "hush", "refresh_token": "hush-hush",
        "quota_project_id": "payer", "token_uri": format!("http://{address}/token")});
    variables(
        home(&[(".config/gcloud/application_default_credentials.json", &user.to_string())]),
        address,
    )
}

#[test]
fn a_users_login_gives_one_token_for_all_requests_and_names_who_pays() {
    if is_child_with(|| logged_in(|number, _| token(number))) {
        for (number, name) in MODELS.into_iter().enumerate() {
            let asked = Asked::new(name);
            asked.ask().unwrap();
            let sent = asked.ask().unwrap();
            assert!(sent.contains(&format!("authorization: Bearer token-{number}")), "{sent}");
            assert!(sent.contains("x-goog-user-project: payer"), "{sent}");
        }
    }
}

#[test]
fn a_login_that_is_refused_says_what_to_do_and_is_tried_again() {
    let answer = |_, _: &str| match std::fs::exists(format!(
        "{}/refused-login",
        env!("CARGO_TARGET_TMPDIR")
    )) {
        Ok(true) => (400, r#"{"error": "invalid_grant"}"#.into()),
        _ => token(7),
    };
    if is_child_with(|| logged_in(answer)) {
        let (asked, mark) =
            (Asked::new(MODELS[0]), format!("{}/refused-login", env!("CARGO_TARGET_TMPDIR")));
        std::fs::write(&mark, "").unwrap();
        let error = asked.ask().unwrap_err();
        std::fs::remove_file(&mark).unwrap();
        let shown = format!("{error} {error:?}");
        assert_eq!(error.kind(), ModelErrorKind::Authentication);
        assert!(shown.contains("application-default login") && !shown.contains("hush"), "{shown}");
        assert!(asked.ask().unwrap().contains("Bearer token-7"));
    }
}

#[test]
fn a_workloads_own_identity_is_exchanged_for_a_token() {
    let federated = || {
        let address = issuer(|_, request| {
            match request.contains("subject_token=signed-by-the-cluster") {
            true => (200, json!({"access_token": "exchanged", "issued_token_type": "access", "token_type": "Bearer", "expires_in": 3600}).to_string()),
            false => (403, String::new()),
        }
        });
        let home = home(&[("token", "signed-by-the-cluster")]);
        let account = json!({"type": "external_account", "audience": "pool", "token_url": format!("http://{address}/token"),
            "subject_token_type": "urn:ietf:params:oauth:token-type:jwt", "credential_source": {"file": format!("{home}/token")}});
        let file = format!("{home}/account.json");
        std::fs::write(&file, account.to_string()).unwrap();
        [variables(home, address), vec![("GOOGLE_APPLICATION_CREDENTIALS", file)]].concat()
    };
    if is_child_with(federated) {
        assert!(Asked::new(MODELS[1]).ask().unwrap().contains("Bearer exchanged"));
    }
}

#[test]
fn the_metadata_service_gives_a_token() {
    let on_instance = || {
        [
            variables(home(&[]), issuer(|number, _| token(number))),
            vec![("NO_GCE_CHECK", "false".into())],
        ]
        .concat()
    };
    if is_child_with(on_instance) {
        assert!(Asked::new(MODELS[0]).ask().unwrap().contains("Bearer token-"));
    }
}

#[test]
fn the_metadata_service_is_not_asked_once_it_is_switched_off() {
    if is_child_with(|| variables(home(&[]), issuer(|number, _| token(number)))) {
        let error = Asked::new(MODELS[0]).ask().unwrap_err();
        assert!(
            error.kind() == ModelErrorKind::Authentication
                && error.to_string().contains("NO_GCE_CHECK")
        );
    }
}

#[test]
fn a_service_accounts_key_signs_its_own_token() {
    let with_key = || {
        let made =
            std::process::Command::new("openssl").args(["genpkey", "-algorithm", "RSA"]).output();
        let key = String::from_utf8(made.expect("this test needs openssl").stdout).unwrap();
        let account = json!({"type": "service_account", "client_email": "agent@example.invalid", "project_id": "p",
            "private_key_id": "k", "private_key": key});
        let home = home(&[("key.json", &account.to_string())]);
        let file = ("GOOGLE_APPLICATION_CREDENTIALS", format!("{home}/key.json"));
        [variables(home, issuer(|_, _| (403, String::new()))), vec![file]].concat()
    };
    if is_child_with(with_key) {
        assert!(Asked::new(MODELS[0]).ask().unwrap().contains("authorization: Bearer eyJ"));
    }
}
