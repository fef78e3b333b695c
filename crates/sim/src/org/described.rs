//! Objects made from describe replies that were recorded in real orgs.

use std::collections::HashMap;
use std::path::Path;
use std::{fs, io};

use serde::Deserialize;
use serde_json::Value;

use super::object::is_built_in;
use super::{Field, Kind, Object, Org};

/// Beside the describes: for each object, the fields that its change events lack.
const ABSENT_FILE: &str = "absent-from-events.json";
/// No object's change events have these.
const ALWAYS_ABSENT: [&str; 8] = [
    "HasOpenActivity",
    "HasOverdueTask",
    "IsEmailBounced",
    "LastActivityDate",
    "LastReferencedDate",
    "LastViewedDate",
    "MasterRecordId",
    "PhotoUrl",
];

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Reply {
    name: String,
    key_prefix: String,
    fields: Vec<Value>,
}

impl Org {
    /// Adds the object that a file describes, in place of any of that name, and returns its name.
    /// Its events lack the fields that an `absent-from-events.json` in the same folder lists.
    pub fn load_describe(&self, path: &Path) -> io::Result<String> {
        let reply: Reply = serde_json::from_slice(&fs::read(path)?)?;
        let absent_file = path.with_file_name(ABSENT_FILE);
        let mut absent = HashMap::<String, Vec<String>>::new();
        if absent_file.exists() {
            absent = serde_json::from_slice(&fs::read(absent_file)?)?;
        }
        let fields = fields(&reply, &absent.remove(&reply.name).unwrap_or_default());
        self.write(|state| {
            let mut object = Object::new(&reply.name, &reply.key_prefix, fields, &mut state.bus);
            let entries = reply.fields.into_iter();
            object.described = entries.map(|it| (name(&it).to_owned(), it)).collect();
            state.objects.retain(|other| other.name != object.name);
            state.objects.push(object);
        });
        Ok(reply.name)
    }
}

fn name(entry: &Value) -> &str {
    entry["name"].as_str().unwrap_or_default()
}

fn fields(reply: &Reply, absent: &[String]) -> Vec<Field> {
    let has_persons = reply.fields.iter().any(|entry| name(entry) == "LastName");
    let own = reply.fields.iter().filter(|it| !is_built_in(name(it)));
    let field = |entry| {
        let name = name(entry);
        let mut field = Field::new(name, kind(entry, has_persons));
        let is_formula = entry["calculatedFormula"].is_string();
        field.in_schema = !ALWAYS_ABSENT.contains(&name)
            && !absent.iter().any(|absent| absent == name)
            && (!is_formula || field.kind == Kind::Formula);
        field
    };
    let mut fields: Vec<Field> = own.map(field).collect();
    let parts = fields.iter().flat_map(|field| &field.parts);
    let parts: Vec<String> = parts.map(|part| part.flat_name.clone()).collect();
    fields.retain(|field| !parts.contains(&field.name));
    fields
}

fn kind(entry: &Value, has_persons: bool) -> Kind {
    match entry["type"].as_str().unwrap_or_default() {
        "string" if name(entry) == "Name" => match entry["extraTypeInfo"].as_str() {
            Some("personname") => Kind::PersonName,
            Some("switchablepersonname") if has_persons => Kind::SwitchableName,
            _ => Kind::Text,
        },
        "string" if entry["calculatedFormula"].is_string() => Kind::Formula,
        "textarea" if entry["length"].as_u64() > Some(255) => Kind::LongText,
        "email" => Kind::Email,
        "phone" => Kind::Phone,
        "url" => Kind::Url,
        "picklist" => Kind::Picklist,
        "multipicklist" => Kind::MultiPicklist,
        "reference" => Kind::Reference,
        "boolean" => Kind::Boolean,
        "int" => Kind::Integer,
        "double" => Kind::Double,
        "currency" => Kind::Currency,
        "percent" => Kind::Percent,
        "date" => Kind::Date,
        "datetime" => Kind::DateTime,
        "time" => Kind::Time,
        "address" => Kind::Address,
        "location" => Kind::Location,
        _ => Kind::Text,
    }
}
