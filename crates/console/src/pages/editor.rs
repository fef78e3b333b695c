//! An event's fields as the inputs of a form, and what was typed as a repair.

use std::collections::HashMap;

use handoff_core::Fields;
use handoff_core::hospital::Case;
use serde_json::Value;

use crate::actions::cases::Repair;
use crate::error::{Error, Result};
use crate::filter::Pairs;

const LONGEST_LINE: usize = 80;
/// The name of the input for a new field's name. Its other inputs have an empty field name.
const NEW_NAME: &str = "new";

/// What a form has sent. It is empty before the first time.
pub struct Typed(HashMap<String, String>);

/// One field's row.
pub struct Input<'a> {
    pub name: &'a str,
    value: &'a Value,
    pub text: String,
    pub is_left_out: bool,
    /// Only a field without a value has a choice of type.
    pub is_json: bool,
}

/// Whether the error or the target's answer names a field.
pub fn is_mentioned(case: &Case, field: &str) -> bool {
    let texts = case.response.iter().chain([&case.error]);
    let mut words = texts.flat_map(|text| text.split(|c: char| !c.is_alphanumeric() && c != '_'));
    words.any(|word| word.eq_ignore_ascii_case(field))
}

/// First those that the failure names, and last those that Salesforce sets and those without a value.
pub fn by_relevance<'a>(case: &Case, fields: &'a Fields) -> Vec<(&'a String, &'a Value)> {
    let mut sorted = Vec::from_iter(fields);
    sorted.sort_by_cached_key(|(name, value)| {
        let is_stamp = name.starts_with("LastModified") || name.starts_with("Created");
        (!is_mentioned(case, name), value.is_null(), is_stamp)
    });
    sorted
}

/// A value as a form holds it. Browsers change line breaks and NULs, which must not count as an edit.
fn text_of(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => plain(text),
        value => value.to_string(),
    }
}

fn plain(text: &str) -> String {
    text.replace("\r\n", "\n")
        .replace('\r', "\n")
        .replace('\0', "\u{fffd}")
}

impl Typed {
    pub fn new(pairs: &Pairs) -> Self {
        Self(pairs.iter().cloned().collect())
    }

    pub fn get(&self, name: &str) -> &str {
        self.0.get(name).map_or("", String::as_str)
    }

    pub fn input<'a>(&self, name: &'a str, value: &'a Value) -> Input<'a> {
        let typed = self.0.get(&format!("value:{name}"));
        Input {
            name,
            value,
            text: typed.map_or_else(|| text_of(value), |text| plain(text)),
            is_left_out: self.0.contains_key(&format!("omit:{name}")),
            is_json: self.get(&format!("type:{name}")) == "json",
        }
    }

    pub fn new_field(&self) -> Input<'static> {
        self.input("", &Value::Null)
    }

    pub fn repair(&self, fields: &Fields) -> Result<Repair> {
        let mut repair = Repair::default();
        for (name, value) in fields.iter().filter(|(name, _)| !name.is_empty()) {
            let input = self.input(name, value);
            if input.is_left_out {
                repair.unset.push(name.clone());
            } else if input.text != text_of(value) {
                repair.set.insert(name.clone(), input.parse(name)?);
            }
        }
        let (name, input) = (self.get(NEW_NAME).trim(), self.new_field());
        if handoff_core::field(fields, name).is_some() && !name.is_empty() {
            return Err(Error::bad_request(format!(
                "the change has {name} already; edit it in its own row"
            )));
        } else if !name.is_empty() {
            repair.set.insert(name.to_owned(), input.parse(name)?);
        } else if !input.text.is_empty() {
            return Err(Error::bad_request("the new field needs a name"));
        }
        Ok(repair)
    }
}

impl Input<'_> {
    pub fn is_long(&self) -> bool {
        let text = text_of(self.value);
        text.len() > LONGEST_LINE || text.contains('\n')
    }

    pub fn has_type(&self) -> bool {
        !self.value.is_null()
    }

    /// A field keeps its type, and emptying it clears it.
    fn parse(&self, name: &str) -> Result<Value> {
        let text = self.text.trim();
        let parsed = match self.value {
            _ if text.is_empty() => Ok(Value::Null),
            Value::Null if !self.is_json => Ok(self.text.as_str().into()),
            Value::String(_) => Ok(self.text.as_str().into()),
            Value::Number(_) => text
                .parse()
                .map(Value::Number)
                .map_err(|_| "a number, such as 1250.5"),
            Value::Bool(_) => text
                .to_lowercase()
                .parse()
                .map(Value::Bool)
                .map_err(|_| "true or false"),
            _ => text
                .parse()
                .map_err(|_| "a number, true, false or other JSON"),
        };
        parsed.map_err(|wanted| Error::bad_request(format!("{name} must be {wanted}")))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn repair(typed: &[(&str, &str)]) -> Result<Value> {
        let fields =
            json!({"Notes": "a\nb\r\nc", "Zip": "0150", "Size": 5, "Open": true, "Fax": null});
        let pairs = Vec::from_iter(
            typed
                .iter()
                .map(|(name, text)| (name.to_string(), text.to_string())),
        );
        let repair = Typed::new(&pairs).repair(fields.as_object().unwrap())?;
        Ok(json!([repair.set, repair.unset]))
    }

    #[test]
    fn what_a_browser_does_to_a_value_is_no_edit() {
        let typed = [
            ("value:Notes", "a\r\nb\r\nc"),
            ("value:Size", "5"),
            ("value:Fax", ""),
        ];
        assert_eq!(repair(&typed).unwrap(), json!([{}, []]));
    }

    #[test]
    fn a_field_keeps_its_type() {
        let typed = [
            ("value:Notes", ""),
            ("value:Zip", "0151"),
            ("value:Size", " 6 "),
            ("omit:Open", "on"),
            ("new", "Floors"),
            ("value:", "3"),
            ("type:", "json"),
        ];
        let set = json!({"Notes": null, "Zip": "0151", "Size": 6, "Floors": 3});
        assert_eq!(repair(&typed).unwrap(), json!([set, ["Open"]]));
        assert!(
            repair(&[("value:Size", "1,5")])
                .unwrap_err()
                .message
                .contains("Size must be a number")
        );
        assert!(
            repair(&[("new", "size")])
                .unwrap_err()
                .message
                .contains("already")
        );
    }
}
