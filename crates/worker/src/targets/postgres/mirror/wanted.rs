//! Which objects and fields a mirror holds, by its configuration.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use handoff_core::config::{self, Config, Deletes, Source};
use handoff_salesforce::{Describe, Error, Field, FieldSet, Org, Selection};

use crate::targets::contract::Context;

const WEEK: Duration = Duration::from_hours(7 * 24);

/// The settings that decide what is mirrored.
pub(super) struct Coverage {
    pub config: Arc<Config>,
    pub route: config::Route,
    pub deletes: Deletes,
    pub derived: Vec<String>,
    /// Zero is never.
    pub verify_every: Duration,
}

/// What one object's table should hold, as one source carries it.
pub(super) struct Wanted {
    pub describe: Arc<Describe>,
    pub fields: Vec<Field>,
    /// The names of those that change events do not carry.
    pub not_in_events: HashSet<String>,
    pub deletes: Deletes,
    /// Reads exactly `fields`.
    pub selection: Selection,
    /// What each of the route's sources of this object may read.
    readable: Vec<Selection>,
}

impl Coverage {
    pub fn new(settings: &config::Postgres, context: &Context<'_>) -> Self {
        Self {
            config: context.config.clone(),
            route: context.route.value.clone(),
            deletes: settings
                .deletes
                .as_ref()
                .map_or(Deletes::Hard, |it| it.value),
            verify_every: settings.verify.as_ref().map_or(WEEK, |every| every.value.0),
            derived: settings
                .derived
                .iter()
                .map(|name| name.to_string())
                .collect(),
        }
    }

    /// The route's sources that are enabled, by name.
    pub fn sources(&self) -> Vec<(&str, &Source)> {
        let named = |name| Some((name, &self.config.sources.get(name)?.value));
        let sources = self.route.sources().filter_map(named);
        sources.filter(|(_, source)| source.enabled).collect()
    }

    /// Each mirrored object, after the name of its source.
    pub fn objects(&self) -> Vec<(&str, String)> {
        let mut objects = Vec::new();
        for (name, source) in self.sources() {
            objects.extend(source.objects().into_iter().map(|object| (name, object)));
        }
        objects.retain(|(_, object)| self.route.takes(object));
        objects
    }

    pub async fn wanted(
        &self,
        source: &str,
        describe: &Arc<Describe>,
        org: &Org,
    ) -> Result<Wanted, Error> {
        let in_events = org.event_fields(describe).await?;
        let own = self.readable_by(source);
        let fields: Vec<Field> = describe
            .selected(&own)
            .filter(|field| !field.is_derived || self.route.mirrors_derived(&field.name))
            .cloned()
            .collect();
        let mut carriers = self.objects();
        carriers.retain(|(_, object)| object.eq_ignore_ascii_case(&describe.name));
        let others = carriers.iter().map(|(name, _)| self.readable_by(name));
        let lacking = fields.iter().filter(|field| !in_events.carries(field));
        Ok(Wanted {
            not_in_events: lacking.map(|field| field.name.clone()).collect(),
            selection: Selection {
                only: Some(FieldSet::new(fields.iter().map(|field| &field.name))),
                ..own.clone()
            },
            readable: others.chain([own]).collect(),
            describe: describe.clone(),
            fields,
            deletes: self.deletes,
        })
    }

    fn readable_by(&self, source: &str) -> Selection {
        let source = self.config.sources.get(source);
        source.map(|it| Selection::of(it)).unwrap_or_default()
    }
}

impl Wanted {
    /// Whether the table must hold no value of this field, which the org may no longer have.
    pub fn excludes(&self, field: &str) -> bool {
        if self.fields.iter().any(|wanted| wanted.name == field) {
            return false;
        }
        // A Name is left out too, if it would give away an excluded part.
        let is_known = self.describe.field(field).is_some_and(Field::in_records);
        self.readable.iter().all(|selection| {
            selection.exclude.contains(field)
                || (is_known && !self.describe.selected(selection).any(|it| it.name == field))
        })
    }
}
