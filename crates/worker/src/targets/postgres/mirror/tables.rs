//! What a mirror knows of each object, and when it asks Salesforce and PostgreSQL again.

use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use handoff_core::Envelope;
use handoff_core::config;
use handoff_core::failure::{Class, Failure};
use handoff_salesforce::{Describe, FieldType, Org, PageQuery, Row};
use moka::future::Cache;
use tokio::sync::Mutex;

use super::super::database::Database;
use super::super::org_pin::Writer;
use super::super::refusal::Refusal;
use super::field_texts::FieldTexts;
use super::table::Table;
use super::wanted::{Coverage, Wanted};
use super::{fitness, layout};
use crate::targets::Delivery;
use crate::targets::contract::Context;

/// Old events can hold a removed field or its former type, and each describe is an API call.
const ASK_AGAIN_AFTER: Duration = Duration::from_mins(15);

const SAMPLED_RECORDS: usize = 20;

pub(super) struct Tables {
    pub database: Arc<Database>,
    pub coverage: Coverage,
    pub org: Org,
    /// A few records of each object, to try the types of the user's columns on.
    samples: Cache<String, Arc<[Row]>>,
    /// By source, since each has its own exclusions, and object.
    objects: Mutex<HashMap<(String, String), Object>>,
}

struct Object {
    describe: Arc<Describe>,
    types: HashMap<String, FieldType>,
    /// Fields whose values a new describe did not explain, and when.
    unexplained: HashMap<String, Instant>,
    table: Option<Arc<Table>>,
}

impl Tables {
    pub fn new(
        database: Arc<Database>,
        settings: &config::Postgres,
        context: &Context<'_>,
    ) -> Self {
        Self {
            database,
            coverage: Coverage::new(settings, context),
            org: context.org.clone(),
            samples: Cache::builder().time_to_live(ASK_AGAIN_AFTER).build(),
            objects: Mutex::default(),
        }
    }

    /// The event's table, with a column for each of its fields that is mirrored.
    pub async fn fit_for(
        &self,
        delivery: &Delivery,
        fields: &FieldTexts<'_>,
    ) -> Result<Arc<Table>, Failure> {
        let envelope = &*delivery.envelope;
        let mut objects = self.objects.lock().await;
        let key = (envelope.source.clone(), envelope.entity.clone());
        let object = match objects.get_mut(&key) {
            Some(object) if !object.is_surprised_by(fields) => object,
            known => {
                let earlier = known
                    .map(|object| object.unexplained.clone())
                    .unwrap_or_default();
                self.org.forget_describe(&envelope.entity).await;
                let object =
                    Object::new(self.org.describe(&envelope.entity).await?, earlier, fields);
                objects.entry(key).insert_entry(object).into_mut()
            }
        };
        if let Some(table) = &object.table {
            return Ok(table.clone());
        }
        let writer = Writer::of(&delivery.shard.journal).await?;
        Box::pin(self.enter(&writer)).await?;
        let wanted = self
            .coverage
            .wanted(&envelope.source, &object.describe, &self.org);
        let wanted = Box::pin(wanted).await?;
        let table = Arc::new(Box::pin(self.provide(&wanted)).await?);
        object.table = Some(table.clone());
        Ok(table)
    }

    /// Forgets what is known of a table, so that it is looked at again before its next use.
    pub async fn forget(&self, envelope: &Envelope, table: &Arc<Table>) {
        let key = (envelope.source.clone(), envelope.entity.clone());
        if let Some(object) = self.objects.lock().await.get_mut(&key) {
            object.table.take_if(|known| Arc::ptr_eq(known, table));
        }
    }

    pub async fn wanted(&self, source: &str, object: &str) -> Result<Wanted, Failure> {
        let describe = self.org.describe(object).await?;
        Ok(self.coverage.wanted(source, &describe, &self.org).await?)
    }

    /// Makes Handoff's own tables, and pins the schema to the org. It comes before [`Self::provide`].
    pub async fn enter(&self, writer: &Writer) -> Result<(), Refusal> {
        let enter = async {
            let (transaction, _) = writer.enter(&self.database).await?;
            transaction.commit(&[]).await.map(drop)
        };
        enter
            .await
            .map_err(|refusal| refusal.while_doing("make Handoff's own tables"))
    }

    /// Makes or alters a table, and fails if it cannot serve.
    pub async fn provide(&self, wanted: &Wanted) -> Result<Table, Failure> {
        let what = format!("prepare the table of {}", wanted.describe.name);
        let table = Table::provide(&self.database, wanted).await;
        let table = table.map_err(|refusal| refusal.while_doing(&what))?;
        self.check_types(&table, wanted).await?;
        Ok(table)
    }

    /// Fails if the user has given a column a type that its field's values do not have.
    pub async fn check_types(&self, table: &Table, wanted: &Wanted) -> Result<(), Refusal> {
        for field in fitness::doubtful(table, wanted) {
            // Delivery does not depend on being able to query the object.
            let Ok(sample) = self.sample(wanted).await else {
                break;
            };
            fitness::check_type(&self.database, table, field, &sample).await?;
        }
        Ok(())
    }

    pub async fn sample(&self, wanted: &Wanted) -> Result<Arc<[Row]>, Failure> {
        let object = &wanted.describe.name;
        let query = PageQuery {
            limit: SAMPLED_RECORDS,
            ..PageQuery::default()
        };
        let read = Box::pin(async {
            let page = match self.org.page(object, &query, &wanted.selection).await {
                // Such an object has no sample, and asking again would only spend calls.
                Err(error) if error.class() == Class::Permanent => return Ok(Arc::default()),
                page => page?,
            };
            Ok::<_, Failure>(page.rows.into_iter().filter(|row| !row.deleted).collect())
        });
        let sample = self.samples.try_get_with_by_ref(object, read).await;
        sample.map_err(Arc::unwrap_or_clone)
    }
}

impl Object {
    fn new(
        describe: Arc<Describe>,
        unexplained: HashMap<String, Instant>,
        fields: &FieldTexts<'_>,
    ) -> Self {
        let types = describe
            .fields
            .iter()
            .map(|field| (field.name.clone(), field.field_type))
            .collect();
        let mut object = Self {
            describe,
            types,
            unexplained,
            table: None,
        };
        for name in object.misfits(fields).collect::<Vec<_>>() {
            if !object.types.contains_key(name) {
                tracing::warn!(
                    "{}.{name} is in an event but not in describe, and is not mirrored",
                    object.describe.name
                );
            }
            object.unexplained.insert(name.to_owned(), Instant::now());
        }
        object
    }

    /// Whether the event has a field, or a type of value, that a new describe might explain.
    fn is_surprised_by(&self, fields: &FieldTexts<'_>) -> bool {
        self.misfits(fields).any(|name| {
            self.unexplained
                .get(name)
                .is_none_or(|at| at.elapsed() > ASK_AGAIN_AFTER)
        })
    }

    /// The event's fields that the describe lacks, or gives another type.
    fn misfits<'a>(&self, fields: &'a FieldTexts<'_>) -> impl Iterator<Item = &'a str> {
        let fits = |name: &str, value| {
            self.types
                .get(name)
                .is_some_and(|field_type| layout::fits(*field_type, value))
        };
        fields
            .iter()
            // A User's events have lists of names, which no describe will explain.
            .filter(move |(name, value)| !value.starts_with('[') && !fits(name, value))
            .map(|(name, _)| name)
    }
}
