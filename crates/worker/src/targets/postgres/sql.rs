//! The user's statement, run once for each event key.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use handoff_core::config::{ConfigError, Expression};
use handoff_core::failure::Failure;
use handoff_core::lock;

use handoff_jq::Program;
use serde_json::Value;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::Type;

use super::super::contract::{Answer, Pacing, Reply, Target};
use super::super::delivery::Delivery;
use super::database::{Database, Statement};
use super::event_keys;
use super::fence::Fence;
use super::refusal::Refusal;
use super::values::Literal;
use super::{PACING, own_tables};
use crate::scope::VARIABLES;
use crate::shard::OwnedShard;

const PRUNE_EVERY: Duration = Duration::from_hours(1);

pub(super) struct Sql {
    database: Arc<Database>,
    fence: Fence,
    text: String,
    params: Vec<Program>,
    next_pruning: Mutex<Instant>,
}

/// One run of the statement.
pub(super) struct Call {
    delivery: Arc<Delivery>,
    params: Vec<Literal>,
}

impl Sql {
    pub fn new(
        database: Arc<Database>,
        text: &str,
        params: &[Expression],
    ) -> Result<Self, ConfigError> {
        let params = params
            .iter()
            .map(|param| Program::compile(param, &VARIABLES));
        Ok(Self {
            database,
            fence: Fence::default(),
            text: text.to_owned(),
            params: params.collect::<Result<_, _>>()?,
            next_pruning: Mutex::new(Instant::now()),
        })
    }

    /// Runs the statement for each event whose key is new. False if `handoff_events` is missing.
    async fn commit(&self, calls: &[&Call]) -> Result<bool, Failure> {
        let deliveries: Vec<&Delivery> = calls.iter().map(|call| &*call.delivery).collect();
        let shards: Vec<_> = deliveries.iter().map(|delivery| &delivery.shard).collect();
        let transaction = self.fence.enter(&self.database, shards).await?;
        let mut new_keys = match event_keys::record(&self.database, &transaction, &deliveries).await
        {
            Ok(new_keys) => new_keys,
            Err(refusal) if refusal.is(&SqlState::UNDEFINED_TABLE) => return Ok(false),
            Err(refusal) => {
                return Err(refusal.while_doing("record keys in handoff_events").into());
            }
        };
        let new_calls = calls
            .iter()
            .filter(|call| new_keys.remove(&call.delivery.envelope.event_key));
        let statements: Vec<_> = new_calls.map(|call| self.statement(call)).collect();
        transaction.commit(&statements).await?;
        Ok(true)
    }

    fn statement<'a>(&'a self, call: &'a Call) -> Statement<'a> {
        let mut statement = Statement::new(&self.text).ignoring_rows();
        for param in &call.params {
            statement = statement.bind(param, Type::UNKNOWN);
        }
        statement
    }

    fn prune_if_due(&self, shard: &OwnedShard) {
        let mut due = lock(&self.next_pruning);
        if Instant::now() < *due {
            return;
        }
        *due = Instant::now() + PRUNE_EVERY;
        let database = self.database.clone();
        let shard = shard.clone();
        tokio::spawn(async move {
            if let Err(Failure { error, .. }) = event_keys::prune(&database, &shard).await {
                tracing::warn!(
                    route = database.identity.route,
                    "old event keys stay for another hour: {error}"
                );
            }
        });
    }

    async fn rehearse(&self) -> Result<String, Refusal> {
        let (transaction, schema) = own_tables::rehearse(&self.database).await?;
        let found = own_tables::may_write(&schema);
        let wanted = transaction.parameters_of(&self.text).await;
        let wanted = wanted.map_err(|error| error.while_doing("prepare sql"))?;
        let given = self.params.len();
        if given != wanted {
            return Err(Refusal::Outage(format!(
                "sql takes {wanted} parameters, but params lists {given}"
            )));
        }
        Ok(format!("{found}, which accepts the statement"))
    }
}

#[async_trait]
impl Target for Sql {
    type Item = Call;

    fn pacing(&self) -> Pacing {
        PACING
    }

    async fn prepare(&self, delivery: &Arc<Delivery>) -> Result<Call, Failure> {
        delivery.check_body()?;
        let mut params = Vec::new();
        for param in &self.params {
            let value = param.run(&**delivery, &delivery.scope.variables()).await?;
            params.push(Literal::from(&value));
        }
        Ok(Call {
            delivery: delivery.clone(),
            params,
        })
    }

    async fn send(&self, calls: &[&Call]) -> Result<Vec<Reply>, Failure> {
        if !self.commit(calls).await? {
            own_tables::restore(&self.database).await?;
            if !self.commit(calls).await? {
                return Err(Failure::outage(
                    "PostgreSQL: handoff_events keeps being dropped",
                ));
            }
        }
        if let Some(call) = calls.first() {
            self.prune_if_due(&call.delivery.shard);
        }
        Ok(calls
            .iter()
            .map(|_| Ok(Answer::Accepted(Value::Null)))
            .collect())
    }

    async fn check(&self) -> Option<Result<String, Failure>> {
        Some(self.rehearse().await.map_err(Failure::from))
    }
}
