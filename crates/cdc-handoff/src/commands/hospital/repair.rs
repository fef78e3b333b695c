//! Turns options, a file or an editor's result into a repair.

use std::collections::BTreeSet;
use std::io::IsTerminal;
use std::path::PathBuf;

use clap::Args;

use handoff_core::Fields;
use handoff_core::hospital::Verb;
use handoff_core::text::printable;
use handoff_journal::Journal;
use handoff_ops::hospital::{self, Matches, Repair, Step};
use serde_json::Value;

use super::case_view;
use crate::{Exit, Result, load, terminal};

const REPAIRS_SHOWN: usize = 5;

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
    /// Each case with its repair. It shows what the first few repairs change.
    pub async fn for_each(&self, journal: &Journal, cases: &Matches) -> Result<Vec<Step>> {
        let by_options = !self.set.is_empty() || !self.unset.is_empty();
        if !by_options && cases.rows.len() > 1 {
            return Err(Exit::Usage(
                "a file or an editor repairs one case; use --set for several".to_owned(),
            ));
        }
        let mut repairs = Vec::new();
        let mut added = BTreeSet::new();
        for row in &cases.rows {
            let case = hospital::by_key(journal, &row.case.key()).await?;
            let repair = Repair::of(journal, &case).await?;
            let edit = match &self.file {
                _ if by_options => repair.edit_fields(&self.set, &self.unset)?,
                Some(path) => repair.edit_into(load::json_file(path)?)?,
                None => repair.edit_into(in_editor(&repair.editable())?)?,
            };
            added.extend(repair.added_by(&edit).map(|name| printable(name, 100)));
            if repairs.len() < REPAIRS_SHOWN {
                eprintln!(
                    "Case {}:\n{}",
                    case.id,
                    case_view::repair(&repair.changes(&edit))
                );
            }
            repairs.push(Step::new(&case, Verb::Repair(edit), Some(row.case.version)));
        }
        if !added.is_empty() {
            eprintln!(
                "This adds what the event does not have: {}.",
                Vec::from_iter(added).join(", ")
            );
        }
        Ok(repairs)
    }
}

fn in_editor(shown: &Value) -> Result<Fields> {
    // An editor that the user has named may need no terminal: it may be a script, or have a window.
    let names_editor = ["VISUAL", "EDITOR"]
        .iter()
        .any(|name| std::env::var_os(name).is_some());
    if !std::io::stdin().is_terminal() && !names_editor {
        return Err(Exit::Usage(
            "there is no terminal for an editor; use --set or --file".to_owned(),
        ));
    }
    let saved = dialoguer::Editor::default()
        .extension(".json")
        .require_save(false)
        .edit(&terminal::json(shown)?);
    let saved = saved.map_err(|error| Exit::Failed(format!("cannot run $EDITOR: {error}")))?;
    let invalid = |error| Exit::Usage(format!("the edited event cannot be used: {error}"));
    serde_json::from_str(&saved.unwrap_or_default()).map_err(invalid)
}
