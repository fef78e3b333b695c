//! Which proxy the environment names for a server. The HTTP client follows the same rules by itself.

use handoff_core::config::is_loopback;
use hyper_util::client::proxy::matcher::Matcher;
use url::Url;

/// The proxy through which `url` is reached, without its password.
pub fn proxy_for(url: &Url) -> Option<String> {
    let uri = url.as_str().parse().ok().filter(|_| !is_loopback(url))?;
    Some(
        Matcher::from_env()
            .intercept(&uri)?
            .uri()
            .authority()?
            .to_string(),
    )
}
