//! From the command line to a configuration, a connection and a journal.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use handoff_core::config::{Config, ConfigError, Setting};
use handoff_journal::Journal;

use crate::cli::Common;
use crate::data_dir::DataDir;
use crate::nats_address::NatsAddress;
use crate::{Exit, Result, own_server};

const LARGEST_FILE: u64 = 16 << 20;

/// Reads a file that a user has named.
pub fn file(path: &Path) -> Result<Vec<u8>> {
    let name = path.display();
    let unreadable = |error| Exit::Usage(format!("cannot read {name}: {error}"));
    let file = std::fs::File::open(path).map_err(unreadable)?;
    let mut bytes = Vec::new();
    file.take(LARGEST_FILE + 1)
        .read_to_end(&mut bytes)
        .map_err(unreadable)?;
    if bytes.len() as u64 > LARGEST_FILE {
        let limit = LARGEST_FILE >> 20;
        return Err(Exit::Usage(format!(
            "{name} is over the limit of {limit} MiB"
        )));
    }
    Ok(bytes)
}

/// Reads a JSON file, in UTF-8 or in the encoding that its byte order mark names.
pub fn json_file<T: serde::de::DeserializeOwned>(path: &Path) -> Result<T> {
    let bytes = file(path)?;
    let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
    serde_json::from_str(&text).map_err(|error| Exit::Usage(format!("{}: {error}", path.display())))
}

/// Reads the configuration, with the files that it includes.
pub fn config(common: &Common) -> Result<Arc<Config>> {
    let bytes = config_file(common)?;
    Ok(Arc::new(Config::parse(&common.config, &bytes, included)?))
}

fn config_file(common: &Common) -> Result<Vec<u8>> {
    if !common.config.exists() {
        let path = common.config.display();
        return Err(Exit::Usage(format!(
            "there is no {path}; write one with `handoff init`, or name another with -c"
        )));
    }
    file(&common.config)
}

/// Reads the configuration, or else what can be read of a file that has a mistake.
fn config_despite_mistakes(common: &Common) -> Result<Arc<Config>> {
    let bytes = config_file(common)?;
    let path = &common.config;
    let config = Config::parse(path, &bytes, included).or_else(|mistake| {
        Config::salvage(
            path,
            &encoding_rs::UTF_8.decode(&bytes).0,
            included,
            mistake,
        )
    })?;
    if let Some(mistake) = &config.mistake {
        let name = &config.name;
        eprintln!(
            "warning: {mistake}. Going on with the rest of the file, for the installation {name}."
        );
    }
    Ok(Arc::new(config))
}

/// The path and contents of each file that an `include` pattern matches.
fn included(include: &Setting) -> Result<Vec<(PathBuf, Vec<u8>)>, ConfigError> {
    let directory = glob::Pattern::escape(&include.place().directory().to_string_lossy());
    let pattern = Path::new(&directory).join(include.resolve()?);
    // Editors, macOS and Kubernetes all leave hidden files beside the real ones.
    let visible = glob::MatchOptions {
        require_literal_leading_dot: true,
        ..glob::MatchOptions::new()
    };
    let paths = glob::glob_with(&pattern.to_string_lossy(), visible)
        .map_err(|error| include.error(error))?;
    let mut files = Vec::new();
    for path in paths {
        let path = path.map_err(|error| include.error(error))?;
        let bytes = file(&path).map_err(|error| include.error(error))?;
        files.push((path, bytes));
    }
    if files.is_empty() {
        Err(include.error("no file matches this"))
    } else {
        Ok(files)
    }
}

/// The file's `nats.url` or, without one, the server of a `handoff run` that is running.
pub fn nats_address(common: &Common, config: &Config) -> Result<NatsAddress> {
    if let Some(url) = &config.nats.url {
        return Ok(NatsAddress {
            urls: url.secret()?,
            token: None,
            data_dir: None,
        });
    }
    let absent = "nats.url is not set, so NATS is only there while `handoff run` is; \
                  start that first";
    own_server::find(DataDir::of(&common.config, config)?)
        .ok_or_else(|| Exit::Failed(absent.to_owned()))
}

/// For commands, which start the server of `handoff run` themselves if that has stopped.
pub async fn reach_nats(common: &Common, config: &Config) -> Result<NatsAddress> {
    if config.nats.url.is_none() {
        common
            .stand_in
            .provide(DataDir::of(&common.config, config)?)
            .await?;
    }
    nats_address(common, config)
}

/// For commands that are right without the file's sources and routes.
pub async fn journal_despite_mistakes(common: &Common) -> Result<(Arc<Config>, Journal)> {
    let config = config_despite_mistakes(common)?;
    let journal = attach(common, &config).await?;
    Ok((config, journal))
}

/// For commands that work on a journal which exists.
pub async fn journal(common: &Common) -> Result<(Arc<Config>, Journal)> {
    let config = config(common)?;
    let journal = attach(common, &config).await?;
    Ok((config, journal))
}

pub async fn attach(common: &Common, config: &Config) -> Result<Journal> {
    let nats = reach_nats(common, config).await?;
    let connection = nats.connect(config, "handoff").await?;
    // Any other error is left to the command, which may not need the store that has it.
    let checked = Journal::refuse_gone(&connection, config, nats.history()).await;
    if let Err(gone @ handoff_journal::Error::Gone(_)) = checked {
        return Err(gone.into());
    }
    match Journal::attach(&connection, config).await {
        Err(handoff_journal::Error::Missing(stream)) => Err(Exit::Failed(format!(
            "NATS has no stream {stream}: Handoff has not run here under this name yet"
        ))),
        journal => Ok(journal?),
    }
}

pub fn host_name() -> String {
    rustix::system::uname()
        .nodename()
        .to_string_lossy()
        .into_owned()
}

/// Who is running this command, as `user@host`.
pub fn operator() -> String {
    let variables = ["HANDOFF_OPERATOR", "SUDO_USER", "USER", "LOGNAME"];
    let user = variables.iter().find_map(|name| std::env::var(name).ok());
    let user = user.unwrap_or_else(|| format!("uid {}", rustix::process::getuid().as_raw()));
    format!("{user}@{}", host_name())
}
