//! What people know a record by: its name, and its page in Salesforce.

use handoff_core::config::Config;
use handoff_core::text::printable;
use handoff_core::{ChangeType, Envelope};
use handoff_journal::Journal;
use handoff_salesforce::ids;
use serde_json::Value;

use crate::Result;
use crate::events::{Event, KeptIn};

const LONGEST_NAME: usize = 120;
/// The fields that name a record in Salesforce's standard objects, the best first.
const NAME_FIELDS: [&str; 7] = [
    "Name",
    "LastName",
    "Subject",
    "Title",
    "CaseNumber",
    "OrderNumber",
    "ContractNumber",
];

/// The name of an event's record, if the event carries it.
pub fn name_in(event: &Envelope) -> Option<String> {
    let text = |field: &str| {
        let value = event.fields.get(field).and_then(Value::as_str);
        value.filter(|text| !text.trim().is_empty())
    };
    let field = NAME_FIELDS
        .into_iter()
        .find(|field| text(field).is_some())?;
    let first_name = text("FirstName").filter(|_| field == "LastName");
    let name = format!("{} {}", first_name.unwrap_or_default(), text(field)?);
    Some(printable(&name, LONGEST_NAME))
}

/// The newest name that the journal has among one record's events, which are given oldest first.
/// It is withheld where the configuration keeps values out of cases.
pub async fn name_among(
    config: &Config,
    journal: &Journal,
    events: &[Event],
) -> Result<Option<String>> {
    let may_have_name = |event: &&Event| {
        let sets_name = event.change_type != ChangeType::Update
            || event
                .changed
                .iter()
                .any(|field| NAME_FIELDS.contains(&field.as_str()));
        sets_name && event.kept_in == KeptIn::Journal && config.cases_hold_values(&event.source)
    };
    for event in events.iter().rev().filter(may_have_name) {
        let envelope = journal.events().get(event.sequence).await?;
        if let Some(name) = envelope.as_ref().and_then(name_in) {
            return Ok(Some(name));
        }
    }
    Ok(None)
}

/// The record's page in the org, if it is a Salesforce record.
pub fn salesforce_url(config: &Config, source: &str, record_id: &str) -> Option<String> {
    if !config.sources.get(source)?.has_records() {
        return None;
    }
    let login_url = config.salesforce.as_ref()?.login_url.http_url().ok()?;
    let origin = login_url.origin().ascii_serialization();
    Some(format!("{origin}/{}", ids::to_18(record_id)?))
}
