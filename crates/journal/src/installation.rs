//! The facts that are fixed when a journal is made. They are kept in its stream's metadata.

use handoff_core::config::Config;
use handoff_core::{FORMAT_VERSION, keys};
use serde_json::{Value, json};

use crate::format::check_version;
use crate::names::{JOURNAL, Names};
use crate::nats::{Bucket, Connection, Stream};
use crate::{Error, Result};

const FORMAT_KEY: &str = "handoff.format";
const ID_KEY: &str = "handoff.id";
const SHARDS_KEY: &str = "handoff.shards";
const ROUTES_KEY: &str = "handoff.routes";

/// One journal on one connection. Every store is built from this.
pub(crate) struct Installation {
    pub connection: Connection,
    pub names: Names,
    pub journal_id: String,
    pub shards: u32,
    /// The routes that the configuration had when the journal was made.
    pub first_routes: Vec<String>,
}

impl Installation {
    /// The metadata to make a journal stream with.
    pub fn new_metadata(config: &Config) -> Value {
        let routes: Vec<&str> = config.enabled_routes().map(|(name, _)| &**name).collect();
        json!({
            FORMAT_KEY: FORMAT_VERSION.to_string(),
            ID_KEY: keys::random_id(),
            SHARDS_KEY: config.journal.shards.to_string(),
            ROUTES_KEY: routes.join(","),
        })
    }

    /// Reads the metadata of a journal stream that exists.
    pub async fn read(connection: &Connection, names: Names) -> Result<Self> {
        let stream = Stream::new(connection, names.stream(JOURNAL));
        let settings = stream.settings().await?;
        let not_ours = || {
            let name = &stream.name;
            Error::Unsuitable(format!(
                "stream {name} is not Handoff's; choose another name"
            ))
        };
        let text = |key: &str| settings["metadata"][key].as_str().ok_or_else(not_ours);
        let number = |key: &str| text(key)?.parse::<u32>().map_err(|_| not_ours());

        check_version(&stream.name, number(FORMAT_KEY)?)?;
        let shards = number(SHARDS_KEY)?;
        if shards == 0 {
            return Err(not_ours());
        }
        Ok(Self {
            connection: connection.clone(),
            names,
            journal_id: text(ID_KEY)?.to_owned(),
            shards,
            first_routes: text(ROUTES_KEY)?.split(',').map(str::to_owned).collect(),
        })
    }

    /// Whether a stream's settings are those of a journal other than this one.
    pub fn is_another_journal(&self, settings: &Value) -> bool {
        let id = settings["metadata"][ID_KEY].as_str();
        id.is_some_and(|id| id != self.journal_id)
    }

    /// Fails if the journal has been made again. Its sequences then mean something else, and a
    /// program takes a few seconds to notice that by itself.
    pub fn check_journal(&self, settings: &Value) -> Result<()> {
        if self.is_another_journal(settings) {
            return Err(Error::Missing(
                "the journal that this program opened".to_owned(),
            ));
        }
        Ok(())
    }

    pub fn stream(&self, kind: &str) -> Stream {
        Stream::new(&self.connection, self.names.stream(kind))
    }

    pub fn bucket(&self, kind: &str) -> Bucket {
        Bucket::new(&self.connection, &self.names, kind)
    }
}
