//! The user's statement, run once for each event key.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use handoff_core::config::{ConfigError, Expression};
use handoff_core::failure::Failure;
use handoff_journal::Journal;
use handoff_jq::Program;
use serde_json::Value;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::Type;

use super::database::{Database, Statement, Transaction};
use super::event_keys::{self, EventKey};
use super::own_tables;
use super::refusal::Refusal;
use super::values::Literal;
use super::writer::{Write, Writer};
use crate::stages::VARIABLES;
use crate::targets::{Delivery, Target};
use handoff_core::lock;

const PRUNE_EVERY: Duration = Duration::from_hours(1);

pub(super) struct Sql {
    database: Arc<Database>,
    text: Arc<str>,
    params: Vec<Program>,
    writer: Writer<Call>,
    next_pruning: Mutex<Instant>,
}

struct Call {
    text: Arc<str>,
    params: Vec<Literal>,
    event: EventKey,
}

impl Sql {
    pub fn new(
        database: Arc<Database>,
        text: &str,
        params: &[Expression],
    ) -> Result<Self, ConfigError> {
        Ok(Self {
            text: text.into(),
            params: params
                .iter()
                .map(|param| Program::compile(param, &VARIABLES))
                .collect::<Result<_, _>>()?,
            writer: Writer::new(database.clone()),
            database,
            next_pruning: Mutex::new(Instant::now()),
        })
    }

    fn prune_if_due(&self, journal: &Journal) {
        let mut due = lock(&self.next_pruning);
        if *due <= Instant::now() {
            *due = Instant::now() + PRUNE_EVERY;
            let (database, journal) = (self.database.clone(), journal.clone());
            tokio::spawn(async move {
                if let Err(Failure { error, .. }) = event_keys::prune(&database, &journal).await {
                    tracing::warn!(
                        route = database.identity.route,
                        "old event keys stay for another hour: {error}"
                    );
                }
            });
        }
    }

    async fn rehearse(&self) -> Result<String, Refusal> {
        let (transaction, found) = own_tables::rehearse(&self.database).await?;
        let wanted = transaction
            .parameters_of(&self.text)
            .await
            .map_err(|error| error.while_doing("prepare sql"))?;
        match self.params.len() {
            given if given == wanted => Ok(format!("{found}, which accepts the statement")),
            given => Err(Refusal::Outage(format!(
                "sql takes {wanted} parameters, but params lists {given}"
            ))),
        }
    }
}

#[async_trait]
impl Target for Sql {
    async fn deliver(&self, delivery: &Arc<Delivery>) -> Result<Value, Failure> {
        delivery.check_body()?;
        let mut params = Vec::new();
        for param in &self.params {
            params.push(Literal::from(
                &param.run(&**delivery, &delivery.variables()).await?,
            ));
        }
        let (key, journal) = (
            delivery.envelope.event_key.clone(),
            delivery.journal.id().to_owned(),
        );
        let event = EventKey {
            key,
            journal,
            sequence: delivery.sequence,
        };
        self.writer
            .write(
                Call {
                    text: self.text.clone(),
                    params,
                    event,
                },
                delivery,
            )
            .await?;
        self.prune_if_due(&delivery.journal);
        Ok(Value::Null)
    }

    async fn check(&self) -> Option<Result<String, Failure>> {
        Some(self.rehearse().await.map_err(Failure::from))
    }
}

#[async_trait]
impl Write for Call {
    type Done = ();

    fn subject(&self) -> &str {
        &self.event.key
    }

    async fn commit(
        database: &Database,
        transaction: Transaction<'_>,
        calls: &[&Self],
    ) -> Result<Option<Vec<()>>, Refusal> {
        let events = calls.iter().map(|call| &call.event).collect();
        let new = match event_keys::record(database, &transaction, events).await {
            Err(refusal) if refusal.is(&SqlState::UNDEFINED_TABLE) => return Ok(None),
            new => new.map_err(|refusal| refusal.while_doing("record keys in handoff_events"))?,
        };
        let statements: Vec<_> = calls
            .iter()
            .filter(|call| new.contains(&call.event.key))
            .map(|call| call.statement())
            .collect();
        transaction.commit(&statements).await?;
        Ok(Some(vec![(); calls.len()]))
    }
}

impl Call {
    fn statement(&self) -> Statement<'_> {
        let statement = Statement::new(&self.text).ignoring_rows();
        self.params.iter().fold(statement, |statement, param| {
            statement.bind(param, Type::UNKNOWN)
        })
    }
}
