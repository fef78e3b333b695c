//! Text that may name environment variables and files. A program resolves only the settings that it uses.

use std::fmt;
use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::Deserialize;
use url::{Host, Url};

use super::{ConfigError, Located, Place, SecretFiles, secret_files};

/// Text in which `${NAME}` is an environment variable, `${file:PATH}` is a file's text, and `$${` is a plain `${`.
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

    /// Two settings that are given both or not at all. `names` names them in the error.
    pub fn pair<'a>(
        first: Option<&'a Self>,
        second: Option<&'a Self>,
        names: &str,
    ) -> Result<Option<(&'a Self, &'a Self)>, ConfigError> {
        match first.xor(second) {
            Some(alone) => Err(alone.error(format!("{names} go together"))),
            None => Ok(first.zip(second)),
        }
    }

    /// The text with its variables replaced by their values.
    pub fn resolve(&self) -> Result<String, ConfigError> {
        self.resolve_part(&self.0)
    }

    pub(super) fn resolve_part(&self, text: &str) -> Result<String, ConfigError> {
        expand(text, Some(self.0.place.directory())).map_err(|problem| self.error(problem))
    }

    /// A copy whose variables resolve to themselves, `${NAME}`, for output that must hold no
    /// secret.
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

    /// A setting in the same place, which resolves to exactly this text.
    pub(super) fn with_text(&self, text: &str) -> Self {
        Self(Located {
            value: text.replace("${", "$${"),
            place: self.0.place.clone(),
        })
    }

    /// The setting as a secret, which may not be empty. Surrounding space is dropped, because a
    /// secret that came from a file usually ends in a line break.
    pub fn secret(&self) -> Result<Secret, ConfigError> {
        let resolved = self.resolve()?;
        let secret = resolved.trim();
        let written = &self.0.value;
        if secret.is_empty() && written.contains("${") {
            return Err(self.error(format!("{written} is empty")));
        }
        if secret.is_empty() {
            return Err(self.error("this is empty"));
        }
        if let Some(name) = written.strip_prefix('$')
            && std::env::var_os(name).is_some()
        {
            let name = secret.trim_start_matches('$');
            return Err(self.error(format!("a variable needs braces: ${{{name}}}")));
        }
        Ok(Secret(secret.to_owned()))
    }

    /// The setting as a path, relative to the file that it is in.
    pub fn path(&self) -> Result<PathBuf, ConfigError> {
        Ok(self.0.place.directory().join(self.resolve()?))
    }

    /// The key, certificate or credentials that this names, read by `read`. A running program starts
    /// again when that file changes.
    pub fn file<T>(
        &self,
        read: impl FnOnce(PathBuf) -> std::io::Result<T>,
    ) -> Result<T, ConfigError> {
        SecretFiles::follow(&self.path()?);
        self.unwatched_file(read)
    }

    pub(super) fn unwatched_file<T>(
        &self,
        read: impl FnOnce(PathBuf) -> std::io::Result<T>,
    ) -> Result<T, ConfigError> {
        let path = self.path()?;
        read(path.clone()).map_err(|error| {
            let message = format!("cannot read {}: {error}", path.display());
            self.error(message).caused_by(error)
        })
    }

    pub fn http_url(&self) -> Result<Url, ConfigError> {
        self.as_http_url(&self.resolve()?)
    }

    /// `text`, which was made from this setting, as a URL.
    pub fn as_http_url(&self, text: &str) -> Result<Url, ConfigError> {
        match Url::parse(text.trim()) {
            Ok(url) if matches!(url.scheme(), "http" | "https") => Ok(url),
            Ok(_) => Err(self.error("this URL must begin with https:// or http://")),
            Err(error) => {
                let message = format!("this is not a URL ({error}); write it as https://host/path");
                Err(self.error(message).caused_by(error))
            }
        }
    }

    /// The setting as a URL that is safe to send credentials to: HTTPS, or HTTP on loopback.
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

/// Whether a URL names this machine.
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

/// Replaces each `${NAME}` and `${file:PATH}` with its value. Paths are relative to `directory`, and
/// without one they are refused.
pub(super) fn expand(text: &str, directory: Option<&Path>) -> Result<String, String> {
    let mut expanded = String::new();
    let mut rest = text;
    while let Some((before, after)) = rest.split_once("${") {
        if let Some(before) = before.strip_suffix('$') {
            expanded.extend([before, "${"]);
            rest = after;
            continue;
        }
        let (name, after) = after.split_once('}').unwrap_or_default();
        let value = match (name.strip_prefix("file:"), directory) {
            (Some(path), Some(directory)) => secret_files::value(&directory.join(path.trim()))?,
            (Some(_), None) => {
                return Err("${file:…} is only for URLs, credentials, headers and paths".into());
            }
            (None, _) => variable(name)?,
        };
        expanded.extend([before, &value]);
        rest = after;
    }
    Ok(expanded + rest)
}

fn variable(name: &str) -> Result<String, String> {
    if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
        let problem = "a variable is written ${NAME}, with letters, digits and _, or ${file:PATH}; \
                       write $${ for a plain ${";
        return Err(problem.to_owned());
    }
    std::env::var(name).map_err(|_| format!("the environment variable {name} is not set"))
}
