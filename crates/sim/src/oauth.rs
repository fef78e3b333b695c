//! OAuth: the client credentials and JWT bearer flows, userinfo and revocation.

use std::collections::{HashMap, HashSet};

use axum::extract::{self, Form};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use jiff::Timestamp;
use ring::signature::{RSA_PKCS1_2048_8192_SHA256, UnparsedPublicKey};
use rustls::pki_types::SubjectPublicKeyInfoDer;
use rustls::pki_types::pem::PemObject;
use serde_json::{Value, json};

use crate::org::{State, USER_ID};
use crate::{Call, Error, Org, Result};

/// The consumer key that the org accepts.
pub const CLIENT_ID: &str = "sim-client-id";
/// The consumer secret that the org accepts.
pub const CLIENT_SECRET: &str = "sim-client-secret";
/// The user that a JWT assertion must name.
pub const USERNAME: &str = "integration@example.com";

/// What precedes the RSA key itself in a SubjectPublicKeyInfo, for any key of 2,048 to 8,192 bits.
const RSA_KEY_OFFSET: usize = 24;

#[derive(Default)]
pub(crate) struct Sessions {
    tokens: HashSet<String>,
    jwt_key: Vec<u8>,
}

impl Sessions {
    pub fn is_live(&self, token: &str) -> bool {
        self.tokens.contains(token)
    }

    pub fn admits(&self, headers: &HeaderMap) -> bool {
        let token = headers
            .get(header::AUTHORIZATION)
            .and_then(|value| value.to_str().ok()?.strip_prefix("Bearer "));
        token.is_some_and(|token| self.is_live(token))
    }
}

impl Org {
    /// A live access token, without a login.
    pub fn issue_token(&self) -> String {
        self.lock().issue_token()
    }

    /// Open streams flow on, as they do in Salesforce. Every new call needs a new token.
    pub fn revoke_tokens(&self) {
        self.lock().sessions.tokens.clear();
    }

    /// Accepts JWT assertions signed by this RSA key, given as `openssl pkey -pubout` prints it.
    pub fn trust_jwt_key(&self, public_key_pem: &str) -> Result<()> {
        let info = SubjectPublicKeyInfoDer::from_pem_slice(public_key_pem.as_bytes()).ok();
        let key = info.as_deref().and_then(|info| info.get(RSA_KEY_OFFSET..));
        self.lock().sessions.jwt_key = key
            .ok_or_else(|| Error::new("INVALID_KEY", "expected a PEM PUBLIC KEY"))?
            .into();
        Ok(())
    }
}

pub(crate) fn routes() -> Router<Org> {
    Router::new()
        .route("/services/oauth2/token", post(token))
        .route("/services/oauth2/userinfo", get(userinfo))
        .route("/services/oauth2/revoke", post(revoke))
}

type Parameters = HashMap<String, String>;
/// `error` and `error_description`.
type Refusal = (&'static str, &'static str);

async fn token(extract::State(org): extract::State<Org>, Form(form): Form<Parameters>) -> Response {
    let mut state = org.lock();
    state.count(Call::Token);
    if let Err((error, description)) = state.check_grant(&form) {
        return (
            StatusCode::BAD_REQUEST,
            Json(json!({"error": error, "error_description": description})),
        )
            .into_response();
    }
    Json(json!({
        "access_token": state.issue_token(),
        "instance_url": state.instance_url,
        "id": state.identity_url(),
        "token_type": "Bearer",
        "scope": "api",
        "issued_at": Timestamp::now().as_millisecond().to_string(),
    }))
    .into_response()
}

async fn userinfo(extract::State(org): extract::State<Org>, headers: HeaderMap) -> Response {
    let state = org.lock();
    if !state.sessions.admits(&headers) {
        return (StatusCode::FORBIDDEN, "Bad_OAuth_Token").into_response();
    }
    let sub = state.identity_url();
    let org_id = &state.org_id;
    Json(json!({"sub": sub, "user_id": USER_ID, "organization_id": org_id, "preferred_username": USERNAME}))
        .into_response()
}

async fn revoke(
    extract::State(org): extract::State<Org>,
    Form(form): Form<Parameters>,
) -> StatusCode {
    let revoked = form
        .get("token")
        .is_some_and(|token| org.lock().sessions.tokens.remove(token));
    if revoked {
        StatusCode::OK
    } else {
        StatusCode::BAD_REQUEST
    }
}

impl State {
    fn issue_token(&mut self) -> String {
        let token = format!("{}!{:032X}", &self.org_id[..15], fastrand::u128(..));
        self.sessions.tokens.insert(token.clone());
        token
    }

    fn identity_url(&self) -> String {
        format!("{}/id/{}/{USER_ID}", self.instance_url, self.org_id)
    }

    fn check_grant(&self, form: &Parameters) -> Result<(), Refusal> {
        let parameter = |name: &str| form.get(name).map_or("", String::as_str);
        match parameter("grant_type") {
            _ if self.faults.refuse_logins => Err(("invalid_grant", "authentication failure")),
            "client_credentials" => {
                check_client(parameter("client_id"))?;
                require(
                    parameter("client_secret") == CLIENT_SECRET,
                    ("invalid_client", "invalid client credentials"),
                )
            }
            "urn:ietf:params:oauth:grant-type:jwt-bearer" => {
                self.check_assertion(parameter("assertion"))
            }
            _ => Err(("unsupported_grant_type", "grant type not supported")),
        }
    }

    fn check_assertion(&self, assertion: &str) -> Result<(), Refusal> {
        let claims = self
            .verified_claims(assertion)
            .ok_or(("invalid_grant", "invalid assertion"))?;
        check_client(claims["iss"].as_str().unwrap_or_default())?;
        require(
            claims["sub"] == USERNAME,
            ("invalid_grant", "user hasn't approved this consumer"),
        )?;
        require(
            claims["aud"] == "https://login.salesforce.com",
            ("invalid_grant", "audience is invalid"),
        )?;
        let unexpired = claims["exp"]
            .as_i64()
            .is_some_and(|expiry| expiry > Timestamp::now().as_second());
        require(unexpired, ("invalid_grant", "expired authorization code"))
    }

    fn verified_claims(&self, assertion: &str) -> Option<Value> {
        let decode = |part| BASE64_URL_SAFE_NO_PAD.decode(part).ok();
        let json = |part| serde_json::from_slice::<Value>(&decode(part)?).ok();
        let (signed, signature) = assertion.rsplit_once('.')?;
        let (header, claims) = signed.split_once('.')?;
        let key = UnparsedPublicKey::new(&RSA_PKCS1_2048_8192_SHA256, &self.sessions.jwt_key);
        key.verify(signed.as_bytes(), &decode(signature)?).ok()?;
        if json(header)?["alg"] == "RS256" {
            json(claims)
        } else {
            None
        }
    }
}

fn check_client(client_id: &str) -> Result<(), Refusal> {
    require(
        client_id == CLIENT_ID,
        ("invalid_client_id", "client identifier invalid"),
    )
}

fn require(condition: bool, refusal: Refusal) -> Result<(), Refusal> {
    if condition { Ok(()) } else { Err(refusal) }
}
