//! Calls to other people's HTTP APIs. A URL's path and query, header values and credentials are all
//! treated as secrets: errors name the host alone.

mod auth;
mod body;
mod certificates;
mod client;
mod headers;
mod limits;
mod notifier;
mod oauth;
mod proxy;
mod reply;
mod secrets;
mod shown;
mod signature;
#[cfg(test)]
mod tests;
mod transport;
mod url_template;
mod xml;

pub use body::encode_body;
pub use certificates::ClientCertificate;
pub use client::{Client, Settings};
pub use handoff_jq::{Escape, Template};
pub use headers::{HeaderTemplates, escape as escape_in_header};
pub use limits::{Limits, Turn};
pub use notifier::Notifier;
pub use proxy::proxy_for;
pub use reply::Reply;
pub use reqwest::header::{self, HeaderMap, HeaderName, HeaderValue};
pub use reqwest::{Method, StatusCode, Url};
pub use shown::{ShownUrl, shown_body};
pub use signature::Signer;
pub use transport::{CallError, OpenReply};
pub use url_template::{UrlTemplate, escape as escape_in_url};
