//! An XML document as JSON, so that jq can read it.

use encoding_rs::{Encoding, UTF_8};
use handoff_core::Fields;
use quick_xml::escape::unescape;
use quick_xml::events::{BytesStart, Event};
use quick_xml::{Reader, XmlVersion};
use serde_json::Value;

/// An element can add two levels of JSON, an array and an object.
const DEEPEST: usize = 31;
const MALFORMED: &str = "is not well-formed XML";

#[derive(Default)]
struct Element {
    name: String,
    entries: Fields,
    text: String,
}

/// `{"root": …}`. An error can follow "the reply". No entity is expanded but the predefined ones.
pub(crate) fn to_json(body: &[u8], charset: Option<&str>) -> Result<Value, &'static str> {
    let named = charset.and_then(|name| Encoding::for_label(name.as_bytes()));
    let encoding = named.or_else(|| declared_encoding(body)).unwrap_or(UTF_8);
    let (text, _, is_garbled) = encoding.decode(body);
    if is_garbled {
        return Err("is not in the encoding that it names");
    }
    let mut reader = Reader::from_str(&text);
    reader.config_mut().expand_empty_elements = true;
    let mut ancestors = Vec::new();
    let mut current = Element::default();
    loop {
        match reader.read_event().map_err(|_| MALFORMED)? {
            Event::Start(_) if ancestors.len() == DEEPEST => return Err("is nested too deeply"),
            Event::Start(tag) => {
                let child = Element::open(&tag).ok_or(MALFORMED)?;
                ancestors.push(std::mem::replace(&mut current, child));
            }
            Event::End(_) => {
                let child = std::mem::replace(&mut current, ancestors.pop().ok_or(MALFORMED)?);
                current.add(child);
            }
            Event::Text(text) => current.text += &text.xml10_content(),
            Event::CData(text) => current.text += &text.xml10_content(),
            Event::GeneralRef(name) => {
                current.text += &unescape(&format!("&{};", &*name)).map_err(|_| MALFORMED)?;
            }
            Event::Eof if ancestors.is_empty() && current.entries.len() == 1 => {
                return Ok(current.entries.into());
            }
            Event::Eof => return Err(MALFORMED),
            _ => {}
        }
    }
}

fn declared_encoding(body: &[u8]) -> Option<&'static Encoding> {
    let declaration = body.split_inclusive(|byte| *byte == b'>').next()?;
    match Reader::from_str(str::from_utf8(declaration).ok()?.trim_start()).read_event() {
        // A declaration that can be read as ASCII is not in UTF-16, whatever it says.
        Ok(Event::Decl(declaration)) => {
            Encoding::for_label(declaration.encoding()?.ok()?.as_bytes())
                .map(Encoding::output_encoding)
        }
        _ => None,
    }
}

impl Element {
    fn open(tag: &BytesStart) -> Option<Self> {
        let mut entries = Fields::new();
        for attribute in tag.attributes() {
            let attribute = attribute.ok()?;
            if attribute.key.as_namespace_binding().is_none() {
                let value = attribute.normalized_value(XmlVersion::Implicit1_0).ok()?;
                entries.insert(format!("@{}", attribute.key.local_name()), value.into());
            }
        }
        Some(Self {
            name: tag.local_name().to_string(),
            entries,
            text: String::new(),
        })
    }

    fn add(&mut self, mut child: Self) {
        let name = std::mem::take(&mut child.name);
        let value = child.into_value();
        match self.entries.get_mut(&name) {
            None => drop(self.entries.insert(name, value)),
            Some(Value::Array(siblings)) => siblings.push(value),
            Some(first) => *first = vec![first.take(), value].into(),
        }
    }

    fn into_value(mut self) -> Value {
        let text = Some(self.text.trim()).filter(|text| !text.is_empty());
        if self.entries.get("@nil").is_some_and(|nil| nil == "true") {
            return Value::Null;
        }
        if self.entries.is_empty() {
            return text.into();
        }
        self.entries
            .extend(text.map(|text| ("#text".to_owned(), text.into())));
        self.entries.into()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn elements_become_keys_and_values_stay_text() {
        let xml = r#"<?xml version="1.0"?><!-- made by an ERP -->
            <s:Result xmlns:s="urn:s" xmlns="urn:t" s:ok="a &amp; b">
              <id> 007 </id> <none/> <nil xsi:nil="true"/>
              <line>1</line> <line n="2">A &lt; &#xe9;<![CDATA[ <B>]]></line>
            </s:Result>"#;
        let lines = json!(["1", {"@n": "2", "#text": "A < é <B>"}]);
        assert_eq!(
            to_json(xml.as_bytes(), None).unwrap(),
            json!({"Result": {"@ok": "a & b", "id": "007", "none": null, "nil": null, "line": lines}})
        );
    }

    #[test]
    fn every_way_of_naming_an_encoding_works() {
        let wide = "\u{feff}<a>é</a>".encode_utf16().flat_map(u16::to_le_bytes);
        for (body, charset) in [
            (
                b"<?xml version='1.0' encoding='ISO-8859-1'?><a>\xe9</a>".to_vec(),
                None,
            ),
            (b"<a>\xe9</a>".to_vec(), Some("windows-1252")),
            (
                "<?xml version='1.0' encoding='utf-16'?><a>é</a>".into(),
                None,
            ),
            (wide.collect(), None),
        ] {
            assert_eq!(to_json(&body, charset), Ok(json!({"a": "é"})));
        }
    }

    #[test]
    fn a_broken_or_hostile_document_is_refused() {
        for xml in [
            "<a><b></a>",
            "<a>",
            "text",
            r#"<!DOCTYPE a [<!ENTITY e "expanded">]><a>&e;</a>"#,
            &"<a>".repeat(50_000),
        ] {
            assert!(to_json(xml.as_bytes(), None).is_err(), "{xml:.50}");
        }
    }
}
