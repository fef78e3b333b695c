//! The proxy that the environment names for a server. The HTTP client follows the same rules by itself.

use handoff_core::config::is_loopback;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::Tunnel;
use hyper_util::client::proxy::matcher::Matcher;
use url::Url;

use crate::{Error, ErrorKind};

/// What connects to `url`, unless that is reached directly.
pub(crate) fn tunnel(url: &Url) -> Result<Option<Tunnel<HttpConnector>>, Error> {
    let uri = url.as_str().parse().ok().filter(|_| !is_loopback(url));
    let Some(proxy) = uri.and_then(|uri| Matcher::from_env().intercept(&uri)) else {
        return Ok(None);
    };
    if proxy.uri().scheme_str() != Some("http") {
        let problem = "the Pub/Sub API needs a proxy whose address begins with http://; \
                       correct HTTPS_PROXY, or add the API's host to NO_PROXY";
        return Err(Error::new(ErrorKind::Config, problem));
    }
    let mut connector = HttpConnector::new();
    connector.set_nodelay(true);
    let tunnel = Tunnel::new(proxy.uri().clone(), connector);
    Ok(Some(match proxy.basic_auth() {
        Some(credentials) => tunnel.with_auth(credentials.clone()),
        None => tunnel,
    }))
}
