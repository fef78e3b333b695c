//! The `salesforce` target, and what routes do with the changes that it makes.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::Deserialize;

use super::{ApiName, Config, ConfigError, Expression, Located, Period, Route, Target};
use crate::Envelope;

/// Writes records, or publishes platform events, in the org of the `salesforce` section.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SalesforceTarget {
    /// The object whose records are written.
    pub object: Option<ApiName>,
    /// Create or update the record that this external id field names.
    upsert: Option<ApiName>,
    /// Update the record that `Id` names.
    update: Option<ApiName>,
    /// Delete the record that `Id`, or this external id field, names.
    delete: Option<ApiName>,
    /// Publish this platform event, such as `Order_Shipped__e`.
    publish: Option<ApiName>,
    /// jq over the event: true if its record is to be deleted, and not upserted or updated.
    pub delete_when: Option<Expression>,
    /// Run the org's assignment rules, which can give the record another owner.
    #[serde(default)]
    pub assignment_rules: bool,
    /// Let a duplicate rule that only alerts refuse the write. One that blocks always does.
    #[serde(default)]
    pub duplicate_alerts: bool,
    /// How long after its start a call that got no answer can still take effect. The key's later
    /// events wait that long. The default is 5m.
    #[serde(default = "settle")]
    #[schemars(with = "Option<Period>")]
    pub settle: Period,
}

fn settle() -> Period {
    Period::seconds(300)
}

/// What a `salesforce` target does with each event.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SalesforceAction {
    Upsert,
    Update,
    Delete,
    Publish,
}

/// What a route does with a change that a `salesforce` target made.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Echoes {
    /// The route leads back to where the change came from, so it sends only what Salesforce added.
    Drop,
    /// The route leads elsewhere, so it sends every change.
    Deliver,
}

impl Located<SalesforceTarget> {
    /// The action, with the field that names each record or, to publish, with the event.
    pub fn action(&self) -> Result<(SalesforceAction, &ApiName), ConfigError> {
        let given = [
            (SalesforceAction::Upsert, &self.upsert),
            (SalesforceAction::Update, &self.update),
            (SalesforceAction::Delete, &self.delete),
            (SalesforceAction::Publish, &self.publish),
        ];
        let mut given = given
            .into_iter()
            .filter_map(|(action, name)| Some((action, name.as_ref()?)));
        match (given.next(), given.next()) {
            (Some(only), None) => Ok(only),
            _ => Err(self.error("this needs exactly one of upsert, update, delete and publish")),
        }
    }

    pub(super) fn check(&self, config: &Config, route: &Route) -> Result<(), ConfigError> {
        use SalesforceAction::*;
        let (action, name) = self.action()?;
        let is_id = name.eq_ignore_ascii_case("Id");
        let reads_it = |source| {
            let topic = config.sources.get(source).and_then(|it| it.topic());
            topic.and_then(|topic| topic.event()) == Some(&**name)
        };
        let problem = match action {
            _ if config.salesforce.is_none() => {
                "this target needs a salesforce section, to log in with"
            }
            Publish if !name.ends_with("__e") => {
                "publish names a platform event, such as Order_Shipped__e"
            }
            Publish if self.object.is_some() => "object means nothing with publish; remove it",
            Publish if route.when.is_none() && route.sources().any(reads_it) => {
                "this route would read what it publishes, for ever; give it a when that stops that"
            }
            Upsert | Update | Delete if self.object.is_none() => {
                "this needs an object to write to, such as object: Invoice__c"
            }
            Upsert if is_id => "upsert names an external id field; to go by Id, write update: Id",
            Update if !is_id => "update goes by Id; to go by an external id field, use upsert",
            Delete | Publish if self.delete_when.is_some() => {
                "delete_when is only for upsert and update"
            }
            _ => return Ok(()),
        };
        Err(self.error(problem))
    }
}

impl Route {
    /// Whether its target may be the system that a `salesforce` target's changes came from.
    pub fn may_lead_back(&self) -> bool {
        match self.echoes {
            Some(echoes) => echoes == Echoes::Drop,
            None => !self.is_mirror() && !matches!(self.to, Target::Stdout(_)),
        }
    }
}

impl Config {
    /// The routes that may take changes to an object back to where they came from.
    pub fn routes_back<'a>(&'a self, object: &'a str) -> impl Iterator<Item = &'a Route> {
        let carriers = self.sources.iter();
        carriers
            .filter(move |(_, source)| source.has_records() && source.may_carry(object))
            .flat_map(move |(name, _)| self.routes_from(name, object))
            .map(|(_, route)| route)
            .filter(|route| route.may_lead_back())
    }

    /// Whether the event is of a record that could go back and forth through this route.
    pub fn can_bounce(&self, route: &Route, event: &Envelope) -> bool {
        self.writers_of(&event.entity).next().is_some()
            && route.may_lead_back()
            && event.refetchable().is_some()
    }

    /// Whether all writes to the object come from the same sources. If not, one system's write is
    /// news to another.
    pub fn has_one_writer(&self, object: &str) -> bool {
        let sources =
            |route: &Located<Route>| BTreeSet::from_iter(route.sources().map(str::to_owned));
        BTreeSet::from_iter(self.writers_of(object).map(sources)).len() == 1
    }

    fn writers_of<'a>(&'a self, object: &'a str) -> impl Iterator<Item = &'a Located<Route>> {
        self.routes.values().filter(move |route| match &route.to {
            Target::Salesforce(target) => {
                let written = target.object.as_deref();
                written.is_some_and(|written| written.eq_ignore_ascii_case(object))
            }
            _ => false,
        })
    }

    /// Whether the route may leave the event out, as the echo of a `salesforce` target's write.
    pub fn may_drop_as_echo(&self, route: &Route, event: &Envelope) -> bool {
        let may_be_ours = event.write_label().is_some() || event.is_polled();
        let can_tell = route.echoes == Some(Echoes::Drop) || route.transform.is_some();
        may_be_ours && can_tell && self.can_bounce(route, event)
    }
}
