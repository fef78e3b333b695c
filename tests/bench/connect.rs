//! The mirror beside Kafka Connect with Debezium's JDBC sink. Each takes the same changes from a full log to the same
//! database.

use std::collections::HashMap;
use std::process::Command;

use async_nats::jetstream::consumer::pull::OrderedConfig;
use futures_util::{StreamExt, TryStreamExt};
use serde_json::{Map, Value, json};

use crate::support::{
    Kafka, Port, Postgres, Process, Topic, World, eventually, http_client, repository,
};
use crate::{kafka, rig, rounded, speed};

const PARTITIONS: usize = 4;
/// Each is the sink's tasks, and its batch size. The first two also run once beforehand, to warm the JVM up.
const SETTINGS: [(usize, usize); 6] = [
    (2, 500),
    (1, 5000),
    (2, 2000),
    (2, 5000),
    (2, 10_000),
    (4, 2000),
];
/// Progress is read from this many rows, since counting all so often would slow PostgreSQL down.
const SAMPLED_ROWS: usize = 250;

type Row = Map<String, Value>;

/// A standalone Connect worker, and what its sinks read and write.
struct Connect {
    worker: Process,
    port: Port,
    topic: Topic,
    postgres: Postgres,
    /// Connect's schema of the rows.
    schema: Value,
    sample: Vec<String>,
    events: usize,
}

pub async fn mirror(creates: usize, updates: usize) -> Value {
    if let Err(excuse) = rig::fetch_peer("connect") {
        return excuse;
    }
    let (handoff, world, postgres) = speed::mirrored(64, creates, updates).await;
    let rows = whole_rows(&world, &postgres, creates + updates).await;
    drop(world);
    let connect = Connect::start(postgres, rows).await;
    let mut rates = Map::new();
    let warm_up = &SETTINGS[..2];
    for (run, &(tasks, batch)) in warm_up.iter().chain(&SETTINGS).enumerate() {
        let rate = connect.run(&format!("run{run}"), tasks, batch).await;
        rates.insert(format!("{tasks}x{batch}"), rounded(rate, 0).into());
    }
    let best = rates.values().filter_map(Value::as_f64).fold(0.0, f64::max);
    json!({
        "handoff": rounded(handoff, 0),
        "connect": best,
        "ratio": rounded(handoff / best, 2),
        "tasks_x_batch": rates,
        "connect_mib": rig::peak_mib(connect.worker.id()),
    })
}

/// The row after each of the journal's changes. The sink would take a missing field for null, so each row is whole,
/// but it has only the columns that ever get a value.
async fn whole_rows(world: &World, postgres: &Postgres, events: usize) -> Vec<Row> {
    let journal = rig::stream(world, "crm-journal").await;
    let settings = OrderedConfig {
        filter_subject: "crm.journal.>".into(),
        ..OrderedConfig::default()
    };
    let consumer = journal.create_consumer(settings).await.unwrap();
    let messages = consumer.messages().await.unwrap().take(events);
    let messages: Vec<_> = messages.try_collect().await.unwrap();
    let mirrored = postgres.rows("SELECT * FROM account LIMIT 1").await[0].take();
    let mut records = HashMap::<String, Row>::new();
    let after = |message: async_nats::jetstream::Message| {
        let event: Value = serde_json::from_slice(&message.payload).unwrap();
        let id = event["recordId"].as_str().unwrap();
        let row = records.entry(id.to_owned()).or_default();
        row.insert("id".into(), id.into());
        let fields = event["fields"].as_object().unwrap().iter();
        let fields = fields.map(|(name, value)| (name.to_lowercase(), value.clone()));
        row.extend(fields.filter(|(column, _)| !mirrored[column].is_null()));
        row.clone()
    };
    messages.into_iter().map(after).collect()
}

fn schema_of(row: &Row) -> Value {
    let field = |(name, value): (&String, &Value)| {
        let mut field = json!({"field": name, "optional": name != "id", "type": "string"});
        match value {
            Value::Bool(_) => field["type"] = "boolean".into(),
            Value::Number(_) => field["type"] = "double".into(),
            _ if name.ends_with("date") => field["name"] = "io.debezium.time.ZonedTimestamp".into(),
            _ => {}
        }
        field
    };
    json!({"type": "struct", "name": "Account", "fields": Value::from_iter(row.iter().map(field))})
}

impl Connect {
    async fn start(postgres: Postgres, rows: Vec<Row>) -> Self {
        let topic = Kafka::at_full_speed().await.topic(PARTITIONS).await;
        let message = |row: &Row| json!({"key": row["id"], "value": row});
        kafka::fill(&topic, "none", rows.iter().map(message)).await;
        let port = Port::reserve();
        let (broker, offsets) = (&topic.kafka.plain, topic.kafka.file("connect.offsets"));
        let settings = format!(
            "bootstrap.servers={broker}
             listeners=http://{port}
             offset.storage.file.filename={}
             plugin.discovery=service_load
             key.converter=org.apache.kafka.connect.storage.StringConverter
             value.converter=org.apache.kafka.connect.json.JsonConverter",
            offsets.display()
        );
        let file = topic.kafka.file("connect.properties");
        std::fs::write(&file, settings).unwrap();
        let mut java = Command::new("java");
        java.arg("@tests/bench/connect/java.args").arg(file);
        let worker = Process::spawn(java.current_dir(repository()));
        let answers = async || {
            let reply = http_client()
                .get(format!("http://{port}/health"))
                .send()
                .await;
            reply.is_ok_and(|reply| reply.status().is_success())
        };
        eventually("Kafka Connect", answers).await;
        let sample = format!("SELECT id FROM account ORDER BY md5(id) LIMIT {SAMPLED_ROWS}");
        let sample = postgres.client.query(&sample, &[]).await.unwrap();
        Self {
            worker,
            port,
            topic,
            schema: schema_of(&rows[0]),
            sample: sample.iter().map(|row| row.get(0)).collect(),
            events: rows.len(),
            postgres,
        }
    }

    /// Fills an empty copy of the mirror's table, checks that it equals the mirror, and gives the rate.
    async fn run(&self, table: &str, tasks: usize, batch: usize) -> f64 {
        let (postgres, client) = (&self.postgres, &self.postgres.client);
        let create = format!("CREATE TABLE {table} (LIKE account INCLUDING ALL)");
        postgres.execute(&create).await;
        client.batch_execute("CHECKPOINT").await.unwrap();
        let url = format!("http://{}/connectors/{table}", self.port);
        let sink = self.sink(table, tasks, batch);
        let created = http_client()
            .put(format!("{url}/config"))
            .json(&sink)
            .send();
        let created = created.await.unwrap();
        assert!(created.status().is_success(), "{:?}", created.text().await);

        let count = format!("SELECT count(*) FROM {table} WHERE id = ANY($1)");
        let done = async || {
            let found: i64 = client
                .query_one(&count, &[&self.sample])
                .await
                .unwrap()
                .get(0);
            self.events * found as usize / self.sample.len()
        };
        let rate = rig::rate(self.events, done).await;
        let fields = self.schema["fields"].as_array().unwrap().iter();
        let columns = Vec::from_iter(fields.map(|it| it["field"].as_str().unwrap())).join(", ");
        let lacking = format!("SELECT {columns} FROM account EXCEPT SELECT {columns} FROM {table}");
        let is_equal = async || postgres.rows(&format!("{lacking} LIMIT 1")).await == json!([]);
        eventually("the sink's table to equal the mirror", is_equal).await;
        http_client().delete(url).send().await.unwrap();
        postgres.execute(&format!("DROP TABLE {table}")).await;
        rate
    }

    fn sink(&self, table: &str, tasks: usize, batch: usize) -> Value {
        let database = self.postgres.url();
        let (_, database) = database.split_once('@').unwrap();
        json!({
            "connector.class": "io.debezium.connector.jdbc.JdbcSinkConnector",
            "topics": self.topic.name,
            "tasks.max": tasks,
            "batch.size": batch,
            "consumer.override.max.poll.records": batch,
            "consumer.override.max.partition.fetch.bytes": 8 << 20,
            // Given here, the schema need not be in each message, where it would be most of the work.
            "value.converter": "org.apache.kafka.connect.json.JsonConverter",
            "value.converter.schema.content": self.schema.to_string(),
            // The driver joins a batch into statements of many rows, in which a key may come only once.
            "connection.url": format!("jdbc:postgresql://{database}?reWriteBatchedInserts=true"),
            "use.reduction.buffer": true,
            "connection.username": "app",
            "connection.password": Postgres::PASSWORD,
            "collection.name.format": table,
            "insert.mode": "upsert",
            "primary.key.mode": "record_value",
            "primary.key.fields": "id",
            "schema.evolution": "none",
        })
    }
}
