//! Text with `${VARIABLES}`, resolved once, and `{{ jq }}` placeholders, filled for each event.

use handoff_core::config::{ConfigError, Piece, Place, Setting};
use handoff_core::failure::Failure;
use serde::Serialize;
use serde_json::Value;

use crate::Program;

/// Makes `value` safe to insert after the text `before`. Its error says what is wrong with the
/// value, in words that can follow the value's name: "is empty".
pub type Escape = fn(before: &str, value: &str) -> Result<String, &'static str>;

/// A setting with `{{ jq }}` placeholders, compiled. It is not `Debug`, because its text may hold a
/// secret.
#[derive(Clone)]
pub struct Template {
    place: Place,
    start: String,
    placeholders: Vec<Placeholder>,
    escape: Escape,
}

#[derive(Clone)]
struct Placeholder {
    jq: String,
    program: Program,
    /// The text between it and the next.
    after: String,
}

impl Template {
    pub fn compile(
        setting: &Setting,
        variables: &[&str],
        escape: Escape,
    ) -> Result<Self, ConfigError> {
        let mut start = String::new();
        let mut placeholders = Vec::<Placeholder>::new();
        for piece in setting.pieces()? {
            match piece {
                Piece::Text(text) => match placeholders.last_mut() {
                    Some(last) => last.after.push_str(&text),
                    None => start.push_str(&text),
                },
                Piece::Jq(jq) => {
                    let program = Program::compile_text(&jq, setting.place(), variables)?;
                    placeholders.push(Placeholder {
                        jq,
                        program,
                        after: String::new(),
                    });
                }
            }
        }
        Ok(Self {
            place: setting.place().clone(),
            start,
            placeholders,
            escape,
        })
    }

    /// The text before the first placeholder.
    pub fn start(&self) -> &str {
        &self.start
    }

    /// Whether it has no placeholders.
    pub fn is_fixed(&self) -> bool {
        self.placeholders.is_empty()
    }

    /// The text with `value` for every placeholder, to check at start that the rest is well formed.
    pub fn sample(&self, value: &str) -> String {
        self.placeholders
            .iter()
            .fold(self.start.clone(), |text, placeholder| {
                text + value + &placeholder.after
            })
    }

    pub async fn render(
        &self,
        input: &impl Serialize,
        variables: &[&Value],
    ) -> Result<String, Failure> {
        let mut values = Vec::new();
        for placeholder in &self.placeholders {
            values.push(placeholder.program.run(input, variables).await?);
        }
        self.fill(values)
    }

    pub(crate) fn fill(&self, values: Vec<Value>) -> Result<String, Failure> {
        let mut text = self.start.clone();
        for (Placeholder { jq, after, .. }, value) in self.placeholders.iter().zip(values) {
            let escaped = match value {
                Value::Null => Err("is null or missing; give it a default with //"),
                Value::Array(_) | Value::Object(_) => {
                    Err("is a list or an object, where one value is needed")
                }
                Value::String(value) => (self.escape)(&text, &value),
                scalar => (self.escape)(&text, &scalar.to_string()),
            };
            let refused =
                |problem| Failure::permanent(format!("{{{{ {jq} }}}} at {} {problem}", self.place));
            text.push_str(&escaped.map_err(refused)?);
            text.push_str(after);
        }
        Ok(text)
    }
}
