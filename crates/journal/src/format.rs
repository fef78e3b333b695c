//! The form of every stored value: a JSON object whose key `v` is the format version.

use bytes::Bytes;
use handoff_core::FORMAT_VERSION;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{Error, Result};

/// A struct as JSON, with the format version as its first key.
pub(crate) fn encode<T: Serialize>(value: &T) -> Result<Bytes> {
    #[derive(Serialize)]
    struct Versioned<'a, T> {
        v: u32,
        #[serde(flatten)]
        value: &'a T,
    }

    to_json(&Versioned {
        v: FORMAT_VERSION,
        value,
    })
}

/// JSON with no version added, for a value that has its own, as an envelope does.
pub(crate) fn to_json<T: Serialize>(value: &T) -> Result<Bytes> {
    serde_json::to_vec(value)
        .map(Bytes::from)
        .map_err(|error| Error::Unsuitable(format!("cannot write JSON: {error}")))
}

/// Reads a stored value, unless a newer Handoff wrote it. Errors name it as `what`.
pub(crate) fn decode<T: DeserializeOwned>(what: &str, bytes: &[u8]) -> Result<T> {
    let bad_json = |error| Error::bad_json(what, &error);
    let version = version_of(bytes).map_err(bad_json)?;
    check_version(what, version)?;
    serde_json::from_slice(bytes).map_err(bad_json)
}

pub(crate) fn version_of(bytes: &[u8]) -> serde_json::Result<u32> {
    #[derive(Deserialize)]
    struct Versioned {
        v: u32,
    }

    serde_json::from_slice::<Versioned>(bytes).map(|value| value.v)
}

/// Refuses a format that is newer than this program's.
pub(crate) fn check_version(what: &str, version: u32) -> Result<()> {
    if version > FORMAT_VERSION {
        let why = format!("a newer Handoff wrote it, in format {version}; upgrade this one");
        return Err(Error::Unsuitable(format!("cannot read {what}: {why}")));
    }
    Ok(())
}
