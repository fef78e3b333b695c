//! What an event asks of Salesforce, as far as the settings alone can tell.

use async_trait::async_trait;
use handoff_core::config::{ConfigError, Located, SalesforceAction, SalesforceTarget, Target};
use handoff_core::failure::{FailedRequest, Failure};
use handoff_core::{ChangeType, Envelope, Fields, field};
use handoff_http::shown_body;
use handoff_jq::Program;
use serde_json::{Value, json};

use super::super::contract::RequestPreview;
use super::super::delivery::Delivery;
use super::super::shown::CaseValues;
use crate::scope::{Scope, VARIABLES, is_truthy};

/// No field that can be an external id holds more.
const LONGEST_KEY: usize = 255;

pub(super) struct Requests {
    pub action: SalesforceAction,
    /// The object or the platform event.
    pub object: String,
    /// The field that names a record.
    pub key_field: String,
    delete_when: Option<Program>,
    target: Target,
}

impl Requests {
    pub fn compile(settings: &Located<SalesforceTarget>) -> Result<Self, ConfigError> {
        let (action, name) = settings.action()?;
        let delete_when = settings.delete_when.as_ref();
        Ok(Self {
            target: Target::Salesforce(Box::new(settings.clone())),
            action,
            object: settings.object.as_ref().unwrap_or(name).to_string(),
            key_field: name.to_string(),
            delete_when: delete_when
                .map(|jq| Program::compile(jq, &VARIABLES))
                .transpose()?,
        })
    }

    pub fn is_by_id(&self) -> bool {
        self.key_field.eq_ignore_ascii_case("Id")
    }

    pub fn may_delete(&self) -> bool {
        self.action == SalesforceAction::Delete || self.delete_when.is_some()
    }

    pub async fn action_for(
        &self,
        event: &Envelope,
        scope: &Scope,
    ) -> Result<SalesforceAction, Failure> {
        use SalesforceAction::{Delete, Update, Upsert};
        match &self.delete_when {
            Some(when) if is_truthy(&when.run(event, &scope.variables()).await?) => Ok(Delete),
            // A DELETE has no fields, so writing it would blank the record.
            None if event.change_type == ChangeType::Delete
                && matches!(self.action, Upsert | Update) =>
            {
                Err(Failure::permanent(
                    "the target does not say what a DELETE is to do; set its delete_when, or drop \
                     deletes in the route's when",
                ))
            }
            _ => Ok(self.action),
        }
    }

    /// The id or the external id by which a record is named.
    pub fn key_of(&self, record: &Fields) -> Result<String, Failure> {
        let key = match field(record, &self.key_field) {
            Some(Value::String(text)) => text.trim().to_owned(),
            Some(number @ Value::Number(_)) => number.to_string(),
            _ => String::new(),
        };
        if key.is_empty() || key.chars().count() > LONGEST_KEY {
            return Err(Failure::permanent(format!(
                "the record needs {}, as a number or as text of up to {LONGEST_KEY} characters",
                self.key_field
            )));
        }
        Ok(key)
    }

    pub async fn show_failed(
        &self,
        delivery: &Delivery,
        values: &CaseValues,
    ) -> Option<FailedRequest> {
        let action = self.action_for(&delivery.envelope, &delivery.scope).await;
        let sent = Delivery {
            body: Some(record_of(delivery).ok()?.clone().into()),
            ..delivery.clone()
        };

        Some(FailedRequest {
            method: verb(action.ok()?).to_uppercase(),
            url: match self.action {
                SalesforceAction::Publish => self.object.clone(),
                _ => format!("{}/{}", self.object, self.key_field),
            },
            body: values.body(&sent, |body, _| shown_body(&self.target, body)),
        })
    }
}

#[async_trait]
impl RequestPreview for Requests {
    async fn show(&self, event: &Envelope, scope: &Scope, body: Value) -> Result<Value, Failure> {
        // Without a transform, the body is the envelope.
        let body = Some(&body).filter(|body| **body != json!(event));
        let record = record_in(event, body)?;
        let action = self.action_for(event, scope).await?;
        if action == SalesforceAction::Publish {
            return Ok(json!({"publish": self.object, "body": record}));
        }
        self.key_of(record)?;
        Ok(json!({"object": self.object, verb(action): self.key_field, "body": record}))
    }
}

pub(super) fn record_of(delivery: &Delivery) -> Result<&Fields, Failure> {
    delivery.check_body()?;
    record_in(&delivery.envelope, delivery.body.as_ref())
}

/// What the transform gave or, without one, the event's fields.
fn record_in<'a>(event: &'a Envelope, body: Option<&'a Value>) -> Result<&'a Fields, Failure> {
    let record = body.map_or(Some(&*event.fields), Value::as_object);
    record.ok_or_else(|| Failure::permanent("the transform must give an object of fields"))
}

pub(super) fn verb(action: SalesforceAction) -> &'static str {
    match action {
        SalesforceAction::Upsert => "upsert",
        SalesforceAction::Update => "update",
        SalesforceAction::Delete => "delete",
        SalesforceAction::Publish => "publish",
    }
}
