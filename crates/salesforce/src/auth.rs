//! OAuth: one session, shared by every call and replaced when Salesforce refuses it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use handoff_core::config::{Grant, SalesforceAccess, Secret, is_loopback};
use reqwest::{Client, StatusCode};
use serde::Deserialize;
use tokio::sync::Mutex;
use tokio::time::Instant;
use url::Url;

use crate::clock::Clock;
use crate::{Error, ErrorKind, http, ids, jwt};

const LOGIN_TIMEOUT: Duration = Duration::from_secs(20);
/// Salesforce counts logins, and locks out a user who makes too many.
const LOGIN_SPACING: Duration = Duration::from_secs(1);
const LONGEST_LOGIN_SPACING: Duration = Duration::from_secs(30);

/// The result of one login.
pub(crate) struct Session {
    pub token: Secret,
    pub instance_url: Url,
    pub org_id: String,
    pub user_id: String,
    ended: AtomicBool,
}

impl Session {
    /// Marks the session as refused, so that the next call logs in again. However many calls mark
    /// it, there is one new login.
    pub fn end(&self) {
        self.ended.store(true, Ordering::Relaxed);
    }
}

/// What the client logs in with.
enum Credential {
    Secret(Secret),
    Jwt(Box<jwt::Signer>),
}

/// The latest login, and when the next may be tried.
struct Attempt {
    outcome: Result<Arc<Session>, Error>,
    next_allowed: Instant,
    spacing: Duration,
}

/// Logs in when needed, and shares the session among all calls.
pub(crate) struct Login {
    client: Client,
    token_url: Url,
    client_id: String,
    credential: Credential,
    latest: Mutex<Option<Attempt>>,
    clock: Arc<Clock>,
}

impl Login {
    pub fn new(
        client: Client,
        access: &SalesforceAccess,
        clock: Arc<Clock>,
    ) -> Result<Self, Error> {
        let credential = match &access.grant {
            Grant::ClientCredentials { secret } => Credential::Secret(secret.clone()),
            Grant::Jwt {
                username,
                audience,
                key_pem,
            } => Credential::Jwt(Box::new(jwt::Signer::new(
                &access.client_id,
                username,
                audience,
                key_pem.expose(),
            )?)),
        };
        let mut token_url = access.login_url.clone();
        token_url.set_path("/services/oauth2/token");
        Ok(Self {
            client,
            token_url,
            client_id: access.client_id.clone(),
            credential,
            latest: Mutex::default(),
            clock,
        })
    }

    /// The current session, after a new login if it has ended. Refused logins are spaced further
    /// and further apart, and until the next is due, callers get the last error.
    pub async fn session(&self) -> Result<Arc<Session>, Error> {
        let mut latest = self.latest.lock().await;
        if let Some(attempt) = &*latest {
            match &attempt.outcome {
                Ok(session) if !session.ended.load(Ordering::Relaxed) => return Ok(session.clone()),
                Err(error) if Instant::now() < attempt.next_allowed => return Err(error.clone()),
                _ => tokio::time::sleep_until(attempt.next_allowed).await,
            }
        }
        let outcome = self.log_in().await.map(Arc::new);
        let spacing = match (&outcome, &*latest) {
            (Err(error), Some(previous)) if error.kind() == ErrorKind::Login => {
                previous.spacing * 2
            }
            _ => LOGIN_SPACING,
        };
        let spacing = spacing.min(LONGEST_LOGIN_SPACING);
        *latest = Some(Attempt {
            outcome: outcome.clone(),
            next_allowed: Instant::now() + spacing,
            spacing,
        });
        outcome
    }

    async fn log_in(&self) -> Result<Session, Error> {
        let request = self
            .client
            .post(self.token_url.clone())
            .timeout(LOGIN_TIMEOUT);
        let request = match &self.credential {
            Credential::Secret(secret) => request.form(&[
                ("grant_type", "client_credentials"),
                ("client_id", &self.client_id),
                ("client_secret", secret.expose()),
            ]),
            Credential::Jwt(signer) => request.form(&[
                ("grant_type", "urn:ietf:params:oauth:grant-type:jwt-bearer"),
                ("assertion", &signer.assertion()?),
            ]),
        };
        // A login that times out is an outage, not the fault of the event being delivered.
        let outage = |error: Error| {
            Error::new(ErrorKind::Unavailable, format!("cannot log in: {error}")).with_source(error)
        };
        let response = request
            .send()
            .await
            .map_err(http::no_answer)
            .map_err(outage)?;
        self.clock.observe(response.headers());
        let status = response.status();
        let body = http::body(response).await.map_err(outage)?;
        if !status.is_success() {
            return Err(self.refusal(status, &body));
        }
        let session = session_from(&body, &self.token_url)?;
        tracing::debug!(org = session.org_id, "logged in to Salesforce");
        Ok(session)
    }

    fn refusal(&self, status: StatusCode, body: &[u8]) -> Error {
        #[derive(Deserialize)]
        struct Refusal {
            error: String,
            error_description: Option<String>,
        }
        let origin = self.token_url.origin().ascii_serialization();
        if status.is_server_error()
            || status == StatusCode::TOO_MANY_REQUESTS
            || status == http::NO_ROUTE
        {
            return Error::new(
                ErrorKind::Unavailable,
                format!("cannot log in: {origin} answers HTTP {status}"),
            );
        }
        let Ok(Refusal {
            error,
            error_description,
        }) = serde_json::from_slice(body)
        else {
            let message = format!(
                "{origin} answers a login with HTTP {status}; set login_url to the org's My Domain"
            );
            return Error::new(ErrorKind::Login, message);
        };
        let mut reason = format!("{error}: {}", error_description.unwrap_or_default());
        let advice = match &self.credential {
            Credential::Secret(secret) => {
                if !secret.expose().is_empty() {
                    reason = reason.replace(secret.expose(), "***");
                }
                "check client_id and client_secret, that login_url is the org's My Domain, and that the app allows \
                 client credentials and has a run-as user"
            }
            Credential::Jwt(_) => {
                "check client_id, that the app has this key's certificate, that the user is pre-authorised, and the \
                 audience (https://test.salesforce.com for a sandbox)"
            }
        };
        Error::new(
            ErrorKind::Login,
            format!("Salesforce refused the login ({reason:.200}); {advice}"),
        )
    }
}

fn session_from(body: &[u8], token_url: &Url) -> Result<Session, Error> {
    #[derive(Deserialize)]
    struct Granted {
        access_token: String,
        instance_url: String,
        id: String,
    }
    let unusable = |what: &str| {
        Error::new(
            ErrorKind::Login,
            format!("the login's reply {what}; check login_url"),
        )
    };
    let granted: Granted =
        serde_json::from_slice(body).map_err(|_| unusable("is not an OAuth token"))?;
    let instance_url =
        Url::parse(&granted.instance_url).map_err(|_| unusable("has no valid instance_url"))?;
    let local =
        instance_url.scheme() == "http" && is_loopback(&instance_url) && is_loopback(token_url);
    if instance_url.scheme() != "https" && !local {
        return Err(unusable("has an instance_url that is not https"));
    }
    // The identity URL ends in `/<org id>/<user id>`.
    let org_id = granted.id.rsplit('/').nth(1).and_then(ids::to_18);
    let org_id = org_id.ok_or_else(|| unusable("names no org"))?;
    Ok(Session {
        token: Secret::new(granted.access_token),
        instance_url,
        org_id,
        user_id: granted
            .id
            .rsplit('/')
            .next()
            .and_then(ids::to_18)
            .unwrap_or_default(),
        ended: AtomicBool::new(false),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn granted(login: &str, instance: &str) -> Result<Session, Error> {
        let id = "https://login.example.com/id/00Dxx0000000001/005xx0000000001AAA";
        let body = serde_json::json!({"access_token": "t", "instance_url": instance, "id": id});
        session_from(body.to_string().as_bytes(), &login.parse().unwrap())
    }

    #[test]
    fn a_token_goes_in_the_clear_only_on_loopback() {
        assert_eq!(
            granted("https://a.example.com", "https://b.example.com")
                .unwrap()
                .org_id,
            "00Dxx0000000001EAA"
        );
        assert!(granted("http://127.0.0.1:1", "http://localhost:2").is_ok());
        assert!(granted("http://127.0.0.1:1", "http://b.example.com").is_err());
        assert!(granted("https://a.example.com", "http://127.0.0.1:2").is_err());
    }
}
