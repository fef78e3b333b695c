//! Topics and events that do not come from a change to a record.

use std::path::Path;
use std::sync::Arc;
use std::{fs, io};

use jiff::Timestamp;
use serde_json::Value;

use super::avro::Writer;
use super::{Layout, Topic, change_topic};
use crate::org::{Fields, USER_ID};
use crate::pubsub::wire::ProducerEvent;
use crate::{Error, Org, Result};

/// A captured event that [`Org::publish_samples`] has published.
#[derive(Debug)]
pub struct Sample {
    pub folder: std::path::PathBuf,
    pub topic: String,
}

impl Org {
    /// Adds a custom channel such as `/data/Sales__chn`. Each member is an object and the fields
    /// that enrich it.
    pub fn define_channel(&self, topic: &str, members: &[(&str, &[&str])]) {
        let owned = |fields: &[&str]| fields.iter().map(|field| field.to_string()).collect();
        self.add_channel(
            topic,
            members
                .iter()
                .map(|(entity, fields)| (entity.to_string(), owned(fields))),
        );
    }

    pub(crate) fn add_channel(
        &self,
        topic: &str,
        members: impl IntoIterator<Item = (String, Vec<String>)>,
    ) {
        let members = members
            .into_iter()
            .map(|(entity, fields)| (change_topic(&entity), fields));
        self.lock()
            .bus
            .topics
            .insert(topic.into(), Topic::Channel(members.collect()));
    }

    /// Publishes a platform event on a topic such as `/event/Order_Shipped__e`, and returns its id.
    /// Pass that id to publish the event again.
    pub fn publish(&self, topic: &str, fields: Value, id: Option<&str>) -> Result<String> {
        self.write(|state| {
            let layout = state
                .bus
                .topics
                .get(topic)
                .and_then(|kind| kind.publishable(topic));
            let layout = layout.ok_or_else(|| Error::not_found(topic))?;
            let mut values = Fields::new();
            for (name, value) in fields.as_object().into_iter().flatten() {
                let field = layout.fields.iter().find(|field| field.name == *name);
                let Some(stored) = field.and_then(|field| field.kind.store(value)) else {
                    let message = format!("{topic} has no field {name} of that type");
                    return Err(Error::new("INVALID_FIELD", message));
                };
                values.insert(name.clone(), stored);
            }
            let mut writer = Writer::default();
            writer.long(Timestamp::now().as_millisecond());
            writer.string(USER_ID);
            writer.fields(&layout.fields, &values);
            let id = id.map_or_else(super::uuid, String::from);
            let event = ProducerEvent {
                id: id.clone(),
                schema_id: layout.schema_id.clone(),
                payload: writer.0.into(),
                headers: vec![],
            };
            state.bus.append(topic.into(), event, None);
            Ok(id)
        })
    }

    /// The id and the payload of each event that a topic retains.
    pub fn published(&self, topic: &str) -> Vec<(String, Vec<u8>)> {
        let bus = &self.lock().bus;
        let events = bus.after(0).filter(|stored| stored.topic == topic);
        events
            .map(|it| (it.event.id.clone(), it.event.payload.to_vec()))
            .collect()
    }

    /// Publishes any bytes under any schema, making the topic if there is none.
    pub fn inject(&self, topic: &str, schema_json: &str, payload: &[u8]) {
        self.write(|state| {
            let schema_id = state.bus.register(schema_json);
            let layout = Arc::new(Layout {
                schema_id: schema_id.clone(),
                fields: Vec::new(),
            });
            state
                .bus
                .topics
                .entry(topic.into())
                .or_insert(Topic::Single(layout));
            let event = ProducerEvent {
                schema_id,
                payload: payload.to_vec().into(),
                ..ProducerEvent::default()
            };
            state.bus.append(topic.into(), event, None);
        });
    }

    /// The schema that a single-object or platform event topic has now.
    pub fn schema(&self, topic: &str) -> Option<String> {
        let bus = &self.lock().bus;
        let Topic::Single(layout) = bus.topics.get(topic)? else {
            return None;
        };
        bus.schemas.get(&layout.schema_id).cloned()
    }

    /// Publishes each subfolder's `payload.bin` under its `schema.avsc`, in the order of the
    /// folders' names, on the topic that the schema names.
    pub fn publish_samples(&self, samples: &Path) -> io::Result<Vec<Sample>> {
        let mut folders = fs::read_dir(samples)?
            .map(|entry| Ok(entry?.path()))
            .collect::<io::Result<Vec<_>>>()?;
        folders.retain(|folder| folder.join("payload.bin").exists());
        folders.sort();
        let publish = |folder: std::path::PathBuf| {
            let schema = fs::read_to_string(folder.join("schema.avsc"))?;
            let parsed: Value = serde_json::from_str(&schema)?;
            let name = parsed["name"]
                .as_str()
                .and_then(|name| name.rsplit('.').next())
                .unwrap_or_default();
            let prefix = if name.ends_with("__e") {
                "event"
            } else {
                "data"
            };
            let topic = format!("/{prefix}/{name}");
            self.inject(&topic, &schema, &fs::read(folder.join("payload.bin"))?);
            Ok(Sample { folder, topic })
        };
        folders.into_iter().map(publish).collect()
    }

    /// Forgets all events but the last `keep`. Their replay ids are refused from now on, and so is
    /// a stream that has not yet passed them.
    pub fn expire_events(&self, keep: usize) {
        self.write(|state| state.bus.expire(keep));
    }
}

impl Topic {
    /// Only platform events can be published.
    pub fn publishable(&self, name: &str) -> Option<&Layout> {
        match self {
            Self::Single(layout) if name.starts_with("/event/") => Some(layout),
            _ => None,
        }
    }
}
