use std::path::Path;

use super::*;
use crate::hospital::Policy;

const FILE: &str = "\
salesforce:
  login_url: https://acme.my.salesforce.com
  client_id: id
  client_secret: hunter2
sources:
  accounts:
    topic: /data/AccountChangeEvent
routes:
  erp:
    from: [accounts]
    to: {http: {url: \"${HANDOFF_TEST_UNSET}\"}}
";

fn parse(yaml: &str) -> Result<Config, ConfigError> {
    Config::parse(Path::new("handoff.yaml"), yaml.as_bytes(), |_| {
        Ok(Vec::new())
    })
}

#[test]
fn mistakes_get_their_line_and_cause_and_never_a_secret() {
    let topic = "    topic: /data/AccountChangeEvent\n";
    let with = |line: &str| FILE.replace(topic, &format!("{topic}    {line}\n"));
    for (yaml, line, cause) in [
        (with("stat: latest"), 8, "stat"),
        (with("start: newest"), 8, "newest"),
        (with("key: recrod"), 8, "recrod"),
        (with("payload: [Name, 'a b']"), 8, "a b"),
        (with("reconcile: daily"), 8, "daily"),
        (with("topic: /data/ContactChangeEvent"), 8, "topic"),
        (FILE.replace("/data/Acc", "data/Acc"), 7, "not a topic"),
        (
            FILE.replace("[accounts]", "[acounts]"),
            10,
            "no source acounts",
        ),
        (FILE.replace("[accounts]", "accounts"), 10, "write a list"),
        (
            FILE.replace("[accounts]", "[accounts]\n    entities: [Acount]"),
            10,
            "carry only Account",
        ),
        (FILE.replace("  erp:", "  e.rp:"), 9, "cannot be a name"),
        (FILE.replace("client_id: id", "clientid: id"), 3, "clientid"),
        (format!("{FILE}journal: {{shards: 0}}\n"), 12, "shards"),
        (format!("{FILE}journal:\n  max_bytes: lots\n"), 13, "lots"),
    ] {
        let error = parse(&yaml).unwrap_err().to_string();
        assert!(
            error.starts_with(&format!("handoff.yaml:{line}:")) && error.contains(cause),
            "{error}"
        );
        assert!(!error.contains("hunter2"), "{error}");
    }
}

#[test]
fn a_variable_is_only_needed_by_whoever_uses_it() {
    let config = parse(FILE).unwrap();
    let Target::Http(http) = &config.routes["erp"].to else {
        panic!("not http")
    };
    let error = http.url.resolve().unwrap_err().to_string();
    assert!(
        error.starts_with("handoff.yaml:11:") && error.contains("HANDOFF_TEST_UNSET is not set"),
        "{error}"
    );
}

#[test]
fn variables_expand_once_and_can_be_escaped() {
    let name = env!("CARGO_PKG_NAME");
    assert_eq!(
        setting::expand("a${CARGO_PKG_NAME}$${b}$c", None).unwrap(),
        format!("a{name}${{b}}$c")
    );
    assert!(setting::expand("${unclosed", None).is_err());
}

#[test]
fn credentials_go_in_the_clear_only_on_loopback() {
    let access = |url| {
        parse(&FILE.replace("https://acme.my.salesforce.com", url))?
            .salesforce
            .unwrap()
            .access(std::fs::read_to_string)
    };
    assert!(access("http://127.0.0.1:8080").is_ok());
    assert!(
        access("http://acme.my.salesforce.com")
            .unwrap_err()
            .to_string()
            .contains("in the clear")
    );
}

#[test]
fn a_custom_objects_topic_names_it() {
    let object = |topic: &str| topic.parse::<Topic>().unwrap().object();
    assert_eq!(
        object("/data/Site__ChangeEvent").as_deref(),
        Some("Site__c")
    );
    assert_eq!(object("/data/ChangeEvents"), None);
    assert_eq!(object("/data/Sales__chn"), None);
}

#[test]
fn what_makes_no_sense_for_a_kind_of_source_is_refused_at_its_line() {
    let event = "topic: /event/Paid__e";
    let queue = "queue: {stream: JOBS}";
    let object = "poll: {object: Product2}";
    let http = "poll: {http: {url: 'https://a.example'}}";
    for (first, second, line, cause) in [
        (event, "payload: ids", 8, "payload must be full"),
        (event, "start: backfill", 8, "latest or earliest"),
        (event, "key: record", 8, "needs record_id"),
        (event, "id: Id__c", 8, "means nothing for platform events"),
        (queue, "payload: [a]", 8, "payload must be full"),
        (queue, "reconcile: 1h", 8, "means nothing for a queue"),
        (queue, "key: {A: B}", 8, "not a map"),
        (queue, "topic: /event/Paid__e", 7, "exactly one"),
        (
            "queue:",
            "  {stream: JOBS, subject: 'a.>.b'}",
            8,
            "not a NATS subject",
        ),
        (
            object,
            "record_id: Name",
            8,
            "means nothing for a polled object",
        ),
        (object, "start: earliest", 8, "latest or backfill"),
        (
            http,
            "objects: [Account]",
            8,
            "means nothing for a polled API",
        ),
        (http, "id: ssn\n    exclude: [SSN]", 8, "is excluded"),
        ("poll:", "  every: 1m", 8, "either object or http"),
        ("poll:", "  {object: A, every: 0s}", 8, "100ms or more"),
        (
            "poll:",
            "  {object: A, cron: '61 * * * *'}",
            8,
            "no cron schedule",
        ),
        (
            "poll:",
            "  {object: A, cron: '0 0 30 2 *'}",
            8,
            "no time that is still to come",
        ),
        (
            "poll:",
            "  {object: A, cron: '0 * * * *', timezone: Mars/Base}",
            8,
            "Mars/Base",
        ),
        (
            queue,
            "enabled: false\n    start: latest",
            9,
            "start is earliest",
        ),
    ] {
        let yaml = FILE.replace(
            "topic: /data/AccountChangeEvent",
            &format!("{first}\n    {second}"),
        );
        let error = parse(&yaml).unwrap_err().to_string();
        assert!(
            error.starts_with(&format!("handoff.yaml:{line}:")) && error.contains(cause),
            "{second}: {error}"
        );
    }
}

#[test]
fn only_sources_that_read_salesforce_need_its_section() {
    assert!(parse("sources: {jobs: {queue: {stream: JOBS}, exclude: [card-number]}}").is_ok());
    let error = parse("sources: {products: {poll: {object: Product2}}}").unwrap_err();
    assert!(
        error.to_string().contains("needs a salesforce section"),
        "{error}"
    );
}

#[test]
fn a_mirror_backfills_collapses_and_reconciles_daily_unless_told_otherwise() {
    let mirror = FILE.replace("http:", "postgres:");
    let defaults = |yaml: &str| {
        let config = parse(yaml).unwrap();
        let route = &config.routes["erp"];
        (
            route.start(),
            route.rules().policy,
            config.reconcile_every("accounts").as_secs(),
        )
    };
    assert_eq!(
        defaults(&mirror),
        (Start::Backfill, Policy::Collapse, 86_400)
    );
    assert_eq!(
        defaults(&mirror.replace("{url:", "{sql: SELECT, url:")),
        (Start::Latest, Policy::Block, 0)
    );
    assert_eq!(
        defaults(&mirror.replace("ChangeEvent", "ChangeEvent\n    reconcile: 0")).2,
        0
    );
}

#[test]
fn an_object_has_one_writer_while_its_routes_read_the_same_sources() {
    let writing = |sources: [&str; 2]| {
        let to = "to: {salesforce: {object: Invoice__c, upsert: ERP_Id__c}}";
        let [one, two] = sources.map(|source| format!("{{from: [{source}], {to}}}"));
        let more = "  erp: {queue: {stream: ERP}, fields: ., entity: Invoice}\n  \
                    shop: {queue: {stream: SHOP}, fields: ., entity: Invoice}\nroutes:\n";
        let routes = format!("{more}  one: {one}\n  two: {two}\n");
        parse(&FILE.replace("routes:\n", &routes)).unwrap()
    };
    assert!(writing(["erp", "erp"]).has_one_writer("invoice__c"));
    assert!(!writing(["erp", "shop"]).has_one_writer("Invoice__c"));
}
