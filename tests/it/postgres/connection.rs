//! URLs, TLS, and what `handoff check` says of them.

use rcgen::{CertificateParams, DnType, KeyPair};

use super::*;

/// Asserts the exit code of `handoff check`, and a part of what it says.
pub(super) async fn check(world: &World, yaml: &str, code: i32, says: &str) {
    world.configure(yaml);
    let output = world.handoff(&["check"]).await;
    let said = format!("{}{}", output.stdout, output.stderr);
    assert!(
        output.code == Some(code) && said.contains(says),
        "{yaml}\n{:?}: {said}",
        output.code
    );
    assert!(!said.contains(Postgres::PASSWORD), "{said}");
}

#[tokio::test]
async fn tls_is_as_sslmode_says() {
    let (database, authority) = Postgres::with_tls().await;
    let world = World::new("").await;
    world.write("ca.pem", &authority.pem());
    world.write("other.pem", &Postgres::authority().pem());
    let url =
        |host: &str, query: &str| format!("{}?{query}", database.url().replace("127.0.0.1", host));
    for (host, query, code, says) in [
        ("127.0.0.1", "", 0, "may write"),
        ("127.0.0.1", "sslmode=disable", 1, "no pg_hba.conf entry"),
        ("127.0.0.1", "sslmode=require", 0, "may write"),
        (
            "127.0.0.1",
            "sslmode=require&sslrootcert=other.pem",
            1,
            "UnknownIssuer",
        ),
        (
            "127.0.0.1",
            "sslmode=verify-ca&sslrootcert=ca.pem",
            0,
            "may write",
        ),
        (
            "127.0.0.1",
            "sslmode=verify-ca&sslrootcert=other.pem",
            1,
            "UnknownIssuer",
        ),
        (
            "127.0.0.1",
            "sslmode=verify-full&sslrootcert=ca.pem",
            1,
            "not valid for name",
        ),
        (
            "localhost",
            "sslmode=verify-full&sslrootcert=ca.pem&hostaddr=127.0.0.1",
            0,
            "may write",
        ),
        (
            "localhost",
            "sslmode=verify-full&hostaddr=127.0.0.1",
            1,
            "UnknownIssuer",
        ),
        ("127.0.0.1", "sslmode=verify-ca", 2, "needs sslrootcert"),
        (
            "127.0.0.1",
            "sslmode=verify-ca&sslrootcert=none.pem",
            2,
            "cannot read sslrootcert",
        ),
        ("127.0.0.1", "sslmode=verify", 2, "sslmode must be"),
    ] {
        check(&world, &yaml(&url(host, query), ""), code, says).await;
    }

    world.configure(&yaml(
        &url("127.0.0.1", "sslmode=verify-ca&sslrootcert=ca.pem"),
        "",
    ));
    seed(&world, "Account", 3, json!({"Name": "over TLS"}));
    let _handoff = world.run();
    assert_mirrors(&world, &database, "Account").await;
}

#[tokio::test]
async fn check_names_each_mistake_and_changes_nothing() {
    let (world, database) = world("").await;
    database
        .client
        .batch_execute("CREATE SCHEMA closed; GRANT USAGE ON SCHEMA closed TO app")
        .await
        .unwrap();
    let url = database.url();
    for (yaml, code, says) in [
        (yaml(&url, ""), 0, "may write to schema public"),
        (
            yaml(&url, "sql: 'SELECT $1::text', params: [.recordId]"),
            0,
            "accepts the statement",
        ),
        (
            yaml(&url, "sql: 'SELECT $1::text'"),
            1,
            "takes 1 parameters, but params lists 0",
        ),
        (yaml(&url, "sql: SELEC"), 1, "syntax error"),
        (
            yaml(&url, "derived: [Displayname__c]"),
            1,
            "Account has no field Displayname__c",
        ),
        (
            yaml(&format!("{url}?sslmode=require"), ""),
            1,
            "does not support TLS",
        ),
        (
            yaml(&format!("{url}?options=-csearch_path%3Dclosed"), ""),
            1,
            "permission denied for schema closed",
        ),
        (
            yaml(&format!("{url}?options=-csearch_path%3Dnone"), ""),
            1,
            "search_path has no schema",
        ),
        (
            yaml(&url.replace('@', "x@"), ""),
            1,
            "password authentication failed",
        ),
        (
            yaml(&url.replace("app:", "app:p@"), ""),
            2,
            "percent-encoded",
        ),
        (yaml(&url, "params: [.recordId]"), 2, "params are for sql"),
        (
            yaml(&url, "sql: SELECT, deletes: soft"),
            2,
            "are for a mirror",
        ),
        (
            yaml(&url, "").replace("from:", "transform: .fields, from:"),
            2,
            "to transform them, add sql",
        ),
    ] {
        check(&world, &yaml, code, says).await;
    }
    assert_eq!(
        database
            .rows("SELECT tablename FROM pg_tables WHERE schemaname = 'public'")
            .await,
        json!([])
    );
}

#[tokio::test]
async fn a_client_certificate_logs_in() {
    let (database, authority) = Postgres::with_tls().await;
    let role = "CREATE USER certified IN ROLE app";
    database.client.batch_execute(role).await.unwrap();
    let world = World::new("").await;
    let key = KeyPair::generate().unwrap();
    let mut subject = CertificateParams::default();
    subject
        .distinguished_name
        .push(DnType::CommonName, "certified");
    let certificate = subject.signed_by(&key, &authority).unwrap().pem();
    world.write("me.crt", &certificate);
    world.write("me.key", &key.serialize_pem());
    world.write("both.pem", &(key.serialize_pem() + &certificate));
    world.write("other.key", &KeyPair::generate().unwrap().serialize_pem());
    for (query, code, says) in [
        ("sslcert=me.crt&sslkey=me.key", 0, "may write"),
        ("sslcert=both.pem", 0, "may write"),
        ("", 1, "requires a valid client certificate"),
        ("sslcert=me.crt&sslkey=other.key", 2, "not the key of"),
        ("sslcert=me.crt", 2, "cannot read sslkey"),
        ("sslcert=me.key", 2, "holds no PEM certificate"),
        ("sslkey=me.key", 2, "sslkey needs sslcert"),
    ] {
        let url = format!("{}?user=certified&{query}", database.url());
        check(&world, &yaml(&url, ""), code, says).await;
    }
}

#[tokio::test]
async fn a_parameter_of_psql_works_or_is_refused_by_name() {
    let (world, database) = world("").await;
    let usual = "gssencmode=disable&client_encoding=utf8&target_session_attrs=primary&sslmode=allow\
                 &keepalives_count=3&tcp_user_timeout=9000&fallback_application_name=me@work";
    for (query, code, says) in [
        (usual, 0, "may write"),
        ("gssencmode=require", 2, "gssencmode only as disable"),
        ("client_encoding=LATIN1", 2, "client_encoding only as UTF8"),
        ("target_session_attrs=standby", 2, "target_session_attrs"),
        ("service=crm", 2, "parameter service"),
        ("sslpassword=s3cret-pg", 2, "parameter sslpassword"),
        ("connect_timeout=soon", 2, "connect_timeout cannot be used"),
    ] {
        let url = format!("{}?{query}", database.url());
        check(&world, &yaml(&url, ""), code, says).await;
    }
    check(&world, &yaml("postgres:///app", ""), 2, "names no host").await;

    let server = database
        .url()
        .rsplit('@')
        .next()
        .unwrap()
        .replace("/app", "");
    let (host, port) = server.split_once(':').unwrap();
    let password = Postgres::PASSWORD;
    let url = format!("postgresql:///?host={host}&port={port}&user=app&password={password}");
    check(&world, &yaml(&url, ""), 0, "may write").await;
}

#[tokio::test]
async fn the_schema_is_made_and_holds_every_table() {
    let (world, database) = world(r#"schema: 'CRM "eu"'"#).await;
    seed(&world, "Account", 3, json!({"Name": "seeded"}));
    let said = world.handoff(&["check"]).await.success();
    assert!(said.contains(r#"may write to schema CRM "eu""#), "{said}");
    let _handoff = world.run();
    let rows = r#"SELECT count(*) FROM "CRM ""eu""".account"#;
    database.shows(rows, json!([{"count": 3}])).await;
    let strays = "SELECT tablename FROM pg_tables WHERE schemaname = 'public'";
    assert_eq!(database.rows(strays).await, json!([]));
}
