//! Text that may name environment variables. A program resolves only the settings that it uses.

use std::fmt;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;
use url::{Host, Url};

use super::{ConfigError, Located, Place};

/// `${NAME}` is an environment variable, and `$${` is a plain `${`.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Setting(#[schemars(with = "super::schema::Scalar")] pub(super) Located<String>);

impl Setting {
    pub fn place(&self) -> &Place {
        &self.0.place
    }

    pub fn error(&self, message: impl fmt::Display) -> ConfigError {
        self.0.error(message)
    }

    pub fn resolve(&self) -> Result<String, ConfigError> {
        expand(&self.0).map_err(|problem| self.error(problem))
    }

    /// The same text, in which variables stand for their own names.
    pub fn as_written(&self) -> Self {
        let pieces: Vec<String> = self
            .0
            .split("$${")
            .map(|piece| piece.replace("${", "$${"))
            .collect();
        Self(Located {
            value: pieces.join("$${"),
            place: self.0.place.clone(),
        })
    }

    /// Surrounding space is dropped: a secret that came from a file usually ends in a line break.
    pub fn secret(&self) -> Result<Secret, ConfigError> {
        match self.resolve()?.trim() {
            "" if self.0.contains("${") => Err(self.error(format!("{} is empty", self.0.value))),
            "" => Err(self.error("this is empty")),
            name if self
                .0
                .strip_prefix('$')
                .is_some_and(|name| std::env::var_os(name).is_some()) =>
            {
                Err(self.error(format!(
                    "a variable needs braces: ${{{}}}",
                    name.trim_start_matches('$')
                )))
            }
            secret => Ok(Secret(secret.to_owned())),
        }
    }

    pub fn path(&self) -> Result<PathBuf, ConfigError> {
        Ok(self.0.place.directory().join(self.resolve()?))
    }

    /// The file that this names, read by `read`.
    pub fn file<T>(
        &self,
        read: impl FnOnce(PathBuf) -> std::io::Result<T>,
    ) -> Result<T, ConfigError> {
        let path = self.path()?;
        read(path.clone())
            .map_err(|error| self.error(format!("cannot read {}: {error}", path.display())))
    }

    pub fn http_url(&self) -> Result<Url, ConfigError> {
        self.as_http_url(&self.resolve()?)
    }

    /// `text`, which was made from this setting, as a URL.
    pub fn as_http_url(&self, text: &str) -> Result<Url, ConfigError> {
        match Url::parse(text.trim()) {
            Ok(url) if matches!(url.scheme(), "http" | "https") => Ok(url),
            Ok(_) => Err(self.error("this URL must begin with https:// or http://")),
            Err(error) => Err(self.error(format!(
                "this is not a URL ({error}); write it as https://host/path"
            ))),
        }
    }

    /// A URL that credentials are sent to.
    pub fn secure_url(&self) -> Result<Url, ConfigError> {
        let url = self.http_url()?;
        if url.scheme() == "http" && !is_loopback(&url) {
            return Err(
                self.error("http:// would send credentials in the clear, and is only for loopback; use https://")
            );
        }
        Ok(url)
    }
}

pub fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        host => host == Some(Host::Domain("localhost")),
    }
}

impl fmt::Debug for Setting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Setting({})", self.0.place)
    }
}

/// Text that cannot be printed by accident.
#[derive(Clone)]
pub struct Secret(String);

impl Secret {
    pub fn new(text: impl Into<String>) -> Self {
        Self(text.into())
    }

    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret")
    }
}

pub(super) fn expand(text: &str) -> Result<String, String> {
    let (mut expanded, mut rest) = (String::new(), text);
    while let Some((before, after)) = rest.split_once("${") {
        if let Some(before) = before.strip_suffix('$') {
            expanded.extend([before, "${"]);
            rest = after;
            continue;
        }
        let is_name = |name: &str| {
            !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
        };
        let (name, after) = after
            .split_once('}')
            .filter(|(name, _)| is_name(name))
            .ok_or("a variable is written ${NAME}, with letters, digits and _; write $${ for a plain ${")?;
        let value = std::env::var(name)
            .map_err(|_| format!("the environment variable {name} is not set"))?;
        expanded.extend([before, &value]);
        rest = after;
    }
    Ok(expanded + rest)
}
