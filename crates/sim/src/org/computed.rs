//! Standard fields that Salesforce works out from others when a record is saved.

use jiff::civil::Date;
use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use super::{Fields, Object, datetime_text};

/// Adds to `written` what follows from it, for a record that held `before`.
pub fn add_to(written: &mut Fields, object: &Object, before: &Fields) {
    let mut record = before.clone();
    record.extend(written.clone());
    let computed = match object.name.as_str() {
        "Account" => person(&record),
        "Event" => schedule(&record, written),
        "Opportunity" => fiscal_period(&record),
        "Task" => {
            text(&record, "Priority").map(|it| vec![("IsHighPriority", (it == "High").into())])
        }
        _ => None,
    };
    for (name, value) in computed.into_iter().flatten() {
        if object.column(name).is_ok() {
            written.insert(name.into(), value);
        }
    }
}

type Computed = Option<Vec<(&'static str, Value)>>;

fn text<'a>(record: &'a Fields, name: &str) -> Option<&'a str> {
    record.get(name)?.as_str()
}

fn person(record: &Fields) -> Computed {
    let parts = [text(record, "FirstName"), Some(text(record, "LastName")?)];
    let name = Vec::from_iter(parts.into_iter().flatten()).join(" ");
    Some(vec![
        ("Name", name.into()),
        ("IsPersonAccount", true.into()),
    ])
}

fn schedule(record: &Fields, written: &Fields) -> Computed {
    let start = text(written, "StartDateTime").or(text(record, "ActivityDateTime"))?;
    let minutes = record.get("DurationInMinutes").and_then(Value::as_i64);
    let length = SignedDuration::from_mins(minutes.unwrap_or_default());
    let end = datetime_text(start.parse::<Timestamp>().ok()?.checked_add(length).ok()?);
    Some(vec![
        ("ActivityDateTime", start.into()),
        ("StartDateTime", start.into()),
        ("EndDate", end.split('T').next().into()),
        ("EndDateTime", end.into()),
    ])
}

fn fiscal_period(record: &Fields) -> Computed {
    let close: Date = text(record, "CloseDate")?.parse().ok()?;
    let quarter = (close.month() + 2) / 3;
    Some(vec![
        ("FiscalYear", close.year().into()),
        ("FiscalQuarter", quarter.into()),
        ("Fiscal", format!("{} {quarter}", close.year()).into()),
    ])
}
