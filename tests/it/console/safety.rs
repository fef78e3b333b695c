//! Who gets in, and what is never shown.

use super::*;

async fn status(console: &Console, method: Method, path: &str, headers: &[(&str, &str)]) -> u16 {
    let request = headers
        .iter()
        .fold(console.request(method, path), |it, (name, value)| {
            it.header(*name, *value)
        });
    request.send().await.unwrap().status().as_u16()
}

/// The answer to a sign-in link, which a client would otherwise follow.
async fn sign_in(console: &Console, query: &str, host: &str) -> reqwest::header::HeaderMap {
    let client = reqwest::Client::builder()
        .no_proxy()
        .tls_certs_only([])
        .redirect(reqwest::redirect::Policy::none());
    let request = client
        .build()
        .unwrap()
        .get(format!("{}/sign-in?{query}", console.url));
    request
        .header("host", host)
        .send()
        .await
        .unwrap()
        .headers()
        .clone()
}

#[tokio::test]
async fn only_a_token_from_the_consoles_own_site_gets_in() {
    let settings = "console: {url: 'https://handoff.example.com', user_header: X-Forwarded-Email, ";
    let world = World::new(&file("").replace("console: {", settings)).await;
    be_strict(&world);
    refused_account(&world, "Acme");
    let _handoff = world.run();
    let console = Console::start(&world).await;
    let id = console.cases(1).await[0]["id"].to_string();
    assert!(!(console.link.clone() + &console.process.log()).contains(TOKEN));

    let (operator, viewer) = (format!("Bearer {TOKEN}"), format!("Bearer {VIEWER_TOKEN}"));
    let (operator, viewer) = (("authorization", &*operator), ("authorization", &*viewer));
    let proxied = ("x-forwarded-email", "admin@example.com");
    for path in [
        "/",
        "/cases",
        "/nowhere",
        "/api/v1/status",
        "/api/v1/cases.csv",
        "/api/v1/openapi.json",
    ] {
        for headers in [
            &[][..],
            &[("authorization", "Bearer ")],
            &[("authorization", "Bearer guess")],
            &[proxied],
        ] {
            assert_eq!(
                status(&console, Method::GET, path, headers).await,
                401,
                "{path} {headers:?}"
            );
        }
    }
    for (host, wanted) in [
        ("localhost:8080", 200),
        ("handoff.example.com", 200),
        ("other.example.com", 403),
    ] {
        assert_eq!(
            status(&console, Method::GET, "/", &[viewer, ("host", host)]).await,
            wanted,
            "{host}"
        );
    }

    let answer = sign_in(
        &console,
        &format!("token={TOKEN}&next=//other.example.com"),
        "handoff.example.com",
    )
    .await;
    assert_eq!(answer["location"], "/");
    assert!(
        answer["content-security-policy"]
            .to_str()
            .unwrap()
            .starts_with("default-src 'none'")
    );
    let cookie = answer["set-cookie"].to_str().unwrap();
    assert!(
        cookie.ends_with("HttpOnly; SameSite=Lax; Secure") && !cookie.contains(TOKEN),
        "{cookie}"
    );
    let cookie = ("cookie", cookie.split(';').next().unwrap());
    let skip = format!("/api/v1/cases/{id}/skip");
    for headers in [
        &[viewer][..],
        &[cookie],
        &[cookie, ("origin", "https://other.example.com")],
        &[cookie, ("origin", "null")],
        &[cookie, ("sec-fetch-site", "same-site")],
        &[operator, ("sec-fetch-site", "cross-site")],
    ] {
        for path in [&*skip, "/routes/erp"] {
            assert_eq!(
                status(&console, Method::POST, path, headers).await,
                403,
                "{path} {headers:?}"
            );
        }
    }
    assert_eq!(console.get("/actions").await, json!([]));

    let headers = [cookie, ("origin", "https://handoff.example.com"), proxied];
    assert_eq!(status(&console, Method::POST, &skip, &headers).await, 202);
    let case = console
        .until(&format!("/cases/{id}"), |it| it["state"] == "SKIPPED")
        .await;
    assert_eq!(case["history"][1]["who"], "admin@example.com");
}

/// All that the console shows of the one case, with a repair's preview.
async fn everything_shown(world: &World) -> String {
    let record = refused_account(world, "Hush Holdings");
    world
        .receiver
        .respond(|request| Reply::status(422).body(&request.body));
    let _handoff = world.run();
    let console = Console::start(world).await;
    let id = console.cases(1).await[0]["id"].to_string();
    let repair = json!({"set": {"Rating": "Hot"}, "dryRun": true});
    let (status, preview) = console
        .call(Method::POST, &format!("/cases/{id}/repair"), Some(&repair))
        .await;
    assert_eq!(
        (status, &preview["plan"]["request"]["method"]),
        (200, &json!("POST")),
        "{preview}"
    );
    let mut shown = preview.to_string();
    let paths = format!(
        "/ /cases /cases/{id} /cases/{id}/repair /records?q={record} /routes/erp /sources/accounts /api/v1/status \
         /api/v1/cases.csv /api/v1/cases/{id} /api/v1/cases/{id}/advice /api/v1/sources/accounts"
    );
    for path in paths.split(' ') {
        let response = console
            .request(Method::GET, path)
            .bearer_auth(TOKEN)
            .send()
            .await
            .unwrap();
        shown += &response.error_for_status().unwrap().text().await.unwrap();
    }
    shown
}

#[tokio::test]
async fn no_secret_is_shown() {
    let route = "transform: '{name: .fields.Name, key: \"bearer-s3cret\"}', \
                 to: {http: {url: '$RECEIVER/in?key=query-s3cret', auth: {bearer: bearer-s3cret}, \
                 headers: {X-Key: 'header-s3cret {{ .recordId }}'}}}";
    let world = World::new(&file("").replace("to: {http: {url: $RECEIVER}}", route)).await;
    let shown = everything_shown(&world).await;
    assert!(shown.contains("Hush Holdings"));
    for secret in ["-s3cret", TOKEN, VIEWER_TOKEN, handoff_sim::CLIENT_SECRET] {
        assert!(!shown.contains(secret), "{secret}");
    }
}

#[tokio::test]
async fn values_that_cases_may_not_hold_are_not_shown_although_the_journal_has_them() {
    let world = World::new(&file("hospital: {payload: ids}")).await;
    let shown = everything_shown(&world).await;
    assert!(shown.contains("keeps field values out of cases") && !shown.contains("Hush"));
}
