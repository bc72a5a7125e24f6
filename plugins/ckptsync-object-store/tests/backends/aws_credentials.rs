//! Tests for AWS keys that come from variables, files or a program.

use ckptsync_core::ErrorKind::{Denied, Invalid, Unavailable};
use serde_json::json;

use crate::mock::{Mock, Response, User, advance_clock, open, profile};
use crate::operations::{assert_error, names};

/// Gives `user` a `credential_process` that runs this shell script.
fn use_script(user: &User, script: &str) {
    let path = user.write("get keys", script);
    let config = format!("[default]\ncredential_process = sh \"{path}\"\n");
    user.write(".aws/config", config);
}

fn printing_keys(id: &str, expires: &str) -> String {
    let keys = json!({
        "Version": 1, "AccessKeyId": id, "SecretAccessKey": "hush", "Expiration": expires
    });
    format!("echo '{keys}'")
}

#[tokio::test]
async fn variables_come_before_profiles_unless_the_config_names_one() {
    let server = Mock::empty_bucket();
    let user = User::of(&server).set("AWS_ACCESS_KEY_ID", "");
    let windows_file = format!("\u{feff}# keys\n{}", profile("default", "DEFAULT"));
    user.write(".aws/credentials", windows_file.replace('\n', "\r\n"));
    user.write(".aws/config", profile("profile lab", "LAB"));
    user.list_s3().await.unwrap();
    assert_eq!(server.last().signer().0, "DEFAULT");

    let user = user.set("AWS_PROFILE", "lab");
    user.list_s3().await.unwrap();
    assert_eq!(server.last().signer().0, "LAB");

    let user = user.with_keys().set("AWS_SESSION_TOKEN", "token\n");
    user.list_s3().await.unwrap();
    assert_eq!(server.last().signer().0, "AKIAVARIABLES00000Q7");
    assert_eq!(server.last().header("x-amz-security-token"), "token");

    let config = user.s3_config().with_profile("default");
    assert!(!format!("{config:?}").contains("hush"));
    names(&*open(config, "s3://ml").await.unwrap())
        .await
        .unwrap();
    assert_eq!(server.last().signer().0, "DEFAULT");
}

#[tokio::test]
async fn with_no_credentials_nothing_is_sent_and_the_error_says_what_to_set() {
    let server = Mock::empty_bucket();
    let user = User::of(&server)
        .set("AWS_EC2_METADATA_SERVICE_ENDPOINT", &server.url)
        .set("AWS_EC2_METADATA_DISABLED", "True");
    let error = user.list_s3().await.unwrap_err();
    assert_error(&error, Denied, "no AWS credentials found; set AWS_ACCESS");
    assert!(server.requests().is_empty());
}

#[tokio::test]
async fn a_broken_source_is_reported_although_a_later_one_would_work() {
    let variables = [
        ("AWS_ACCESS_KEY_ID", Denied, "AWS_SECRET_ACCESS_KEY is not"),
        ("AWS_WEB_IDENTITY_TOKEN_FILE", Denied, "AWS_ROLE_ARN is not"),
        ("AWS_PROFILE", Invalid, "no AWS profile \"x\""),
    ];
    let server = Mock::empty_bucket();
    let user = || User::of(&server).set("AWS_CONTAINER_CREDENTIALS_FULL_URI", &server.url);
    for (name, kind, words) in variables {
        let error = user().set(name, "x").list_s3().await.unwrap_err();
        assert_error(&error, kind, words);
    }
    let odd_key = "aws_access_key_id = é\naws_secret_access_key = hush";
    let profiles = [
        ("aws_secret_access_key = hush", Denied, "_key_id is not"),
        (odd_key, Denied, "not ASCII"),
        ("[hush", Invalid, "config: it is not in INI form"),
        ("credential_process = /no/such", Denied, "run /no/such"),
        ("role_arn = r", Denied, "needs either source_profile"),
        ("role_arn = r\nsource_profile = x", Invalid, "profile \"x\""),
        ("role_arn = r\nsource_profile = default", Denied, "back to"),
        ("role_arn = r\nmfa_serial = 1", Denied, "MFA"),
        ("sso_account_id = 1", Denied, "aws sso login"),
    ];
    for (keys, kind, words) in profiles {
        let user = user();
        user.write(".aws/config", format!("[default]\n{keys}\n"));
        assert_error(&user.list_s3().await.unwrap_err(), kind, words);
    }
    let scripts = [
        ("echo vault is sealed >&2; exit 3", "3: vault is sealed"),
        ("echo '\"hush\"'", "failed to parse"),
        (&printing_keys("", ""), "the key is empty"),
    ];
    for (script, words) in scripts {
        let user = user();
        use_script(&user, script);
        assert_error(&user.list_s3().await.unwrap_err(), Denied, words);
    }
    assert!(server.requests().is_empty());
}

#[tokio::test]
async fn a_credential_process_runs_again_only_when_its_keys_are_about_to_expire() {
    let server = Mock::empty_bucket();
    let user = User::of(&server);
    let in_an_hour = jiff::Timestamp::now() + jiff::SignedDuration::from_hours(1);
    use_script(&user, &printing_keys("FIRST", &in_an_hour.to_string()));
    let storage = user.s3().await;
    names(&*storage).await.unwrap();

    use_script(&user, &printing_keys("SECOND", "2999-01-01T00:00:00Z"));
    for (seconds, id) in [(3000, "FIRST"), (450, "SECOND")] {
        advance_clock(seconds).await;
        names(&*storage).await.unwrap();
        assert_eq!(server.last().signer().0, id);
    }
}

#[tokio::test]
async fn expired_keys_give_a_retryable_error_until_the_file_has_new_ones() {
    let server = Mock::start(|request, earlier| match (request.signer().0, earlier) {
        ("OLD", 1..) => Response::error(400, "ExpiredToken", "hush"),
        _ => Response::listing(&[], ""),
    });
    let user = User::of(&server);
    user.write(".aws/credentials", profile("default", "OLD"));
    let storage = user.s3().await;
    names(&*storage).await.unwrap();
    let error = names(&*storage).await.unwrap_err();
    assert_error(&error, Unavailable, "the AWS profile default) has expired");

    user.write(".aws/credentials", "");
    assert_error(&names(&*storage).await.unwrap_err(), Unavailable, "renew");
    user.write(".aws/credentials", profile("default", "NEW"));
    names(&*storage).await.unwrap();
    assert_eq!(server.last().signer().0, "NEW");
}

#[tokio::test]
async fn a_key_file_is_read_again_and_the_old_keys_are_kept_while_it_is_empty() {
    let (server, container) = (Mock::empty_bucket(), crate::aws_roles::role_server());
    let user = User::of(&server).set("AWS_CONTAINER_CREDENTIALS_FULL_URI", &container.url);
    user.write(".aws/credentials", profile("default", "OLD"));
    let storage = user.s3().await;
    let versions = [(String::new(), "OLD"), (profile("default", "NEW"), "NEW")];
    for (file, id) in versions {
        user.write(".aws/credentials", file);
        advance_clock(301).await;
        names(&*storage).await.unwrap();
        assert_eq!(server.last().signer().0, id);
    }
}
