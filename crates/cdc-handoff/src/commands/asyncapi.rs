//! `handoff asyncapi`.

use serde::{Serialize, Serializer};
use serde_json::Value;

use crate::cli::{Common, Format};
use crate::terminal::{print, print_json};
use crate::{Exit, Result, load};

pub async fn run(common: &Common, format: Format) -> Result<()> {
    let config = load::config(common)?;
    let description = handoff_ops::asyncapi::describe(&config).await?;
    for gap in &description.gaps {
        tracing::warn!("{gap}");
    }
    if format.json {
        return print_json(&description.document);
    }
    let yaml = serde_saphyr::to_string(&Plain(&description.document));
    let yaml = yaml.map_err(|error| Exit::Failed(format!("cannot write YAML: {error}")))?;
    print(yaml.trim_end());
    Ok(())
}

/// A JSON value that other formats can write. By itself, serde_json gives them a number as a map.
struct Plain<'a>(&'a Value);

impl Serialize for Plain<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Value::Number(number) => number.as_i64().serialize(serializer),
            Value::Array(items) => serializer.collect_seq(items.iter().map(Plain)),
            Value::Object(entries) => {
                serializer.collect_map(entries.iter().map(|(key, value)| (key, Plain(value))))
            }
            other => other.serialize(serializer),
        }
    }
}
