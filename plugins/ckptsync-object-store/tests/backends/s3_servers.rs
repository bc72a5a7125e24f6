//! Tests for the ways in which S3 servers differ: regions, checksums and missing features.

use ckptsync_core::{ErrorKind, UploadPart};

use crate::mock::{CLOSED_PORT, Mock, Request, Response, User, open};
use crate::operations::{assert_error, key, names};

const CRC: &str = "x-amz-checksum-crc64nvme";
const ALGORITHM: &str = "x-amz-checksum-algorithm";

fn moved_to(region: &str) -> Response {
    Response::error(301, "PermanentRedirect", "").header("x-amz-bucket-region", region)
}

/// For each request, whether it had the CRC and whether it had an MD5.
fn checksums(server: &Mock) -> Vec<(bool, bool)> {
    let has = |request: &Request, name| !request.header(name).is_empty();
    let both = |request| (has(request, CRC), has(request, "content-md5"));
    server.requests().iter().map(both).collect()
}

async fn put_twice(server: &Mock) {
    let storage = User::of(server).with_keys().s3().await;
    for _ in 0..2 {
        storage.put(&key("a"), "123456789".into()).await.unwrap();
    }
}

#[tokio::test]
async fn a_wrong_region_is_followed_once_and_remembered() {
    let in_the_body = "<Error><Code>AuthorizationHeaderMalformed</Code>\
                       <Region>eu-west-3</Region></Error>";
    for error_response in [moved_to("eu-west-3"), Response::new(400, in_the_body)] {
        let server = Mock::start(move |request, _| match request.signer().1 {
            "eu-west-3" => Response::new(200, ""),
            _ => error_response.clone(),
        });
        put_twice(&server).await;
        let requests = server.requests();
        let regions: Vec<_> = requests.iter().map(|request| request.signer().1).collect();
        assert_eq!(regions, ["us-east-1", "eu-west-3", "eu-west-3"]);
        assert_eq!(requests[1].body, "123456789");
    }
}

#[tokio::test]
async fn a_redirect_that_cannot_be_followed_fails_the_write_and_names_the_region() {
    let cases = [
        (moved_to("eu-west-3"), "set AWS_REGION=eu-west-3", 2),
        (moved_to("example.com/"), "PermanentRedirect", 1),
        (
            Response::new(302, "").header("location", CLOSED_PORT),
            "302",
            1,
        ),
    ];
    for (response, words, requests) in cases {
        let server = Mock::always(response);
        let storage = User::of(&server).with_keys().s3().await;
        let error = storage.put(&key("a"), "1".into()).await.unwrap_err();
        assert_error(&error, ErrorKind::Invalid, words);
        assert_eq!(server.requests().len(), requests);
    }
}

#[tokio::test]
async fn md5_stops_once_the_server_has_echoed_the_crc() {
    let server = Mock::start(|request, _| Response::new(200, "").header(CRC, request.header(CRC)));
    put_twice(&server).await;
    assert_eq!(checksums(&server), [(true, true), (true, false)]);
    let first = &server.requests()[0];
    // The published check values of both algorithms.
    assert_eq!(first.header(CRC), "rosUhgp5mIg=");
    assert_eq!(first.header("content-md5"), "JfnnlDI7RTiF9RgfG2JNCw==");
    assert_eq!(first.header("x-amz-content-sha256"), "UNSIGNED-PAYLOAD");
    assert_eq!(first.header("content-length"), "9");
    assert!(first.header("authorization").contains(CRC));
}

#[tokio::test]
async fn a_server_that_ignores_the_crc_always_gets_md5() {
    let server = Mock::always(Response::new(200, ""));
    put_twice(&server).await;
    assert_eq!(checksums(&server), [(true, true), (true, true)]);
}

#[tokio::test]
async fn a_server_that_refuses_the_crc_gets_md5_alone() {
    let error_responses = [
        Response::error(400, "InvalidArgument", "Invalid checksum provided."),
        Response::error(400, "InvalidArgument", "Unsupported header 'x-amz-…'"),
        Response::error(501, "NotImplemented", ""),
    ];
    for error_response in error_responses {
        let server = Mock::start(move |request, _| match request.header(CRC) {
            "" => Response::new(200, ""),
            _ => error_response.clone(),
        });
        put_twice(&server).await;
        let expected = [(true, true), (false, true), (false, true)];
        assert_eq!(checksums(&server), expected);
    }
}

#[tokio::test]
async fn a_part_that_the_server_did_not_check_is_failed_and_then_sent_with_md5() {
    let server = Mock::always(
        Response::new(200, "<R><UploadId>id</UploadId></R>").header(ALGORITHM, "CRC64NVME"),
    );
    let (storage, a) = (User::of(&server).with_keys().s3().await, key("a"));
    let upload = storage.start_multipart(&a).await.unwrap();
    let send = || storage.put_part(&a, &upload, UploadPart::new(0, 0), "1".into());
    assert_error(&send().await.unwrap_err(), ErrorKind::Unavailable, "sum");
    send().await.unwrap();
    assert_eq!(checksums(&server)[1..], [(true, false), (true, true)]);
}

#[tokio::test]
async fn many_objects_are_deleted_a_thousand_at_a_time() {
    let server = Mock::always(Response::new(200, "<DeleteResult/>"));
    let storage = User::of(&server).with_keys().s3().await;
    let keys: Vec<_> = (0..1001).map(|number| key(&number.to_string())).collect();
    storage.delete_many(&keys).await.unwrap();
    let count = |request: &Request| request.body.matches("<Key>").count();
    let mut counts: Vec<_> = server.requests().iter().map(count).collect();
    counts.sort();
    assert_eq!(counts, [1, 1000]);
}

#[tokio::test]
async fn a_server_without_bulk_delete_gets_single_deletes() {
    let server = Mock::start(|request, _| match request.method.as_str() {
        "DELETE" => Response::new(204, ""),
        _ => Response::error(501, "NotImplemented", ""),
    });
    let storage = User::of(&server).with_keys().s3().await;
    storage.delete_many(&[key("a"), key("b")]).await.unwrap();
    let mut targets: Vec<_> = server
        .requests()
        .into_iter()
        .map(|request| request.target)
        .collect();
    targets.sort();
    assert_eq!(targets, ["/ml/run/a", "/ml/run/b", "/ml?delete"]);
}

#[tokio::test]
async fn the_limits_on_parts_are_those_of_s3() {
    let storage = User::of(&Mock::empty_bucket()).with_keys().s3().await;
    let limits = storage.capabilities().multipart.unwrap();
    assert_eq!(
        (limits.min_part_size, limits.max_part_size),
        (5 * 1024 * 1024, 5 * 1024 * 1024 * 1024)
    );
    assert_eq!(limits.max_parts, 10_000);
}

#[tokio::test]
async fn the_most_specific_setting_of_endpoint_and_region_wins() {
    let server = Mock::empty_bucket();
    let url = &server.url;
    let mut user = User::new().with_keys();
    let profiles = [
        format!("endpoint_url = {url}/1"),
        format!("endpoint_url = {url}/1\ns3 =\n  endpoint_url = {url}/2"),
        format!("endpoint_url = {url}/1\nservices = x\n[services x]\ns3 =\n  endpoint_url={url}/3"),
    ];
    // Without this, a misread profile could send a request to Amazon.
    user.write("ca.pem", "nothing is trusted, so no https request is made");
    user = user.set("AWS_CA_BUNDLE", "~/ca.pem");
    for profile in profiles {
        user.write(".aws/config", format!("[default]\nregion = a\n{profile}\n"));
        user.list_s3().await.unwrap();
    }
    let variables = [
        ("AWS_ENDPOINT_URL", "4", "AWS_DEFAULT_REGION", "b"),
        ("AWS_ENDPOINT_URL_S3", "5", "AWS_REGION", "c"),
    ];
    for (endpoint, path, name, region) in variables {
        user = user.set(endpoint, &format!("{url}/{path}/"));
        user = user.set(name, region);
        user.list_s3().await.unwrap();
    }
    let config = user.s3_config().with_endpoint(format!("{url}/6"));
    let storage = open(config.with_region("d"), "s3://ml").await.unwrap();
    names(&*storage).await.unwrap();

    let describe = |request: &Request| format!("{} {}", &request.target[1..5], request.signer().1);
    let requests: Vec<_> = server.requests().iter().map(describe).collect();
    let expected = ["1/ml a", "2/ml a", "3/ml a", "4/ml b", "5/ml c", "6/ml d"];
    assert_eq!(requests, expected);
}

#[tokio::test]
async fn listed_names_are_decoded_only_if_the_server_says_that_it_encoded_them() {
    for (encoding, expected) in [
        ("<EncodingType>url</EncodingType>", "a b+\u{fffe}"),
        ("", "a+b%2B%EF%BF%BE"),
    ] {
        let server = Mock::always(Response::listing(&["run/a+b%2B%EF%BF%BE"], encoding));
        let storage = User::of(&server).with_keys().s3().await;
        assert_eq!(names(&*storage).await.unwrap(), [expected]);
        assert!(server.last().target.contains("encoding-type=url"));
    }
}
