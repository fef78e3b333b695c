use std::fs;
use std::process::Command;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use handoff_sim::{CLIENT_ID, CLIENT_SECRET, Options, Sim, USERNAME};
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::support::{Process, http_client};

async fn login(sim: &Sim, form: &[(&str, &str)]) -> Value {
    let response = http_client()
        .post(sim.login_url() + "/services/oauth2/token")
        .form(form)
        .send()
        .await
        .unwrap();
    let status = response.status();
    let body: Value = response.json().await.unwrap();
    assert_eq!(status, if body["error"].is_null() { 200 } else { 400 });
    body
}

#[tokio::test]
async fn client_credentials_give_a_token_that_lasts_until_it_is_revoked() {
    let sim = Sim::start(Options::default()).unwrap();
    let form = |secret| {
        [
            ("grant_type", "client_credentials"),
            ("client_id", CLIENT_ID),
            ("client_secret", secret),
        ]
    };
    assert_eq!(login(&sim, &form("wrong")).await["error"], "invalid_client");
    let session = login(&sim, &form(CLIENT_SECRET)).await;
    let userinfo = || {
        let request = http_client().get(sim.login_url() + "/services/oauth2/userinfo");
        request
            .bearer_auth(session["access_token"].as_str().unwrap())
            .send()
    };
    assert_eq!(
        userinfo().await.unwrap().json::<Value>().await.unwrap()["organization_id"],
        sim.org_id()
    );
    sim.revoke_tokens();
    assert_eq!(userinfo().await.unwrap().status(), 403);
    sim.faults(|faults| faults.refuse_logins = true);
    assert_eq!(
        login(&sim, &form(CLIENT_SECRET)).await["error"],
        "invalid_grant"
    );
}

#[tokio::test]
async fn an_assertion_needs_the_right_key_and_claims() {
    let sim = Sim::start(Options::default()).unwrap();
    let dir = tempfile::tempdir().unwrap();
    let openssl = async |arguments: &str| {
        Process::run(
            Command::new("openssl")
                .args(arguments.split(' '))
                .current_dir(&dir),
        )
        .await
        .success()
    };
    openssl("genrsa -out trusted.pem 2048").await;
    openssl("genrsa -out other.pem 2048").await;
    sim.trust_jwt_key(&openssl("pkey -in trusted.pem -pubout").await)
        .unwrap();
    let now = Timestamp::now().as_second();
    let refusal = async |key: &str, claim: &str, value: Value| {
        let mut claims = json!({"iss": CLIENT_ID, "sub": USERNAME, "aud": "https://login.salesforce.com", "exp": now + 180});
        claims[claim] = value;
        let signed = [json!({"alg": "RS256"}), claims]
            .map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string()))
            .join(".");
        fs::write(dir.path().join("signed"), &signed).unwrap();
        openssl(&format!(
            "dgst -sha256 -sign {key}.pem -out signature signed"
        ))
        .await;
        let signature =
            BASE64_URL_SAFE_NO_PAD.encode(fs::read(dir.path().join("signature")).unwrap());
        let assertion = format!("{signed}.{signature}");
        let form = [
            ("grant_type", "urn:ietf:params:oauth:grant-type:jwt-bearer"),
            ("assertion", &assertion),
        ];
        login(&sim, &form).await["error"].clone()
    };

    assert_eq!(
        refusal("trusted", "sub", json!(USERNAME)).await,
        Value::Null
    );
    assert_eq!(
        refusal("other", "sub", json!(USERNAME)).await,
        "invalid_grant"
    );
    assert_eq!(
        refusal("trusted", "iss", json!("other")).await,
        "invalid_client_id"
    );
    for (claim, value) in [
        ("sub", json!("other")),
        ("aud", json!(sim.login_url())),
        ("exp", json!(now - 1)),
    ] {
        assert_eq!(
            refusal("trusted", claim, value).await,
            "invalid_grant",
            "{claim}"
        );
    }
}
