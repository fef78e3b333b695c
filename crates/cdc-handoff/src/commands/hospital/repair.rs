//! Turns options, a file or an editor's result into a repair.

use std::path::PathBuf;

use clap::Args;
use handoff_core::hospital::{Case, Edit, Verb};
use handoff_core::{Envelope, Fields};
use handoff_journal::Journal;
use serde_json::Value;

use crate::{Exit, Result, load, terminal};

const EDITABLE: [&str; 4] = ["entity", "recordId", "changeType", "fields"];

#[derive(Args)]
pub struct Changes {
    /// Field=text, or Field:=JSON for a null or another type. A number or a boolean stays one
    #[arg(long, value_name = "FIELD=VALUE")]
    set: Vec<String>,
    /// Leave a field out
    #[arg(long, value_name = "FIELD")]
    unset: Vec<String>,
    /// The edited event as JSON, in whole or just its "fields"
    #[arg(long, conflicts_with_all = ["set", "unset"])]
    file: Option<PathBuf>,
}

impl Changes {
    pub async fn verbs(&self, journal: &Journal, cases: &[Case]) -> Result<Vec<Verb>> {
        let by_options = !self.set.is_empty() || !self.unset.is_empty();
        if !by_options && cases.len() > 1 {
            return Err(Exit::Usage("a file or an editor repairs one case; use --set for several".to_owned()));
        }
        let mut verbs = Vec::new();
        for case in cases {
            let closed = || Exit::Failed(format!("case {} is closed, and its event is gone", case.id));
            let mut event = journal.parked(case.id).await?.ok_or_else(closed)?.envelope;
            journal.restore_blob(&mut event).await?;
            if let Some(earlier) = case.replacement.as_ref().and_then(|replacement| replacement.edit.as_ref()) {
                earlier.apply(&mut event);
            }
            verbs.push(Verb::Repair(if by_options { self.by_options(&event.fields)? } else { self.by_hand(&event)? }));
        }
        Ok(verbs)
    }

    fn by_options(&self, fields: &Fields) -> Result<Edit> {
        let spelt = |name: &str| {
            fields.keys().find(|known| known.eq_ignore_ascii_case(name)).cloned().unwrap_or(name.to_owned())
        };
        let mut edit = Edit { unset: self.unset.iter().map(|name| spelt(name)).collect(), ..Edit::default() };
        for assignment in &self.set {
            let malformed = || Exit::Usage("write --set as Field=text or Field:=JSON".to_owned());
            let (name, text) = assignment.split_once('=').filter(|(name, _)| !name.is_empty()).ok_or_else(malformed)?;
            let (is_json, name) = name.strip_suffix(':').map_or((false, spelt(name)), |name| (true, spelt(name)));
            let value = match fields.get(&name) {
                Some(Value::Number(_)) if !is_json => text.parse().map(Value::Number).map_err(|_| "a number"),
                Some(Value::Bool(_)) if !is_json => text.parse().map(Value::Bool).map_err(|_| "true or false"),
                _ if is_json => text.parse().map_err(|_| "JSON after :="),
                _ => Ok(text.into()),
            };
            let value =
                value.map_err(|wanted| Exit::Usage(format!("{name} needs {wanted}; {name}:=null clears it")))?;
            edit.set.insert(name, value);
        }
        Ok(edit)
    }

    fn by_hand(&self, event: &Envelope) -> Result<Edit> {
        let invalid = |error| Exit::Usage(format!("the edited event cannot be used: {error}"));
        let mut whole: Fields = serde_json::to_value(event).and_then(serde_json::from_value).map_err(invalid)?;
        let edited: Fields = match &self.file {
            Some(path) => load::json_file(path)?,
            None => {
                let shown: Fields =
                    whole.clone().into_iter().filter(|(key, _)| EDITABLE.contains(&key.as_str())).collect();
                let saved =
                    dialoguer::Editor::default().extension(".json").require_save(false).edit(&terminal::json(&shown)?);
                let saved = saved.map_err(|error| Exit::Failed(format!("cannot run $EDITOR: {error}")))?;
                serde_json::from_str(&saved.unwrap_or_default()).map_err(invalid)?
            }
        };
        for (key, value) in edited {
            if !EDITABLE.contains(&key.as_str()) && whole.get(&key) != Some(&value) {
                return Err(Exit::Usage(format!("a repair cannot change {key:?}, only {}", EDITABLE.join(", "))));
            }
            whole.insert(key, value);
        }
        let edit = Edit::between(event, &serde_json::from_value(whole.into()).map_err(invalid)?);
        if edit == Edit::default() {
            return Err(Exit::Failed("the event is unchanged; `handoff hospital retry` sends it as it is".to_owned()));
        }
        Ok(edit)
    }
}
