//! The checks that need more than one section of the file.

use super::{Config, ConfigError, Located, Name, Place, Route, Source, Start, Target};
use crate::hospital::Policy;

impl Config {
    pub(super) fn check(&self, file: &Place) -> Result<(), ConfigError> {
        self.nats.check()?;
        self.journal.check()?;
        self.check_salesforce()?;
        if self.sources.is_empty() {
            return Err(file.error(
                "there is nothing to capture: \
                 add sources: {accounts: {topic: /data/AccountChangeEvent}}",
            ));
        }
        for route in self.routes.values() {
            self.check_route(route)?;
        }
        Ok(())
    }

    fn check_salesforce(&self) -> Result<(), ConfigError> {
        if let Some(salesforce) = &self.salesforce {
            return salesforce.check();
        }
        for source in self.sources.values() {
            if source.capabilities().needs_salesforce {
                return Err(source.error("this source needs a salesforce section, to log in with"));
            }
        }
        Ok(())
    }

    fn check_route(&self, route: &Located<Route>) -> Result<(), ConfigError> {
        if route.from.is_empty() {
            return Err(route.error("from must name at least one source"));
        }
        if let Target::Postgres(postgres) = &route.to {
            postgres.check(route)?;
        }
        if let Target::Salesforce(salesforce) = &route.to {
            salesforce.check(self, route)?;
        }
        if route.is_mirror() && route.may_lead_back() {
            return Err(route.error("a mirror needs every change, so it cannot drop echoes"));
        }
        self.check_sources_of(route)?;
        self.check_entities(route)?;
        check_statuses(route)?;
        self.check_lookups(route)?;
        self.check_parent_route(route)
    }

    fn check_sources_of(&self, route: &Route) -> Result<(), ConfigError> {
        for (index, name) in route.from.iter().enumerate() {
            let Some(source) = self.sources.get(&name.value) else {
                let known: Vec<&str> = self.sources.keys().map(|name| &**name).collect();
                return Err(name.error(format!(
                    "there is no source {}; the sources are {}",
                    name.value,
                    known.join(", ")
                )));
            };
            let earlier = &route.from[..index];
            if earlier.iter().any(|other| other.value == name.value) {
                return Err(name.error(format!("{} is listed twice", name.value)));
            }
            check_source_can_serve(route, name, source)?;
        }
        Ok(())
    }

    /// A misspelt entity would drop every event.
    fn check_entities(&self, route: &Located<Route>) -> Result<(), ConfigError> {
        let mut carried = Vec::new();
        for source in route.sources().filter_map(|name| self.sources.get(name)) {
            let objects = source.objects();
            if objects.is_empty() {
                // This source may carry any entity.
                return Ok(());
            }
            carried.extend(objects);
        }
        for entity in &route.entities {
            if !carried
                .iter()
                .any(|object| object.eq_ignore_ascii_case(entity))
            {
                return Err(route.error(format!(
                    "entities names {entity}, but its sources carry only {}",
                    carried.join(", ")
                )));
            }
        }
        Ok(())
    }

    fn check_lookups(&self, route: &Route) -> Result<(), ConfigError> {
        for (name, key) in &route.lookups {
            if !self.lookups.contains_key(name) {
                let problem = format!("there is no lookup {name} in the lookups section");
                return Err(key.place().error(problem));
            }
        }
        Ok(())
    }

    /// `remember.parent` reads what another route has remembered.
    fn check_parent_route(&self, route: &Route) -> Result<(), ConfigError> {
        let remember = route.remember.as_ref();
        let Some(parent) = remember.and_then(|remember| remember.parent.as_ref()) else {
            return Ok(());
        };
        let name = &parent.route.value;
        let parent_route = self.routes.get(name);
        if parent_route.is_none_or(|route| route.remember.is_none()) {
            let problem = format!("there is no route {name} that remembers anything");
            return Err(parent.route.error(problem));
        }
        Ok(())
    }
}

/// Mirrors, backfills and `collapse` all read records from Salesforce, which not every source has.
fn check_source_can_serve(
    route: &Route,
    name: &Located<Name>,
    source: &Source,
) -> Result<(), ConfigError> {
    let backfills = route.start() == Start::Backfill;
    if !source.has_records() {
        let purpose = if route.is_mirror() {
            "to mirror; give the route its own sql"
        } else if route.rules().policy == Policy::Collapse {
            "to read again, so on_failure cannot be collapse"
        } else if backfills {
            "to backfill; start at latest or earliest"
        } else {
            return Ok(());
        };
        return Err(name.error(format!("{} has no records {purpose}", name.value)));
    }
    if (backfills || route.is_mirror()) && source.objects().is_empty() {
        let why = if route.is_mirror() {
            "is a mirror"
        } else {
            "backfills"
        };
        return Err(name.error(format!(
            "this route {why}, so source {} must list its objects",
            name.value
        )));
    }
    Ok(())
}

fn check_statuses(route: &Located<Route>) -> Result<(), ConfigError> {
    for status in route.retry_on.iter().chain(&route.success_on) {
        if !(100..600).contains(status) {
            return Err(route.error(format!("{status} is not an HTTP status")));
        }
    }
    for status in &route.retry_on {
        if route.success_on.contains(status) {
            return Err(route.error(format!("{status} is in both retry_on and success_on")));
        }
    }
    for status in route
        .remember
        .iter()
        .flat_map(|remember| &remember.forget_on)
    {
        if !(400..500).contains(status) || matches!(status, 401 | 408 | 429) {
            return Err(route.error(format!(
                "{status} cannot mean that the target has lost a record; forget_on takes statuses such as 404 and 410"
            )));
        }
        if route.success_on.contains(status) || route.retry_on.contains(status) {
            return Err(route.error(format!(
                "{status} is in forget_on, so it cannot be in retry_on or success_on"
            )));
        }
    }
    Ok(())
}
