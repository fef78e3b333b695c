//! For `handoff check`: whether every name that a route takes for a field is one.

use handoff_core::config::{self, Config, Content};
use handoff_core::failure::Failure;
use handoff_core::text::count;
use handoff_salesforce::{KnownFields, Org};

use crate::stages::named::Named;

/// What the org says of the entities that a route delivers.
#[derive(Default)]
struct Delivered {
    /// The fields that events and records can have, as Salesforce spells them.
    captured: Vec<String>,
    readable: Vec<KnownFields>,
}

/// `None` if the route names no field, or its events may have any.
pub async fn check(
    config: &Config,
    org: &Org,
    route: &config::Route,
) -> Result<Option<String>, Failure> {
    let named = Named::by(route).map_err(|error| Failure::permanent(error.to_string()))?;
    let in_jq = &named.fields | &named.fields_in_when;
    let mut in_settings: Vec<&str> = Vec::new();
    if let Some(remember) = &route.remember {
        in_settings.extend(remember.seed.values().map(|name| &**name));
        in_settings.extend(remember.parent.as_ref().map(|parent| &*parent.field));
    }
    if in_jq.is_empty() && in_settings.is_empty() {
        return Ok(None);
    }
    let Some(delivered) = Delivered::by(config, org, route).await? else {
        return Ok(None);
    };
    // jq tells upper case from lower, and Handoff's own settings do not.
    let mut unknown = Vec::from_iter(
        in_jq
            .iter()
            .filter(|name| !delivered.captured.contains(name))
            .map(String::as_str),
    );
    unknown.extend(
        in_settings
            .iter()
            .filter(|name| delivered.spelling(name).is_none()),
    );
    if unknown.is_empty() {
        return Ok(Some(format!(
            "has the {} that it names",
            count(in_jq.len() + in_settings.len(), "field")
        )));
    }
    let problems = Vec::from_iter(unknown.into_iter().map(|name| delivered.explain(name)));
    Err(Failure::permanent(problems.join(" ")))
}

impl Delivered {
    async fn by(
        config: &Config,
        org: &Org,
        route: &config::Route,
    ) -> Result<Option<Self>, Failure> {
        let mut delivered = Self::default();
        for source in route.sources().filter_map(|name| config.sources.get(name)) {
            if source.capabilities().content == Content::Json {
                return Ok(None);
            }
            let mut source = source.value.clone();
            if source.has_records() && source.objects().is_empty() {
                source
                    .objects
                    .extend(route.entities.iter().flat_map(|name| name.parse()));
                if source.objects.is_empty() {
                    return Ok(None);
                }
            }
            source.objects.retain(|object| route.takes(object));
            for entity in org.entities(&source).await? {
                if route.takes(&entity.name) {
                    delivered
                        .captured
                        .extend(entity.captured.into_iter().map(|(name, _)| name));
                }
            }
            delivered.readable.extend(org.known_fields(&source).await?);
        }
        Ok(Some(delivered).filter(|delivered| !delivered.readable.is_empty()))
    }

    fn spelling(&self, name: &str) -> Option<&str> {
        self.captured
            .iter()
            .find(|known| known.eq_ignore_ascii_case(name))
            .map(String::as_str)
    }

    fn explain(&self, name: &str) -> String {
        if name.eq_ignore_ascii_case("Id") {
            return "A record's id is .recordId, and not a field.".to_owned();
        }
        let close = self.readable.iter().find_map(|known| known.meant_by(name));
        let owners = Vec::from_iter(self.readable.iter().map(|known| known.owners())).join(" or ");
        match self.spelling(name).or(close) {
            Some(meant) => format!("{owners} has no field {name}; did you mean {meant}?"),
            None if self.readable.iter().any(|known| known.has(name)) => {
                format!(
                    "{name} is never in an event's fields: it is excluded, or is a compound field such as an address, whose parts are."
                )
            }
            None => format!("{owners} has no field {name} that the user can read."),
        }
    }
}
