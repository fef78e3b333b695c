//! A request as an operator may see it.

use handoff_core::config::{Auth, ConfigError, Piece, Setting, Target};
use handoff_jq::Program;
use serde::Serialize;
use serde_json::Value;

use crate::secrets::{REDACTED, SHORTEST_TOKEN, SHORTEST_VALUE, Secrets};
use crate::url_template::encoded;

/// A key whose name contains one of these holds a credential.
const CREDENTIAL_WORDS: [&str; 10] = [
    "apikey",
    "api_key",
    "api-key",
    "authorization",
    "credential",
    "passw",
    "pwd",
    "secret",
    "sessionid",
    "token",
];
/// A part of a path that is made of lower-case words is taken for a name, up to this length.
const LONGEST_NAME: usize = 24;

/// A configured URL for showing. Its variables stay as they are written. Of the text in the file, it
/// hides a login, the values in the query, and parts of the path that look like tokens.
pub struct ShownUrl(Vec<Part>);

enum Part {
    Text(String),
    Placeholder(String, Program),
}

impl ShownUrl {
    pub fn compile(setting: &Setting, variables: &[&str]) -> Result<Self, ConfigError> {
        let mut parts = Vec::new();
        let mut is_in_query = false;
        for piece in setting.as_written().pieces()? {
            parts.push(match piece {
                Piece::Text(text) if parts.is_empty() => {
                    let (server, rest) = split_server(text.trim_start());
                    Part::Text(server + &without_tokens(rest, &mut is_in_query))
                }
                Piece::Text(text) => Part::Text(without_tokens(&text, &mut is_in_query)),
                Piece::Jq(jq) => {
                    let program = Program::compile_text(&jq, setting.place(), variables)?;
                    Part::Placeholder(jq, program)
                }
            });
        }
        Ok(Self(parts))
    }

    /// With its placeholders as they are written, and so with no field's value.
    pub fn unfilled(&self) -> String {
        let text = |part: &Part| match part {
            Part::Text(text) => text.clone(),
            Part::Placeholder(jq, _) => format!("{{{{ {jq} }}}}"),
        };
        self.0.iter().map(text).collect()
    }

    pub async fn filled(&self, input: &impl Serialize, variables: &[&Value]) -> String {
        let mut url = String::new();
        for part in &self.0 {
            url += &match part {
                Part::Text(text) => text.clone(),
                Part::Placeholder(_, program) => match program.run(input, variables).await {
                    Ok(Value::String(text)) => encoded(&text),
                    value => encoded(&value.unwrap_or_default().to_string()),
                },
            };
        }
        without_credentials(&url)
    }
}

/// A body that has not been sent, without the target's configured credentials and without the values
/// of keys such as `password`. It needs no client, and so works where variables are not set.
pub fn shown_body(target: &Target, body: &str) -> String {
    let mut secrets = Secrets::default();
    if let Target::Http(http) = target {
        let login = http.auth.iter().map(|auth| match auth {
            Auth::Basic { user, password } => password.as_ref().unwrap_or(user),
            Auth::Bearer(token) => token,
            Auth::OAuth(oauth) => &oauth.client_secret,
        });
        let settings = login
            .chain(&http.signing_secret)
            .chain(http.headers.values());
        for secret in settings.filter_map(|setting| setting.secret().ok()) {
            if secret.expose().len() >= SHORTEST_VALUE {
                secrets.add(secret.expose());
            }
        }
    }
    without_credentials(&secrets.redact(body, usize::MAX))
}

/// The scheme and the host, without any login, and what follows them.
fn split_server(url: &str) -> (String, &str) {
    let Some((scheme, rest)) = url.split_once("://") else {
        return (String::new(), url);
    };
    let (authority, rest) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
    let host = authority.rsplit('@').next().unwrap_or_default();
    (format!("{scheme}://{host}"), rest)
}

fn without_tokens(text: &str, is_in_query: &mut bool) -> String {
    let mut shown = String::new();
    for piece in text.split_inclusive(['/', '?', '&']) {
        let word = piece.trim_end_matches(['/', '?', '&']);
        let (key, value) = match word.find('=') {
            Some(at) if *is_in_query => word.split_at(at + 1),
            _ => ("", word),
        };
        let is_variable = value.starts_with("${") && value.find('}') == Some(value.len() - 1);
        let is_name = value.len() < SHORTEST_TOKEN
            || value.len() <= LONGEST_NAME
                && value
                    .chars()
                    .all(|c| c.is_ascii_lowercase() || "-_.".contains(c));
        let is_safe = value.is_empty() || is_variable || is_name && !*is_in_query;
        shown.extend([
            key,
            if is_safe { value } else { REDACTED },
            &piece[word.len()..],
        ]);
        *is_in_query |= piece.ends_with('?');
    }
    shown
}

/// JSON, XML, a form or a query, without the values of keys such as `password`.
pub(crate) fn without_credentials(text: &str) -> String {
    let lower = text.to_ascii_lowercase();
    let mut values: Vec<_> = CREDENTIAL_WORDS
        .iter()
        .flat_map(|word| lower.match_indices(word))
        .filter_map(|(at, _)| value_of_key(text, at))
        .collect();
    values.sort_unstable();
    let mut shown = String::new();
    let mut done = 0;
    for (start, end) in values {
        if start >= done && !text[start..end].trim().is_empty() {
            shown.extend([&text[done..start], REDACTED]);
            done = end;
        }
    }
    shown + &text[done..]
}

/// Where the value lies that belongs to the key around `at`, if that is a key.
fn value_of_key(text: &str, at: usize) -> Option<(usize, usize)> {
    let is_in_key = |c: char| c.is_ascii_alphanumeric() || "_-".contains(c);
    let before = text[..at].trim_end_matches(|c| is_in_key(c) || c == ':');
    let after = text[at..].trim_start_matches(is_in_key);
    let (value, ends): (&str, &[char]) = if before.ends_with('<') {
        (after.split_once('>')?.1, &['<'])
    } else {
        let after = after.trim_start_matches(['"', '\'']);
        let value = after.strip_prefix([':', '='])?.trim_start();
        match value.chars().next()? {
            '"' => (&value[1..], &['"']),
            '\'' => (&value[1..], &['\'']),
            '{' | '[' => return None,
            _ => (value, &['&', ',', '}', '"', '\n']),
        }
    };
    let mut is_escaped = false;
    let length = value.find(|c: char| {
        let is_end = ends.contains(&c) && !is_escaped;
        is_escaped = c == '\\' && !is_escaped;
        is_end
    });
    let start = text.len() - value.len();
    Some((start, start + length.unwrap_or(value.len())))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_keeps_its_names_and_loses_its_tokens() {
        for (written, shown) in [
            (
                "${ERP_URL}/purchase-orders/{{ .id }}",
                "${ERP_URL}/purchase-orders/{{ .id }}",
            ),
            (
                "https://app:hush@erp.example.com:8443",
                "https://erp.example.com:8443",
            ),
            (
                "https://h/services/T0/x8Kq2LmZ0pWv7",
                "https://h/services/T0/[redacted]",
            ),
            (
                "https://h/a?k=hush&id={{ .id }}&sig=a/b&v=${V}",
                "https://h/a?k=[redacted]&id={{ .id }}&sig=[redacted]/[redacted]&v=${V}",
            ),
        ] {
            let setting: Setting = serde_saphyr::from_str(&format!("'{written}'")).unwrap();
            assert_eq!(ShownUrl::compile(&setting, &[]).unwrap().unfilled(), shown);
        }
    }

    #[test]
    fn the_value_of_a_key_that_names_a_credential_is_hidden() {
        for (body, shown) in [
            (
                r#"{"apiKey":"a\"b","name":"The Secret Garden"}"#,
                r#"{"apiKey":"[redacted]","name":"The Secret Garden"}"#,
            ),
            (
                r#"{"credentials":{"password":12}}"#,
                r#"{"credentials":{"password":[redacted]}}"#,
            ),
            ("client_secret=é&name=x", "client_secret=[redacted]&name=x"),
            (
                r#"<w:Password Type="t">a</w:Password><n token='b'/>"#,
                r#"<w:Password Type="t">[redacted]</w:Password><n token='[redacted]'/>"#,
            ),
            (r#"{"token":"cut sho"#, r#"{"token":"[redacted]"#),
        ] {
            assert_eq!(without_credentials(body), shown);
        }
    }
}
