//! Who is asking, and what they may do: tokens, and the cookie that stands for one.

use std::net::SocketAddr;

use axum::http::header::{AUTHORIZATION, COOKIE, HOST};
use axum::http::{HeaderMap, HeaderName, Method};
use handoff_core::config::{Config, ConfigError, Secret};
use handoff_core::keys;
use handoff_core::text::printable;
use jiff::Timestamp;
use ring::hmac;
use url::Url;

use crate::error::{Error, Result};
use crate::guard::Site;

const SIGNED_IN_SECONDS: i64 = 7 * 24 * 3600;
const SHORTEST_EXPOSED_TOKEN: usize = 16;
const LONGEST_NAME: usize = 100;

/// The `console` section, resolved.
pub struct Access {
    grants: Vec<Grant>,
    user_header: Option<HeaderName>,
    /// Browsers share cookies between ports, so each console's has its port in its name.
    cookie_name: String,
    pub(crate) site: Site,
}

/// One token, and what it allows.
struct Grant {
    /// Comparing digests takes the same time however much of a guess is right.
    digest: String,
    cookie_key: hmac::Key,
    may_act: bool,
    /// Its holder in the audit trail, unless more is known.
    holder: String,
}

/// Somebody who has shown a token.
#[derive(Clone)]
pub(crate) struct User {
    pub name: String,
    pub may_act: bool,
    pub has_cookie: bool,
}

impl Grant {
    fn new(token: &Secret, may_act: bool, holder: &str) -> Self {
        Self {
            digest: keys::digest([token.expose()]),
            cookie_key: hmac::Key::new(hmac::HMAC_SHA256, token.expose().as_bytes()),
            may_act,
            holder: holder.to_owned(),
        }
    }
}

impl Access {
    /// `address` is where the console listens.
    pub fn new(config: &Config, address: SocketAddr) -> Result<Self, ConfigError> {
        let settings = &config.console;
        let mut grants: Vec<Grant> = Vec::new();
        for (setting, may_act, holder) in [
            (&settings.token, true, "console token"),
            (&settings.viewer_token, false, "viewer"),
        ] {
            let Some(setting) = setting else { continue };
            let token = setting.secret()?;
            if token.expose().len() < SHORTEST_EXPOSED_TOKEN && !address.ip().is_loopback() {
                return Err(setting.error(format!(
                    "off loopback a token needs {SHORTEST_EXPOSED_TOKEN} characters or more; \
                     make one with `openssl rand -hex 24`"
                )));
            }
            let grant = Grant::new(&token, may_act, holder);
            if grants.iter().any(|other| other.digest == grant.digest) {
                return Err(setting.error("this equals console.token, so viewers could act"));
            }
            grants.push(grant);
        }
        let user_header = settings.user_header.as_ref().map(|name| {
            let parsed = name.value.parse();
            parsed.map_err(|_| name.error("this is not a header's name, such as X-Forwarded-Email"))
        });
        Ok(Self {
            grants,
            user_header: user_header.transpose()?,
            cookie_name: format!("handoff-{}", address.port()),
            site: Site {
                address,
                url: settings.url()?,
            },
        })
    }

    /// Makes a random token for `operator`, and a link that signs in with it. So a configured token
    /// is never printed.
    pub fn link(&mut self, operator: &str) -> Result<String, getrandom::Error> {
        let mut random = [0; 24];
        getrandom::fill(&mut random)?;
        let token = Secret::new(hex::encode(random));
        self.grants.push(Grant::new(&token, true, operator));
        Ok(format!(
            "{}/sign-in?token={}",
            self.local_url(),
            token.expose()
        ))
    }

    /// Where a browser on this machine finds the console.
    pub fn local_url(&self) -> String {
        match self.site.address {
            address if address.ip().is_unspecified() => {
                format!("http://localhost:{}", address.port())
            }
            address => format!("http://{address}"),
        }
    }

    /// Fails with 401 without a valid token, and with 403 if a viewer does more than look.
    pub(crate) fn admit(&self, method: &Method, headers: &HeaderMap) -> Result<User> {
        // A proxy may add a bearer of its own, so one that is unknown does not rule out the cookie.
        let Some(mut user) = self.by_bearer(headers).or_else(|| self.by_cookie(headers)) else {
            return Err(Error::new(
                axum::http::StatusCode::UNAUTHORIZED,
                "this needs a valid token, as `Authorization: Bearer …`",
            ));
        };
        if !method.is_safe() {
            if !user.may_act {
                return Err(Error::forbidden("this token can look, and not act"));
            }
            if user.has_cookie && !Site::has_provenance(headers) {
                return Err(Error::forbidden("a script must send the token as a bearer"));
            }
        }
        // A proxy that appends to the header puts its value last.
        let proxied = self
            .user_header
            .iter()
            .flat_map(|name| headers.get_all(name))
            .last();
        if let Some(name) = proxied.filter(|name| !name.is_empty()) {
            user.name = printable(&String::from_utf8_lossy(name.as_bytes()), LONGEST_NAME);
        }
        Ok(user)
    }

    fn grant(&self, token: &str) -> Option<&Grant> {
        let digest = keys::digest([token.trim()]);
        self.grants.iter().find(|grant| grant.digest == digest)
    }

    fn by_bearer(&self, headers: &HeaderMap) -> Option<User> {
        let value = str::from_utf8(headers.get(AUTHORIZATION)?.as_bytes()).ok()?;
        let (scheme, token) = value.split_once(' ')?;
        let grant = self
            .grant(token)
            .filter(|_| scheme.eq_ignore_ascii_case("bearer"))?;
        Some(User {
            name: grant.holder.clone(),
            may_act: grant.may_act,
            has_cookie: false,
        })
    }

    fn by_cookie(&self, headers: &HeaderMap) -> Option<User> {
        let lines = headers.get_all(COOKIE).iter();
        let cookies = lines.flat_map(|line| line.as_bytes().split(|byte| *byte == b';'));
        cookies
            .filter_map(|cookie| str::from_utf8(cookie).ok()?.trim().split_once('='))
            .filter(|(name, _)| *name == self.cookie_name)
            .find_map(|(_, value)| self.read_cookie(value, Timestamp::now()))
    }

    /// A cookie is `expiry.name.signature`, signed with its token. It outlives a restart, and ends
    /// when the token is changed.
    fn read_cookie(&self, value: &str, now: Timestamp) -> Option<User> {
        let (claims, signature) = value.rsplit_once('.')?;
        let signature = hex::decode(signature).ok()?;
        let has_signed =
            |grant: &&Grant| hmac::verify(&grant.cookie_key, claims.as_bytes(), &signature).is_ok();
        let grant = self.grants.iter().find(has_signed)?;
        let (expiry, name) = claims.split_once('.')?;
        let user = User {
            name: String::from_utf8(hex::decode(name).ok()?).ok()?,
            may_act: grant.may_act,
            has_cookie: true,
        };
        (now.as_second() < expiry.parse().ok()?).then_some(user)
    }

    /// The `Set-Cookie` for somebody who has typed a token, if it is valid.
    pub(crate) fn sign_in(&self, token: &str, name: &str, headers: &HeaderMap) -> Option<String> {
        let grant = self.grant(token)?;
        let name = Some(printable(name, LONGEST_NAME)).filter(|name| !name.is_empty());
        let name = hex::encode(name.as_ref().unwrap_or(&grant.holder));
        let claims = format!(
            "{}.{name}",
            Timestamp::now().as_second() + SIGNED_IN_SECONDS
        );
        let signature = hex::encode(hmac::sign(&grant.cookie_key, claims.as_bytes()));
        Some(self.cookie(&format!("{claims}.{signature}"), SIGNED_IN_SECONDS, headers))
    }

    pub(crate) fn sign_out(&self, headers: &HeaderMap) -> String {
        self.cookie("", 0, headers)
    }

    pub(crate) fn has_user_header(&self) -> bool {
        self.user_header.is_some()
    }

    /// It is `Lax` so that a link in a notification opens signed in. No GET changes anything.
    fn cookie(&self, value: &str, seconds: i64, headers: &HeaderMap) -> String {
        let is_https = |url: &Url| url.scheme() == "https";
        let host = headers.get(HOST).and_then(|host| host.to_str().ok());
        let is_direct = host.is_some_and(|host| self.site.is_direct(host))
            && !headers.contains_key("x-forwarded-proto");
        let is_secure = self.site.url.as_ref().is_some_and(is_https) && !is_direct;
        let secure = if is_secure { "; Secure" } else { "" };
        let name = &self.cookie_name;
        format!("{name}={value}; Path=/; Max-Age={seconds}; HttpOnly; SameSite=Lax{secure}")
    }
}

#[cfg(test)]
mod tests {
    use jiff::SignedDuration;

    use super::*;

    fn access(console: &str, address: &str) -> Result<Access, ConfigError> {
        let yaml = format!("sources: {{jobs: {{queue: {{stream: JOBS}}}}}}\nconsole: {console}");
        let config = Config::parse("handoff.yaml".as_ref(), yaml.as_bytes(), |_| Ok(Vec::new()))?;
        Access::new(&config, address.parse().unwrap())
    }

    #[test]
    fn a_cookie_ends_with_its_time_or_its_token_and_cannot_be_edited() {
        let first = access("{token: one, viewer_token: two}", "127.0.0.1:1").unwrap();
        let cookie = first.sign_in("two", "Åse", &HeaderMap::new()).unwrap();
        let value = cookie.split(['=', ';']).nth(1).unwrap();
        let now = Timestamp::now();
        let user = first.read_cookie(value, now).unwrap();
        assert_eq!((user.name.as_str(), user.may_act), ("Åse", false));

        assert!(
            first
                .read_cookie(value, now + SignedDuration::from_hours(169))
                .is_none()
        );
        assert!(first.read_cookie(&format!("9{value}"), now).is_none());
        let second = access("{token: one, viewer_token: three}", "127.0.0.1:1").unwrap();
        assert!(second.read_cookie(value, now).is_none());
    }

    #[test]
    fn unsafe_settings_are_refused() {
        for (console, address, complaint) in [
            (
                "{token: same, viewer_token: same}",
                "127.0.0.1:1",
                "viewers could act",
            ),
            ("{token: short}", "0.0.0.0:1", "16 characters"),
            ("{token: ' '}", "127.0.0.1:1", "empty"),
            (
                "{user_header: 'X User'}",
                "127.0.0.1:1",
                "not a header's name",
            ),
            (
                "{url: 'https://example.com/handoff'}",
                "127.0.0.1:1",
                "a host of its own",
            ),
        ] {
            let error = access(console, address).err().unwrap().to_string();
            assert!(error.contains(complaint), "{error}");
        }
    }
}
