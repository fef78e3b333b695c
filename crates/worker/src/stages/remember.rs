//! A route's `remember`: values kept from the target's answers, for the record's later events and
//! for its children's.

use std::sync::Arc;

use handoff_core::config::{self, Config, ConfigError};
use handoff_core::failure::Failure;
use serde_json::Value;

use super::lost::LostRecords;
use super::memory::RecordMemory;
use super::parent::Parent;
use super::{ANSWER_VARIABLES, NamedPrograms};

pub struct Remember {
    values: NamedPrograms,
    pub parent: Option<Parent>,
    pub lost: LostRecords,
}

impl Remember {
    pub fn compile(settings: &config::Remember, config: &Arc<Config>) -> Result<Self, ConfigError> {
        Ok(Self {
            values: NamedPrograms::compile(&settings.values, &ANSWER_VARIABLES)?,
            parent: settings
                .parent
                .as_ref()
                .map(|parent| Parent::new(parent, config)),
            lost: LostRecords::new(&settings.forget_on),
        })
    }

    /// Takes the values from an answer. One that is null leaves what was remembered.
    pub async fn learn(
        &self,
        answer: &Value,
        event: &Value,
        is_delete: bool,
        memory: &mut RecordMemory<'_>,
    ) -> Result<(), Failure> {
        // These failures need review: were the case skipped or collapsed, the record's next event
        // would create it in the target again.
        let values = self.values.run(answer, &[event, &memory.values()]).await;
        let values = values.map_err(Failure::for_review)?;
        memory
            .current
            .values
            .extend(values.into_iter().filter(|(_, value)| !value.is_null()));
        memory.current.deleted_in_target = is_delete && !memory.current.values.is_empty();
        if memory.current.values.is_empty() && !self.values.is_empty() && !is_delete {
            let failure = Failure::permanent(
                "the target accepted the event, but its answer has none of the values to remember",
            );
            return Err(failure.quoting(&answer.to_string()).for_review());
        }
        Ok(())
    }
}
