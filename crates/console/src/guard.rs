//! What keeps other web sites away from the console, whoever is signed in.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::header::{HOST, ORIGIN};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, Method};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use url::Url;

use crate::App;
use crate::error::{Error, Result};

const FETCH_SITE: &str = "sec-fetch-site";
const HEADERS: [(&str, &str); 7] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
         connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    ),
    ("x-content-type-options", "nosniff"),
    ("x-frame-options", "DENY"),
    ("referrer-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cache-control", "no-store"),
];

/// The addresses under which the console is known.
pub struct Site {
    pub address: SocketAddr,
    pub url: Option<Url>,
}

pub async fn guard(State(app): State<Arc<App>>, request: Request, next: Next) -> Response {
    let mut response = match app.access.site.check(request.method(), request.headers()) {
        Ok(()) => next.run(request).await,
        Err(error) => error.into_response(),
    };
    for (name, value) in HEADERS {
        let header = response.headers_mut().entry(name);
        header.or_insert(HeaderValue::from_static(value));
    }
    response
}

impl Site {
    fn check(&self, method: &Method, headers: &HeaderMap) -> Result<()> {
        let text = |name: &str| Some(headers.get(name)?.to_str().unwrap_or_default());
        // Whoever owns another name could point it at this machine, and then read the pages.
        let host = text(HOST.as_str()).unwrap_or_default();
        if !self.is_direct(host) && !self.is_public(host) {
            return Err(Error::forbidden(
                "the console is not known under this host name; set console.url",
            ));
        }
        let is_ours = |origin: &str| {
            origin
                .split_once("://")
                .is_some_and(|(_, rest)| rest == host)
                || self
                    .url
                    .iter()
                    .any(|url| url.origin().ascii_serialization() == origin)
        };
        let is_same_site =
            text(FETCH_SITE).is_none_or(|site| matches!(site, "same-origin" | "none"));
        if method.is_safe() || is_same_site && text(ORIGIN.as_str()).is_none_or(is_ours) {
            return Ok(());
        }
        Err(Error::forbidden(
            "this request comes from another site; if that is the console's own address, set console.url",
        ))
    }

    /// Whether a request says where it comes from, as a browser's POST always does.
    pub fn has_provenance(headers: &HeaderMap) -> bool {
        headers.contains_key(FETCH_SITE) || headers.contains_key(ORIGIN)
    }

    /// Whether a `Host` is loopback or the listening address. Any port will do, since it may be forwarded.
    pub fn is_direct(&self, host: &str) -> bool {
        let Some(name) = host_name(host) else {
            return false;
        };
        let listening = self.address.ip();
        match name.trim_matches(['[', ']']).parse::<IpAddr>() {
            Ok(ip) => ip.is_loopback() || ip == listening || listening.is_unspecified(),
            Err(_) => name == "localhost",
        }
    }

    fn is_public(&self, host: &str) -> bool {
        let public = self.url.as_ref().and_then(Url::host_str);
        public.is_some() && public == host_name(host).as_deref()
    }
}

fn host_name(host: &str) -> Option<String> {
    Some(host.parse::<Authority>().ok()?.host().to_ascii_lowercase())
}
