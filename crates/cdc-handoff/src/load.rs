//! From the command line to a configuration, a connection and a journal.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use handoff_core::config::{Config, ConfigError, Secret, Setting};
use handoff_journal::{Connection, Journal};

use crate::cli::Common;
use crate::{Exit, Result, own_server};

const LARGEST_FILE: u64 = 16 << 20;

/// Where NATS is. The server that `handoff run` starts also has a token.
#[derive(Clone)]
pub struct NatsUrl {
    pub urls: Secret,
    pub token: Option<Secret>,
}

impl NatsUrl {
    pub async fn connect(
        &self,
        config: &Config,
        program: &str,
    ) -> handoff_journal::Result<Connection> {
        Connection::open(&self.urls, self.token.as_ref(), &config.nats, program).await
    }
}

/// A file that a user has named.
pub fn file(path: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let read = std::fs::File::open(path)
        .and_then(|file| file.take(LARGEST_FILE + 1).read_to_end(&mut bytes));
    match read {
        Ok(length) if length as u64 <= LARGEST_FILE => Ok(bytes),
        Ok(_) => Err(Exit::Usage(format!(
            "{} is over the limit of {} MiB",
            path.display(),
            LARGEST_FILE >> 20
        ))),
        Err(error) => Err(Exit::Usage(format!(
            "cannot read {}: {error}",
            path.display()
        ))),
    }
}

pub fn json_file<T: serde::de::DeserializeOwned>(path: &Path) -> Result<T> {
    serde_json::from_str(&encoding_rs::UTF_8.decode(&file(path)?).0)
        .map_err(|error| Exit::Usage(format!("{}: {error}", path.display())))
}

pub fn config(common: &Common) -> Result<Arc<Config>> {
    if !common.config.exists() {
        let path = common.config.display();
        return Err(Exit::Usage(format!(
            "there is no {path}; write one with `handoff init`, or name another with -c"
        )));
    }
    Ok(Arc::new(Config::parse(
        &common.config,
        &file(&common.config)?,
        included,
    )?))
}

fn included(include: &Setting) -> Result<Vec<(PathBuf, Vec<u8>)>, ConfigError> {
    let directory = glob::Pattern::escape(&include.place().directory().to_string_lossy());
    let pattern = Path::new(&directory).join(include.resolve()?);
    // Editors, macOS and Kubernetes all leave hidden files beside the real ones.
    let visible = glob::MatchOptions {
        require_literal_leading_dot: true,
        ..glob::MatchOptions::new()
    };
    let mut files = Vec::new();
    for path in glob::glob_with(&pattern.to_string_lossy(), visible)
        .map_err(|error| include.error(error))?
    {
        let path = path.map_err(|error| include.error(error))?;
        files.push((
            path.clone(),
            file(&path).map_err(|error| include.error(error))?,
        ));
    }
    if files.is_empty() {
        Err(include.error("no file matches this"))
    } else {
        Ok(files)
    }
}

pub fn nats_url(common: &Common, config: &Config) -> Result<NatsUrl> {
    match &config.nats.url {
        Some(url) => Ok(NatsUrl { urls: url.secret()?, token: None }),
        None => own_server::find(&common.config).ok_or_else(|| {
            Exit::Failed(
                "nats.url is not set, so NATS is only there while `handoff run` is; start that first".to_owned(),
            )
        }),
    }
}

/// For commands that work on a journal which exists.
pub async fn journal(common: &Common) -> Result<(Arc<Config>, Journal)> {
    let config = config(common)?;
    let connection = nats_url(common, &config)?
        .connect(&config, "handoff")
        .await?;
    match Journal::attach(&connection, &config).await {
        Err(handoff_journal::Error::Missing(stream)) => Err(Exit::Failed(format!(
            "NATS has no stream {stream}: Handoff has not run here under this name yet"
        ))),
        journal => Ok((config, journal?)),
    }
}

pub fn host_name() -> String {
    rustix::system::uname()
        .nodename()
        .to_string_lossy()
        .into_owned()
}
