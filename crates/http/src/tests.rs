use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use axum::Router;
use axum::extract::Request;
use axum::routing::{any, post};
use futures_util::FutureExt;
use futures_util::future::join_all;
use handoff_core::config::{Auth, Setting};
use handoff_core::failure::Class;
use serde::Deserialize;
use serde_json::json;
use tokio::io::AsyncReadExt;
use tokio::net::TcpListener;

use crate::*;

#[derive(Deserialize)]
struct Endpoint {
    url: Setting,
    #[serde(default)]
    headers: BTreeMap<String, Setting>,
    auth: Option<Auth>,
    timeout_ms: Option<u64>,
}

fn client(yaml: &str) -> Result<Client, String> {
    #[expect(deprecated, reason = "ring is the provider that the programs use")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let Endpoint {
        url,
        headers,
        auth,
        timeout_ms,
    } = &serde_saphyr::from_str(yaml).unwrap();
    let timeout = Duration::from_millis(timeout_ms.unwrap_or(30_000));
    Client::new(Settings {
        url,
        headers,
        variables: &[],
        auth: auth.as_ref(),
        ca_file: None,
        client_certificate: None,
        timeout,
        reply_limit: 500,
    })
    .map_err(|error| error.to_string())
}

async fn listen() -> (TcpListener, String) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    (listener, url)
}

async fn serve(router: Router) -> String {
    let (listener, url) = listen().await;
    tokio::spawn(axum::serve(listener, router).into_future());
    url
}

async fn call(client: &Client) -> Result<Reply, CallError> {
    client
        .send(
            Method::POST,
            &client.url(&(), &[]).await?,
            client.headers(&(), &[]).await?,
            Some("{}".into()),
        )
        .await
}

async fn reply_from(router: Router) -> Reply {
    call(&client(&format!("url: {}", serve(router).await)).unwrap())
        .await
        .unwrap()
}

#[test]
fn mistakes_are_refused_at_start() {
    for (yaml, cause) in [
        ("url: 'https://{{ .a }}/x'", "cannot choose"),
        ("url: 'https://erp.test{{ .a }}'", "cannot choose"),
        ("url: 'https://erp.test:{{ .a }}/'", "cannot choose"),
        ("url: 'https:///{{ .a }}'", "cannot choose"),
        ("url: '{{ .a }}'", "cannot choose"),
        ("url: 'ftp://erp.test/{{ .a }}'", "https://"),
        ("url: 'https://erp.test/{{ $a }}'", "no variable $a"),
        (
            "{url: 'http://erp.test', headers: {'a b': c}}",
            "cannot name a header",
        ),
        (
            "{url: 'http://erp.test', headers: {a: \"b\\nc\"}}",
            "control character",
        ),
        (
            "{url: 'http://erp.test', headers: {Authorization: a}, auth: {bearer: b}}",
            "one or the other",
        ),
    ] {
        assert!(client(yaml).err().unwrap().contains(cause), "{yaml}");
    }
    assert_eq!(
        client("url: 'http://erp.test:81/{{ .a }}?b={{ .b }}'")
            .unwrap()
            .host(),
        "erp.test:81"
    );
}

#[test]
fn values_stay_text() {
    assert_eq!(
        url_template::escape("http://h/", "a/../é?#%2e &").unwrap(),
        "a%2F..%2F%C3%A9%3F%23%252e%20%26"
    );
    for value in ["", ".", ".."] {
        assert!(url_template::escape("http://h/", value).is_err());
        assert_eq!(url_template::escape("http://h/?q=", value).unwrap(), value);
    }
    assert!(headers::escape("", "a\r\nb: c").is_err());
}

#[tokio::test]
async fn links_and_redirects_do_not_lead_to_another_server() {
    let elsewhere = serve(Router::new().fallback(async || "reached")).await;
    let location = [("location", elsewhere.clone())];
    let url =
        serve(Router::new().fallback(async || (StatusCode::TEMPORARY_REDIRECT, location))).await;
    let client = client(&format!("url: {url}/a/b")).unwrap();
    assert!(
        call(&client)
            .await
            .unwrap()
            .failure()
            .error
            .starts_with("HTTP 307")
    );
    let from = client.url(&(), &[]).await.unwrap();
    assert_eq!(
        client.follow(&from, "c?page=2").unwrap().as_str(),
        format!("{url}/a/c?page=2")
    );
    for link in [
        &elsewhere,
        &elsewhere.replace("http:", ""),
        &url.replace("http:", "https:"),
    ] {
        assert!(client.follow(&from, link).is_err(), "{link}");
    }
    assert!(
        client
            .send(
                Method::GET,
                &elsewhere.parse().unwrap(),
                HeaderMap::new(),
                None
            )
            .await
            .is_err()
    );
}

#[tokio::test]
async fn a_refusal_is_quoted_without_what_it_echoes() {
    let echo = async |request: Request| {
        let uri = request.uri();
        let headers = request.headers();
        assert_eq!(headers["authorization"], "Basic bWU6cHcvMQ==");
        let said = format!(
            "bad name; {uri} {:?} key-123456 pw\\/1 pw/1",
            headers["authorization"]
        );
        (StatusCode::BAD_REQUEST, said)
    };
    let url = serve(Router::new().fallback(echo)).await;
    let rest = "headers: {x-key: Token key-123456}, auth: {basic: {user: me, password: pw/1}}";
    let failure = call(&client(&format!("{{url: '{url}/hook/T0?sig=abc', {rest}}}")).unwrap())
        .await
        .unwrap()
        .failure();
    assert_eq!(
        (failure.class, &*failure.error),
        (Class::Permanent, "HTTP 400 Bad Request")
    );
    assert_eq!(
        failure.excerpt.unwrap().replace("[redacted]", "*"),
        r#"bad name; *?* "*" * * *"#
    );
}

#[tokio::test]
async fn retry_after_is_seconds_or_a_date_by_the_servers_clock() {
    for (value, seconds) in [
        ("7", Some(7)),
        ("Sun, 06 Nov 1994 08:50:07 GMT", Some(30)),
        ("99999", Some(3600)),
        ("soon", None),
    ] {
        let headers = [
            ("retry-after", value),
            ("date", "Sun, 06 Nov 1994 08:49:37 GMT"),
        ];
        let busy =
            Router::new().fallback(move || async move { (StatusCode::TOO_MANY_REQUESTS, headers) });
        let failure = reply_from(busy).await.failure();
        assert_eq!(
            (failure.class, failure.retry_after),
            (Class::Outage, seconds.map(Duration::from_secs))
        );
    }
}

#[tokio::test]
async fn a_long_body_is_cut_and_says_so() {
    for (length, is_cut) in [(500, false), (501, true)] {
        let reply =
            reply_from(Router::new().fallback(move || async move { "1".repeat(length) })).await;
        assert_eq!(
            (reply.body.len(), reply.is_cut, reply.json().is_err()),
            (500, is_cut, is_cut)
        );
    }
}

#[tokio::test]
async fn only_a_request_that_may_have_been_sent_has_an_unknown_outcome() {
    let unused = tokio::net::TcpSocket::new_v4().unwrap();
    unused.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let refusing = format!("http://{}", unused.local_addr().unwrap());
    let (_listener, silent) = listen().await;
    let (listener, hanging_up) = listen().await;
    tokio::spawn(async move { listener.accept().await.unwrap().0.read_u8().await });
    let no_handshake = silent.replace("http:", "https:");
    for (url, class) in [
        (refusing, Class::Outage),
        (no_handshake, Class::Outage),
        (silent, Class::Retryable),
        (hanging_up, Class::Retryable),
    ] {
        let error = call(&client(&format!("{{url: '{url}/hush', timeout_ms: 2000}}")).unwrap())
            .await
            .unwrap_err();
        assert_eq!(
            (error.failure.class, error.outcome_unknown),
            (class, class == Class::Retryable),
            "{error:?}"
        );
        assert!(
            error.failure.error.contains("127.0.0.1") && !error.failure.error.contains("hush"),
            "{error:?}"
        );
    }
}

/// A client of an API that accepts tokens numbered `first_good` and up, and the count of token
/// requests.
async fn oauth(
    settings: &str,
    expires_in: &'static str,
    first_good: usize,
) -> (Client, Arc<AtomicUsize>) {
    let requests = Arc::new(AtomicUsize::new(0));
    let count = requests.clone();
    let token = move |headers: HeaderMap, form: String| async move {
        let number = count.fetch_add(1, SeqCst) + 1;
        let is_known = match headers.get("authorization") {
            Some(basic) => basic == "Basic aWQ6cyUyNg==" && form == "grant_type=client_credentials",
            None => {
                form == "grant_type=client_credentials&scope=a+b&client_id=id&client_secret=s%26"
            }
        };
        if !is_known {
            let refusal = json!({"error": "invalid_client"});
            return (StatusCode::BAD_REQUEST, refusal.to_string());
        }
        let token = json!({"access_token": number.to_string(), "expires_in": expires_in});
        (StatusCode::OK, token.to_string())
    };
    let api = move |headers: HeaderMap| async move {
        let number: usize = headers["authorization"].to_str().unwrap()["Bearer ".len()..]
            .parse()
            .unwrap();
        if number >= first_good {
            StatusCode::OK
        } else {
            StatusCode::UNAUTHORIZED
        }
    };
    let url = serve(
        Router::new()
            .route("/token", post(token))
            .route("/", any(api)),
    )
    .await;
    let auth = format!(
        "{{oauth: {{token_url: '{url}/token', client_id: id, client_secret: 's&', {settings}}}}}"
    );
    (
        client(&format!("{{url: '{url}', auth: {auth}}}")).unwrap(),
        requests,
    )
}

#[tokio::test]
async fn concurrent_calls_share_a_token_and_its_renewal() {
    let (client, requests) = oauth("scope: a b", "3600", 2).await;
    for reply in join_all((0..10).map(|_| call(&client))).await {
        assert_eq!(reply.unwrap().status, StatusCode::OK);
    }
    assert_eq!(requests.load(SeqCst), 2);
}

#[tokio::test]
async fn a_token_is_renewed_when_it_expires_and_once_when_it_is_refused() {
    let (client, requests) = oauth("client_auth: basic", "0", 1).await;
    for expected in [1, 2] {
        assert_eq!(
            (call(&client).await.unwrap().status, requests.load(SeqCst)),
            (StatusCode::OK, expected)
        );
    }
    let (client, requests) = oauth("client_auth: basic", "3600", 99).await;
    assert_eq!(
        (
            call(&client).await.unwrap().failure().class,
            requests.load(SeqCst)
        ),
        (Class::Outage, 2)
    );
}

#[tokio::test]
async fn a_refused_login_is_one_request_and_an_outage() {
    let (client, requests) = oauth("scope: wrong", "3600", 1).await;
    for error in join_all((0..10).map(|_| call(&client)))
        .await
        .into_iter()
        .map(Result::unwrap_err)
    {
        assert_eq!(
            (error.failure.class, error.outcome_unknown),
            (Class::Outage, false)
        );
        assert!(error.failure.error.contains("invalid_client"), "{error:?}");
    }
    assert_eq!(requests.load(SeqCst), 1);
}

#[tokio::test]
async fn limits_hold_back_the_next_call() {
    let two_at_once = Limits::new(None, 2.try_into().ok());
    let first = two_at_once.turn().await;
    let _second = two_at_once.turn().await;
    assert!(two_at_once.turn().now_or_never().is_none());
    drop(first);
    assert!(two_at_once.turn().now_or_never().is_some());

    let hourly = Limits::new("1/h".parse().ok(), None);
    drop(hourly.turn().await);
    assert!(hourly.turn().now_or_never().is_none());
}

#[test]
fn the_standard_webhooks_library_accepts_our_signature() {
    let secret = "whsec_aGFuZG9mZiB0ZXN0IHNpZ25pbmcga2V5IQ==";
    let signer = |secret| Signer::new(&serde_saphyr::from_str(secret).unwrap());
    let body = "{\"name\":\"é\"}".as_bytes();
    let mut headers = HeaderMap::new();
    signer(secret)
        .unwrap()
        .sign("key", body, &mut headers)
        .unwrap();
    let receiver = standardwebhooks::Webhook::new(secret).unwrap();
    receiver.verify(body, &headers).unwrap();
    assert!(receiver.verify(b"{}", &headers).is_err());
    assert!(signer("hunter2").is_err());
}
