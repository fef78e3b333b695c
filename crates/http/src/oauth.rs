//! Access tokens by the client credentials flow.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use handoff_core::config::{ClientAuth, ConfigError, OAuth};
use handoff_core::failure::{Class, Failure};
use reqwest::Method;
use reqwest::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderValue};
use serde_json::Value;
use tokio::sync::Mutex;
use url::{Url, form_urlencoded};

use crate::auth::{basic, bearer};
use crate::secrets::Secrets;
use crate::transport::Transport;
use crate::url_template::encoded;
use crate::{Reply, Settings};

const RENEW_EARLY: Duration = Duration::from_secs(60);
const REPLY_LIMIT: usize = 1 << 20;
/// The codes of RFC 6749, which alone are known to be safe to log.
const ERROR_CODES: [&str; 6] = [
    "invalid_request",
    "invalid_client",
    "invalid_grant",
    "unauthorized_client",
    "unsupported_grant_type",
    "invalid_scope",
];

/// Fetches access tokens, and caches the latest one until shortly before it expires.
pub(crate) struct Tokens {
    pub transport: Transport,
    url: Url,
    headers: HeaderMap,
    body: Bytes,
    /// The lock is held during a token request, so that only one runs at a time.
    latest: Mutex<Option<Attempt>>,
}

/// One request for a token.
struct Attempt {
    outcome: Result<Token, Failure>,
    finished_at: Instant,
}

impl Attempt {
    /// Whether it gave a token that has neither expired nor been `refused`.
    fn has_usable_token(&self, refused: Option<&HeaderValue>) -> bool {
        let Ok(token) = &self.outcome else {
            return false;
        };
        self.finished_at.elapsed() < token.good_for && Some(&token.header) != refused
    }
}

#[derive(Clone)]
struct Token {
    header: HeaderValue,
    good_for: Duration,
}

impl Tokens {
    pub fn new(
        oauth: &OAuth,
        secret: &str,
        settings: &Settings<'_>,
        secrets: Arc<Secrets>,
    ) -> Result<Self, ConfigError> {
        let url = oauth.token_url.http_url()?;
        let id = oauth.client_id.secret()?;
        let mut headers = HeaderMap::new();
        let mut parameters = vec![("grant_type", "client_credentials".to_owned())];
        for (name, setting) in [("scope", &oauth.scope), ("audience", &oauth.audience)] {
            if let Some(setting) = setting {
                parameters.push((name, setting.resolve()?));
            }
        }
        match oauth.client_auth {
            ClientAuth::Body | ClientAuth::Json => {
                parameters.push(("client_id", id.expose().to_owned()));
                parameters.push(("client_secret", secret.to_owned()));
            }
            ClientAuth::Basic => {
                if let Some(value) = basic(&encoded(id.expose()), &encoded(secret)) {
                    headers.insert(AUTHORIZATION, value);
                }
            }
        }
        let (content_type, body) = match oauth.client_auth {
            ClientAuth::Json => ("application/json", Value::from_iter(parameters).to_string()),
            ClientAuth::Body | ClientAuth::Basic => {
                let mut form = form_urlencoded::Serializer::new(String::new());
                form.extend_pairs(parameters);
                ("application/x-www-form-urlencoded", form.finish())
            }
        };
        headers.insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
        headers.insert(ACCEPT, HeaderValue::from_static("application/json"));
        let settings = Settings {
            reply_limit: REPLY_LIMIT,
            ..*settings
        };
        let transport = Transport::new(&url, &settings, secrets)?;
        Ok(Self {
            transport,
            url,
            headers,
            body: body.into(),
            latest: Mutex::default(),
        })
    }

    /// The `Authorization` header to send. Pass the one that the server has just `refused` to get a
    /// new token. Callers that wait during a token request all get its outcome.
    pub async fn header(&self, refused: Option<&HeaderValue>) -> Result<HeaderValue, Failure> {
        let asked_at = Instant::now();
        let mut latest = self.latest.lock().await;
        let outcome = match &*latest {
            Some(attempt)
                if attempt.finished_at > asked_at || attempt.has_usable_token(refused) =>
            {
                attempt.outcome.clone()
            }
            _ => {
                let outcome = self.request().await;
                *latest = Some(Attempt {
                    outcome: outcome.clone(),
                    finished_at: Instant::now(),
                });
                outcome
            }
        };
        // Without a token no event gets through, whatever the reason.
        outcome
            .map(|token| token.header)
            .map_err(|failure| Failure {
                class: Class::Outage,
                error: format!(
                    "no OAuth token from {}: {}",
                    self.transport.host, failure.error
                ),
                ..failure
            })
    }

    async fn request(&self) -> Result<Token, Failure> {
        let (headers, body) = (self.headers.clone(), Some(self.body.clone()));
        let opening = self.transport.open(Method::POST, &self.url, headers, body);
        let reply = opening.await?.read().await?;
        // The body is never quoted, since it may hold a token.
        let granted = reply.json().unwrap_or_default();
        if !reply.status.is_success() {
            return Err(refusal(&reply, &granted));
        }
        let header = granted["access_token"]
            .as_str()
            .filter(|token| !token.is_empty())
            .and_then(bearer);
        let seconds = &granted["expires_in"];
        let seconds = seconds.as_f64().or_else(|| seconds.as_str()?.parse().ok());
        let life = seconds
            .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok())
            .unwrap_or(Duration::MAX);
        Ok(Token {
            header: header
                .ok_or_else(|| Failure::outage("its reply has no access_token; check token_url"))?,
            good_for: life - RENEW_EARLY.min(life / 2),
        })
    }
}

fn refusal(reply: &Reply, body: &Value) -> Failure {
    let mut failure = reply.failure();
    if let Some(code) = ERROR_CODES.iter().find(|code| body["error"] == **code) {
        failure.error +=
            &format!(" ({code}); check client_id, client_secret, scope and client_auth");
    }
    failure
}
