//! Reading `handoff.yaml`, and the files that it includes, into a [`Config`].

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::Deserialize;

use super::sources::WrittenSource;
use super::{
    Config, ConfigError, Console, Hospital, Journal, Located, Lookup, Name, Nats, Notify, Place,
    Route, Salesforce, Setting, place,
};
use crate::keys;

/// The file as it is written.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(title = "Handoff configuration")]
pub(super) struct File {
    /// The prefix of every subject, stream and bucket.
    name: Option<Name>,
    nats: Option<Located<Nats>>,
    journal: Option<Located<Journal>>,
    hospital: Option<Hospital>,
    /// Not needed if every source is a queue or a polled API.
    salesforce: Option<Located<Salesforce>>,
    #[serde(default)]
    sources: BTreeMap<Name, Located<WrittenSource>>,
    #[serde(default)]
    lookups: BTreeMap<Name, Located<Lookup>>,
    #[serde(default)]
    routes: BTreeMap<Name, Located<Route>>,
    notify: Option<Notify>,
    console: Option<Console>,
    /// More files with sources, lookups and routes, such as `routes/*.yaml`.
    include: Option<Setting>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(title = "A file that a Handoff configuration includes")]
pub(super) struct Included {
    sources: BTreeMap<Name, Located<WrittenSource>>,
    lookups: BTreeMap<Name, Located<Lookup>>,
    routes: BTreeMap<Name, Located<Route>>,
}

/// Gives the path and the bytes of each file that an `include` names.
pub type Includer = fn(&Setting) -> Result<Vec<(PathBuf, Vec<u8>)>, ConfigError>;

impl Config {
    /// Reads and checks the file whose content is `yaml`. `path` is only for error messages and
    /// for the paths that are relative to it.
    pub fn parse(path: &Path, yaml: &[u8], includer: Includer) -> Result<Self, ConfigError> {
        let config = Self::read(path, yaml, includer)?;
        config.check(&Place::file(path))?;
        Ok(config)
    }

    /// The same without the checks across sections.
    pub(super) fn read(path: &Path, yaml: &[u8], includer: Includer) -> Result<Self, ConfigError> {
        let mut file: File = place::parse(path, yaml)?;
        let mut hash = keys::digest([&*String::from_utf8_lossy(yaml)]);
        let included_files = match &file.include {
            Some(pattern) => includer(pattern)?,
            None => Vec::new(),
        };
        for (path, yaml) in included_files {
            let included = place::parse::<Option<Included>>(&path, &yaml)?.unwrap_or_default();
            merge(&mut file.sources, included.sources)?;
            merge(&mut file.lookups, included.lookups)?;
            merge(&mut file.routes, included.routes)?;
            hash = keys::digest([&hash, &*String::from_utf8_lossy(&yaml)]);
        }
        let mut sources = BTreeMap::new();
        for (name, source) in file.sources {
            sources.insert(name, source.resolve()?);
        }
        Ok(Self {
            name: file.name.unwrap_or_else(|| Name("handoff".to_owned())),
            nats: section_or_default(file.nats, path),
            journal: section_or_default(file.journal, path),
            hospital: file.hospital.unwrap_or_default(),
            salesforce: file.salesforce,
            sources,
            lookups: file.lookups,
            routes: file.routes,
            notify: file.notify,
            console: file.console.unwrap_or_default(),
            hash: hash[..8].to_owned(),
            mistake: None,
        })
    }
}

/// Errors about a section that is left out point at the file as a whole.
fn section_or_default<T: Default>(section: Option<Located<T>>, path: &Path) -> Located<T> {
    section.unwrap_or_else(|| Located {
        value: T::default(),
        place: Place::file(path),
    })
}

/// Adds an included file's entries, none of which may have a name that is taken.
fn merge<T>(
    all: &mut BTreeMap<Name, Located<T>>,
    more: BTreeMap<Name, Located<T>>,
) -> Result<(), ConfigError> {
    for (name, entry) in more {
        if let Some(first) = all.get(&name) {
            return Err(entry.error(format!("{name} is already defined at {}", first.place)));
        }
        all.insert(name, entry);
    }
    Ok(())
}
