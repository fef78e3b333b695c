//! `upsert`, `update` and `delete`.

use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use handoff_core::config::{SalesforceAction, SalesforceTarget};
use handoff_core::failure::{FailedRequest, Failure};
use handoff_core::timing::scaled;
use handoff_core::{Fields, keys};
use handoff_salesforce::{Describe, Error, Operation, Org, SaveRules, Saved, Write, ids};
use serde_json::json;
use tokio::sync::Mutex;

use super::super::contract::{Context, Pacing, Reply, Target};
use super::super::delivery::Delivery;
use super::super::shown::CaseValues;
use super::requests::{Requests, record_of, verb};
use super::two_way::TwoWay;
use super::{replies, route_failure, write_failure};

/// A misspelt name would otherwise cost a call for each event.
const DESCRIBE_AT_MOST_EVERY: Duration = Duration::from_secs(10);

pub(super) struct Records {
    org: Org,
    requests: Requests,
    pacing: Pacing,
    rules: SaveRules,
    api_share: u8,
    two_way: Option<TwoWay>,
    case_values: CaseValues,
    described_afresh: Mutex<Option<Instant>>,
}

pub(super) struct Record {
    /// Until it is sent, a delete by an external id has that as its key.
    write: Write,
    delivery: Arc<Delivery>,
}

/// One record of a batch, which is either still to be written or has its result.
type Step = Result<Write, Result<Saved, Failure>>;

impl Records {
    pub fn new(
        settings: &SalesforceTarget,
        requests: Requests,
        pacing: Pacing,
        context: &Context<'_>,
    ) -> Self {
        Self {
            org: context.org.clone(),
            pacing,
            rules: SaveRules {
                assignment_rules: settings.assignment_rules,
                duplicate_alerts: settings.duplicate_alerts,
            },
            api_share: context.config.api_share(),
            two_way: TwoWay::of(context, &requests.object),
            case_values: CaseValues::new(context),
            described_afresh: Mutex::default(),
            requests,
        }
    }

    /// Asks the object's description. An answer of no may be out of date, so it is asked anew.
    async fn by_description<T>(
        &self,
        ask: impl Fn(&Describe) -> Result<T, Error>,
    ) -> Result<Result<T, Error>, Failure> {
        let object = &self.requests.object;
        let describe = async || self.org.describe(object).await.map_err(route_failure);
        if let Ok(answer) = ask(&*describe().await?) {
            return Ok(Ok(answer));
        }
        let mut last = self.described_afresh.lock().await;
        if last.is_none_or(|last| last.elapsed() > scaled(DESCRIBE_AT_MOST_EVERY)) {
            self.org.forget_describe(object).await;
            *last = Some(Instant::now());
        }
        Ok(ask(&*describe().await?))
    }

    /// The key's field as Salesforce spells it, and the object's description.
    async fn key_field(&self) -> Result<(String, Arc<Describe>), Failure> {
        let name = &self.requests.key_field;
        let field = self.by_description(|it| Ok(it.key_field(name)?.name.clone()));
        let field = field.await?.map_err(route_failure)?;
        let describe = self.org.describe(&self.requests.object).await;
        Ok((field, describe.map_err(route_failure)?))
    }

    async fn keep_to_api_share(&self) -> Result<(), Failure> {
        let share = self.api_share;
        if self.org.is_still_past(share).await? {
            return Err(Failure::outage(format!(
                "paused while {share}% of the org's daily API calls are used (salesforce.api_share)"
            )));
        }
        Ok(())
    }

    /// Salesforce deletes only by id. A record that is not found needs no delete.
    async fn find_ids_to_delete(&self, steps: &mut [Step]) -> Result<(), Failure> {
        let Requests {
            object, key_field, ..
        } = &self.requests;
        let is_delete = |write: &Write| write.operation == Operation::Delete;
        let deletes = steps.iter().flatten().filter(|write| is_delete(write));
        let keys = Vec::from_iter(deletes.map(|write| write.key.as_str()));
        if keys.is_empty() || self.requests.is_by_id() {
            return Ok(());
        }
        let holders = self.org.ids_holding(object, key_field, &keys).await;
        let deletes = steps
            .iter_mut()
            .filter(|it| it.as_ref().is_ok_and(is_delete));
        for (step, ids) in deletes.zip(holders.map_err(route_failure)?) {
            match (&mut *step, &ids[..]) {
                (Ok(write), [id]) => write.key.clone_from(id),
                (_, []) => *step = Err(Ok(Saved::default())),
                _ => {
                    let problem =
                        format!("cannot delete {object}: several records have this {key_field}");
                    *step = Err(Err(Failure::permanent(problem)));
                }
            }
        }
        Ok(())
    }

    /// Finds, with one query, the writes that would change nothing.
    async fn leave_out_repeats(two_way: &TwoWay, steps: &mut [Step]) {
        let writes = Vec::from_iter(steps.iter().flatten());
        let held = two_way.already_held(&writes).await;
        for (step, id) in steps.iter_mut().filter(|step| step.is_ok()).zip(held) {
            if id.is_some() {
                *step = Err(Ok(Saved { id, created: false }));
            }
        }
    }
}

#[async_trait]
impl Target for Records {
    type Item = Record;

    fn pacing(&self) -> Pacing {
        self.pacing
    }

    async fn prepare(&self, delivery: &Arc<Delivery>) -> Result<Record, Failure> {
        let requests = &self.requests;
        let action = requests.action_for(&delivery.envelope, &delivery.scope);
        let (action, record) = (action.await?, record_of(delivery)?);
        let mut key = requests.key_of(record)?;
        let (key_field, describe) = self.key_field().await?;
        if requests.is_by_id() {
            // A delete takes the id of any object's record.
            key = ids::to_18(&key)
                .filter(|id| describe.owns(id))
                .ok_or_else(|| {
                    Failure::permanent(format!("Id is not the id of a record of {}", describe.name))
                })?;
        }
        let mut fields = Fields::new();
        if action != SalesforceAction::Delete {
            fields = self.by_description(|it| it.writable(record)).await??;
        }
        let operation = match action {
            SalesforceAction::Upsert => Operation::Upsert(key_field),
            SalesforceAction::Delete => Operation::Delete,
            _ => {
                fields.shift_remove("Id");
                Operation::Update
            }
        };
        let write = Write {
            object: describe.name.clone(),
            operation,
            key,
            fields,
        };
        let delivery = delivery.clone();
        Ok(Record { write, delivery })
    }

    async fn send(&self, records: &[&Record]) -> Result<Vec<Reply>, Failure> {
        self.keep_to_api_share().await?;
        let mut steps: Vec<Step> = records.iter().map(|it| Ok(it.write.clone())).collect();
        self.find_ids_to_delete(&mut steps).await?;
        if let Some(two_way) = &self.two_way {
            Self::leave_out_repeats(two_way, &mut steps).await;
        }
        let mut writes = Vec::new();
        let early_results: Vec<_> = steps
            .into_iter()
            .map(|step| step.map(|write| writes.push(write)).err())
            .collect();

        let label = keys::random_id();
        let results = self.org.write(&writes, self.rules, Some(&label)).await;
        if let Some((two_way, record)) = self.two_way.as_ref().zip(records.first()) {
            let journal = &record.delivery.shard.journal;
            two_way.note(journal, &label, &writes, &results).await;
        }
        let mut results = results.into_iter().map(|it| it.map_err(write_failure));
        let answers = early_results
            .into_iter()
            .filter_map(|early| early.or_else(|| results.next()))
            .map(|saved| saved.map(|it| json!({"id": it.id, "created": it.created})));
        replies(answers.collect())
    }

    async fn show_request(&self, delivery: &Delivery) -> Option<FailedRequest> {
        self.requests.show_failed(delivery, &self.case_values).await
    }

    async fn check(&self) -> Option<Result<String, Failure>> {
        let check = async {
            let (key_field, describe) = self.key_field().await?;
            let Describe { name, access, .. } = &*describe;
            let action = self.requests.action;
            let needs = [
                (
                    "Create",
                    action == SalesforceAction::Upsert,
                    access.createable,
                ),
                (
                    "Edit",
                    action != SalesforceAction::Delete,
                    access.updateable,
                ),
                ("Delete", self.requests.may_delete(), access.deletable),
            ];
            let mut lacking = needs
                .iter()
                .filter(|(_, needed, has)| *needed && *has == Some(false));
            if let Some((permission, ..)) = lacking.next() {
                return Err(Failure::permanent(format!(
                    "give the user {permission} on {name}"
                )));
            }
            Ok(format!(
                "the user can {} {name} by {key_field}",
                verb(action)
            ))
        };
        Some(check.await)
    }
}
