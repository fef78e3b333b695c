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

pub(crate) struct Tokens {
    transport: Transport,
    url: Url,
    headers: HeaderMap,
    form: Bytes,
    /// The last request's outcome, and when it came. The lock is held through a request.
    last: Mutex<Option<(Result<Token, Failure>, Instant)>>,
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
        let (url, id) = (oauth.token_url.http_url()?, oauth.client_id.secret()?);
        let mut headers = HeaderMap::from_iter([
            (
                CONTENT_TYPE,
                HeaderValue::from_static("application/x-www-form-urlencoded"),
            ),
            (ACCEPT, HeaderValue::from_static("application/json")),
        ]);
        let mut form = form_urlencoded::Serializer::new(String::new());
        form.append_pair("grant_type", "client_credentials");
        for (name, setting) in [("scope", &oauth.scope), ("audience", &oauth.audience)] {
            form.extend_pairs(
                setting
                    .as_ref()
                    .map(|setting| setting.resolve())
                    .transpose()?
                    .map(|value| (name, value)),
            );
        }
        match oauth.client_auth {
            ClientAuth::Body => {
                form.extend_pairs([("client_id", id.expose()), ("client_secret", secret)]);
            }
            ClientAuth::Basic => {
                headers.extend(
                    basic(&encoded(id.expose()), &encoded(secret))
                        .map(|value| (AUTHORIZATION, value)),
                );
            }
        }
        let transport = Transport::new(
            &url,
            &Settings {
                reply_limit: REPLY_LIMIT,
                ..*settings
            },
            secrets,
        )?;
        Ok(Self {
            transport,
            url,
            headers,
            form: form.finish().into(),
            last: Mutex::default(),
        })
    }

    /// A header other than the one that was just `refused`. Callers that wait for a request share its outcome.
    pub async fn header(&self, refused: Option<&HeaderValue>) -> Result<HeaderValue, Failure> {
        let asked = Instant::now();
        let mut last = self.last.lock().await;
        let usable = last.as_ref().filter(|(outcome, at)| {
            let is_good =
                |token: &Token| at.elapsed() < token.good_for && Some(&token.header) != refused;
            *at > asked || outcome.as_ref().is_ok_and(is_good)
        });
        let outcome = match usable {
            Some((outcome, _)) => outcome.clone(),
            None => last
                .insert((self.request().await, Instant::now()))
                .0
                .clone(),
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
        let reply = self
            .transport
            .call(
                Method::POST,
                &self.url,
                self.headers.clone(),
                Some(self.form.clone()),
            )
            .await?;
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
