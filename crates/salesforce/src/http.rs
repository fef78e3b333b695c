//! The HTTP client that logins and REST calls share.

use std::time::Duration;

use handoff_core::config::{SalesforceAccess, is_loopback};
use reqwest::{Certificate, Client, Response};

use crate::error::NO_ANSWER_IN_TIME;
use crate::{Error, ErrorKind};

pub(crate) const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Salesforce lets a query run for two minutes.
const CALL_TIMEOUT: Duration = Duration::from_secs(130);
const LARGEST_REPLY: usize = 16 << 20;
/// The status with which Salesforce's edge says that it has no route to the org, as during a move.
pub(crate) const NO_ROUTE: u16 = 420;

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
        let roots = roots.ok_or_else(|| Error::new(ErrorKind::Config, advice))?;
        builder = builder.tls_certs_only(roots);
    }
    builder.build().map_err(tls_unusable)
}

pub(crate) fn tls_unusable(cause: impl std::error::Error + Send + Sync + 'static) -> Error {
    Error::caused(
        ErrorKind::Config,
        "cannot set up TLS for Salesforce; check the CA file or the system's roots",
        cause,
    )
}

/// Reads a reply's whole body, up to the size limit.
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

/// The error for a call that got no complete reply. A timeout after connecting may be this one
/// call's fault; anything else is an outage.
pub(crate) fn no_answer(cause: reqwest::Error) -> Error {
    let (kind, code) = if cause.is_timeout() && !cause.is_connect() {
        (ErrorKind::Transient, NO_ANSWER_IN_TIME)
    } else {
        (ErrorKind::Unavailable, "")
    };
    let place = cause
        .url()
        .map(|url| format!(" at {}", url.origin().ascii_serialization()))
        .unwrap_or_default();
    // The URL may hold a query, and so a field's value.
    Error::caused(
        kind,
        &format!("no answer from Salesforce{place}"),
        cause.without_url(),
    )
    .with_code(code)
}

#[cfg(test)]
mod tests {
    use std::error::Error as _;

    use super::*;

    #[test]
    fn a_failed_call_keeps_its_cause_but_not_its_url() {
        let url = "https://example.com/query?q=private".parse().unwrap();
        // A URL that does not parse gives a reqwest error without a client or a network.
        let cause = reqwest::Proxy::all("http://[").unwrap_err().with_url(url);
        let error = no_answer(cause);
        let source = error.source().unwrap();
        let chain = std::iter::successors(Some(source), |&cause| cause.source());
        assert!(chain.last().unwrap().is::<url::ParseError>());
        assert!(!format!("{error} {error:?} {source}").contains("private"));
    }
}
