//! Connections and transactions. No setting or prepared statement outlives a transaction, so a
//! pooler may hand the next transaction to another server connection.

use std::sync::Mutex;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{maybe_done, try_join};
use handoff_core::config::{self, ConfigError, Setting};
use tokio::task::AbortHandle;
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Client, Config, Row};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::refusal::Refusal;
use super::values::{LONGEST_NAME, quoted};
use super::{Identity, address};
use crate::targets::contract::Context;
use handoff_core::lock;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// How much longer than a statement's own limit we wait for the server to say that it has run out.
const GRACE: Duration = Duration::from_secs(5);
/// A lock is given up soon, because other shards' events are in the same transaction. A frozen
/// worker's transaction is ended before its leases run out. A commit always waits for the disk,
/// whatever the database's default is.
const BEGIN: &str = "BEGIN ISOLATION LEVEL READ COMMITTED;
    SET LOCAL lock_timeout = '2s';
    SET LOCAL idle_in_transaction_session_timeout = '5s';
    SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off'";

/// One route's connections to its database.
pub(super) struct Database {
    pub identity: Identity,
    pub is_mirror: bool,
    /// The route's `schema`, quoted.
    pub schema: Option<String>,
    config: Config,
    tls: MakeRustlsConnect,
    timeout: Duration,
    idle: Mutex<Vec<Connection>>,
}

struct Connection {
    client: Client,
    driver: AbortHandle,
}

/// Dropping it closes its connection, which rolls it back.
pub(super) struct Transaction<'a> {
    database: &'a Database,
    connection: Connection,
    timeout: Duration,
}

/// SQL with its parameters, sent without being prepared first.
pub(super) struct Statement<'a> {
    text: &'a str,
    params: Vec<(Box<dyn ToSql + Send + Sync + 'a>, Type)>,
    wants_rows: bool,
}

impl Database {
    pub fn new(settings: &config::Postgres, context: &Context<'_>) -> Result<Self, ConfigError> {
        let (config, tls) = address::parse(&settings.url)?;
        Ok(Self {
            identity: Identity {
                installation: context.config.name.to_string(),
                route: context.name.to_owned(),
            },
            is_mirror: context.route.is_mirror(),
            schema: settings.schema.as_ref().map(schema_name).transpose()?,
            config,
            tls,
            timeout: settings.timeout.0,
            idle: Mutex::default(),
        })
    }

    /// A statement on Handoff's own tables, whose `$1` and `$2` are the installation and the route's
    /// [first name](handoff_journal::RouteRecord::first_name).
    pub fn own<'a>(&'a self, route: &'a str, text: &'a str) -> Statement<'a> {
        Statement::new(text)
            .bind(&self.identity.installation, Type::TEXT)
            .bind(route, Type::TEXT)
    }

    /// Begins a transaction and runs its first statement, in one round trip.
    pub async fn begin(
        &self,
        first: &Statement<'_>,
    ) -> Result<(Transaction<'_>, Vec<Row>), Refusal> {
        let transaction = Transaction {
            database: self,
            connection: self.connection().await?,
            timeout: self.timeout,
        };
        let client = transaction.client();
        let mut begin = format!("{BEGIN}; {}", statement_timeout(self.timeout));
        if let Some(schema) = &self.schema {
            begin += &format!("; SET LOCAL search_path = {schema}");
        }
        let ((), rows) = transaction
            .wait(try_join(client.batch_execute(&begin), first.run(client)))
            .await?;
        Ok((transaction, rows))
    }

    /// Runs one statement in a transaction of its own.
    pub async fn run(&self, statement: Statement<'_>) -> Result<Vec<Row>, Refusal> {
        let (transaction, _) = self.begin(&Statement::new("SELECT")).await?;
        transaction.commit(&[statement]).await
    }

    async fn connection(&self) -> Result<Connection, Refusal> {
        let idle =
            std::iter::from_fn(|| lock(&self.idle).pop()).find(|idle| !idle.client.is_closed());
        if let Some(idle) = idle {
            return Ok(idle);
        }
        let hosts = self.config.get_hosts().len() as u32;
        let each = *self
            .config
            .get_connect_timeout()
            .unwrap_or(&CONNECT_TIMEOUT);
        let mut config = self.config.clone();
        // A TLS handshake is large, and would be part of every future that may connect.
        let connect = Box::pin(config.connect_timeout(each).connect(self.tls.clone()));
        let connected = within(each.saturating_mul(hosts), connect).await;
        let (client, driver) = connected.map_err(|refusal| refusal.while_doing("connect"))?;
        Ok(Connection {
            client,
            driver: tokio::spawn(driver).abort_handle(),
        })
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.driver.abort();
    }
}

impl Transaction<'_> {
    pub async fn query(&self, statement: &Statement<'_>) -> Result<Vec<Row>, Refusal> {
        self.wait(statement.run(self.client())).await
    }

    /// How many parameters a statement has. It is not run.
    pub async fn parameters_of(&self, text: &str) -> Result<usize, Refusal> {
        Ok(self.wait(self.client().prepare(text)).await?.params().len())
    }

    /// Gives the statements that follow a time limit other than the route's.
    pub async fn allow(&mut self, timeout: Duration) -> Result<(), Refusal> {
        self.timeout = timeout;
        self.query(&Statement::new(&statement_timeout(timeout)))
            .await
            .map(drop)
    }

    /// Runs the statements and commits, in one round trip, and gives all their rows.
    pub async fn commit(self, statements: &[Statement<'_>]) -> Result<Vec<Row>, Refusal> {
        let commit = Statement::new("COMMIT");
        let mut sent = Vec::new();
        for statement in statements.iter().chain([&commit]) {
            let mut call = Box::pin(maybe_done(statement.run(self.client())));
            // The driver sends a statement when it is first polled, so this fixes their order.
            call.as_mut().now_or_never();
            sent.push(call);
        }
        let mut rows = Vec::new();
        let mut refusal = None;
        for mut call in sent {
            let answer = async {
                call.as_mut().await;
                call.as_mut().take_output().transpose()
            };
            match self.wait(answer).await {
                Ok(more) => rows.extend(more.into_iter().flatten()),
                // The first error is the cause. After it, the COMMIT rolls back.
                Err(error @ Refusal::Server(_)) => refusal = refusal.or(Some(error)),
                Err(broken) => return Err(refusal.unwrap_or(broken)),
            }
        }
        lock(&self.database.idle).push(self.connection);
        refusal.map_or(Ok(rows), Err)
    }

    pub async fn roll_back(self) -> Result<(), Refusal> {
        self.query(&Statement::new("ROLLBACK")).await?;
        lock(&self.database.idle).push(self.connection);
        Ok(())
    }

    fn client(&self) -> &Client {
        &self.connection.client
    }

    async fn wait<T>(
        &self,
        call: impl Future<Output = Result<T, tokio_postgres::Error>>,
    ) -> Result<T, Refusal> {
        within(self.timeout + GRACE, call).await
    }
}

impl<'a> Statement<'a> {
    pub fn new(text: &'a str) -> Self {
        Self {
            text,
            params: Vec::new(),
            wants_rows: true,
        }
    }

    pub fn bind(mut self, value: impl ToSql + Send + Sync + 'a, kind: Type) -> Self {
        self.params.push((Box::new(value), kind));
        self
    }

    /// For a user's statement, whose rows may be of any number and any type.
    pub fn ignoring_rows(self) -> Self {
        Self {
            wants_rows: false,
            ..self
        }
    }

    async fn run(&self, client: &Client) -> Result<Vec<Row>, tokio_postgres::Error> {
        let mut params: Vec<(&(dyn ToSql + Sync), Type)> = Vec::new();
        for (value, kind) in &self.params {
            params.push((&**value, kind.clone()));
        }
        if self.wants_rows {
            return client.query_typed(self.text, &params).await;
        }
        client.execute_typed(self.text, &params).await?;
        Ok(Vec::new())
    }
}

fn schema_name(setting: &Setting) -> Result<String, ConfigError> {
    let name = setting.resolve()?;
    if name.is_empty() || name.len() > LONGEST_NAME || name.contains('\0') {
        return Err(setting.error(format!("a schema's name has 1 to {LONGEST_NAME} bytes")));
    }
    Ok(quoted(&name))
}

fn statement_timeout(timeout: Duration) -> String {
    format!(
        "SET LOCAL statement_timeout = {}",
        timeout.as_millis().min(i32::MAX as u128)
    )
}

async fn within<T>(
    limit: Duration,
    call: impl Future<Output = Result<T, tokio_postgres::Error>>,
) -> Result<T, Refusal> {
    let late = |_| Refusal::Outage(format!("no answer in {} seconds", limit.as_secs()));
    Ok(tokio::time::timeout(limit, call).await.map_err(late)??)
}
