//! The HTTP client that logins and REST calls share.

use std::time::Duration;

use handoff_core::config::{SalesforceAccess, is_loopback};
use reqwest::{Certificate, Client, Response};

use crate::{Error, ErrorKind};

pub(crate) const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Salesforce lets a query run for two minutes.
const CALL_TIMEOUT: Duration = Duration::from_secs(130);
const LARGEST_REPLY: usize = 16 << 20;

pub(crate) fn client(access: &SalesforceAccess) -> Result<Client, Error> {
    let mut builder = Client::builder()
        .user_agent(concat!("handoff/", env!("CARGO_PKG_VERSION")))
        .redirect(reqwest::redirect::Policy::none())
        .connect_timeout(CONNECT_TIMEOUT)
        .timeout(CALL_TIMEOUT);
    if is_loopback(&access.login_url) {
        builder = builder.no_proxy();
    }
    if let Some(pem) = &access.ca_pem {
        let roots = Certificate::from_pem_bundle(pem)
            .ok()
            .filter(|roots| !roots.is_empty());
        let advice = "the CA file for Salesforce holds no certificate; give one or more in PEM";
        builder =
            builder.tls_certs_only(roots.ok_or_else(|| Error::new(ErrorKind::Config, advice))?);
    }
    builder.build().map_err(|cause| tls_unusable(&cause))
}

pub(crate) fn tls_unusable(cause: &dyn std::error::Error) -> Error {
    Error::caused(
        ErrorKind::Config,
        "cannot set up TLS for Salesforce; check the CA file or the system's roots",
        cause,
    )
}

pub(crate) async fn body(mut response: Response) -> Result<Vec<u8>, Error> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(no_answer)? {
        if body.len() + chunk.len() > LARGEST_REPLY {
            let message = format!(
                "Salesforce's reply is over {} MiB; exclude the largest fields",
                LARGEST_REPLY >> 20
            );
            return Err(Error::new(ErrorKind::TooLarge, message));
        }
        body.extend_from_slice(&chunk);
    }
    Ok(body)
}

pub(crate) fn no_answer(cause: reqwest::Error) -> Error {
    let kind = if cause.is_timeout() && !cause.is_connect() {
        ErrorKind::Transient
    } else {
        ErrorKind::Unavailable
    };
    let place = cause
        .url()
        .map(|url| format!(" at {}", url.origin().ascii_serialization()))
        .unwrap_or_default();
    // The URL may hold a query, and so a field's value.
    Error::caused(
        kind,
        &format!("no answer from Salesforce{place}"),
        &cause.without_url(),
    )
}
