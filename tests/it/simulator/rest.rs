use handoff_sim::{Call, Change, Kind, Options, Sim};
use jiff::{SignedDuration, Timestamp};
use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};

use crate::support::{describe, eventually, http_client};

struct Rest {
    sim: Sim,
    client: reqwest::Client,
}

impl Rest {
    fn new() -> Self {
        Self {
            sim: Sim::start(Options::default()).unwrap(),
            client: http_client(),
        }
    }

    fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let url = format!("{}/services/data/v66.0/{path}", self.sim.login_url());
        self.client
            .request(method, url)
            .bearer_auth(self.sim.issue_token())
    }

    async fn get(&self, path: &str, query: &[(&str, &str)]) -> Value {
        body(self.request(Method::GET, path).query(query)).await
    }

    async fn ids(&self, call: &str, soql: &str) -> Vec<String> {
        let mut page = self.get(call, &[("q", soql)]).await;
        let mut ids = Vec::new();
        loop {
            let records = page["records"]
                .as_array()
                .unwrap_or_else(|| panic!("{soql}: {page}"));
            ids.extend(
                records
                    .iter()
                    .map(|record| record["Id"].as_str().unwrap().to_owned()),
            );
            let Some(next) = page["nextRecordsUrl"].as_str() else {
                return ids;
            };
            page = self
                .get(next.trim_start_matches("/services/data/v66.0/"), &[])
                .await;
        }
    }
}

async fn body(request: RequestBuilder) -> Value {
    request.send().await.unwrap().json().await.unwrap()
}

fn time(text: &str) -> Timestamp {
    text.parse().unwrap()
}

#[tokio::test]
async fn paging_by_stamp_and_id_finds_every_row_once() {
    let rest = Rest::new();
    let early = time("2026-01-01T00:00:00Z");
    let late = time("2026-01-01T00:00:01Z");
    let later = rest.sim.seed("Account", 5, json!({}), late).unwrap();
    let expected = [
        rest.sim.seed("Account", 70, json!({}), early).unwrap(),
        later,
    ]
    .concat();
    rest.sim.faults(|faults| faults.page_size = Some(4));

    let mut seen: Vec<String> = Vec::new();
    let mut filter = format!("SystemModstamp >= {early}");
    for page in 0..10 {
        let soql =
            format!("SELECT Id FROM Account WHERE {filter} ORDER BY SystemModstamp, Id LIMIT 9");
        seen.extend(rest.ids("query", &soql).await);
        let stamp = if seen.len() > 70 { late } else { early };
        let id = seen.last().unwrap();
        filter = match page % 2 {
            0 => format!("SystemModstamp > {stamp} OR (SystemModstamp = {stamp} AND Id > '{id}')"),
            _ => format!("SystemModstamp >= {stamp} AND (SystemModstamp > {stamp} OR Id > '{id}')"),
        };
    }

    assert_eq!(seen, expected);
    assert_eq!(rest.sim.calls(Call::QueryMore), 16);
}

#[tokio::test]
async fn soql_filters_sorts_and_refuses() {
    let rest = Rest::new();
    let rows = [
        json!({"Name": "O'Neil \\ Co", "NumberOfEmployees": 9}),
        json!({"Name": "b", "NumberOfEmployees": 10}),
    ];
    let [a, b] = rows.map(|fields| rest.sim.create("Account", fields).unwrap());
    let c = rest.sim.create("Account", json!({"Name": "c"})).unwrap();
    for (clauses, expected) in [
        (r"WHERE Name = 'o\'neil \\ co'", vec![&a]),
        ("WHERE NumberOfEmployees < 10", vec![&a]),
        (
            "WHERE NumberOfEmployees != 10 AND IsDeleted = FALSE",
            vec![&a, &c],
        ),
        ("WHERE NumberOfEmployees = null", vec![&c]),
        (
            "WHERE CreatedDate > 2020-01-01T00:00:00.000+0000 ORDER BY NumberOfEmployees DESC LIMIT 2",
            vec![&b, &a],
        ),
        (
            &format!("WHERE Id IN ('{}', '{b}') OR Id = '{b}'", &c[..15]),
            vec![&b, &c],
        ),
        (&format!("WHERE Id > '{a}' ORDER BY Id"), vec![&b, &c]),
    ] {
        let found = rest
            .ids("query", &format!("select id from account {clauses}"))
            .await;
        assert_eq!(Vec::from_iter(&found), expected, "{clauses}");
    }
    assert_eq!(
        rest.get("query", &[("q", "SELECT COUNT() FROM Account")])
            .await["totalSize"],
        3
    );
    for (soql, code) in [
        (
            "SELECT Id FROM Account WHERE Name = 'O'Neil'",
            "MALFORMED_QUERY",
        ),
        (
            "SELECT Id FROM Account WHERE Name = 'a' AND Name = 'b' OR Name = 'c'",
            "MALFORMED_QUERY",
        ),
        (
            "SELECT Id FROM Account WHERE CreatedDate > '2020-01-01T00:00:00Z'",
            "INVALID_FIELD",
        ),
        (
            "SELECT Id FROM Account WHERE Id = '001*'",
            "INVALID_QUERY_FILTER_OPERATOR",
        ),
        ("SELECT Id, id FROM Account", "INVALID_FIELD"),
        ("SELECT Nothing FROM Account", "INVALID_FIELD"),
        ("SELECT Id FROM Nothing", "INVALID_TYPE"),
    ] {
        assert_eq!(
            rest.get("query", &[("q", soql)]).await[0]["errorCode"],
            code,
            "{soql}"
        );
    }
    let long = rest
        .request(Method::GET, "query")
        .query(&[("q", "x".repeat(16_384))]);
    assert_eq!(long.send().await.unwrap().status(), 414);
}

#[tokio::test]
async fn deleted_purged_and_hidden_records_differ() {
    let rest = Rest::new();
    let ids = rest.sim.seed(
        "Contact",
        4,
        json!({"FirstName": "A", "LastName": "B"}),
        time("2026-01-01T00:00:00Z"),
    );
    let [live, deleted, purged, hidden]: [String; 4] = ids.unwrap().try_into().unwrap();
    rest.sim
        .commit(Change::delete(&deleted).and(&purged))
        .unwrap();
    rest.sim.purge(&purged).unwrap();
    rest.sim.hide_record(&hidden, true).unwrap();

    assert_eq!(rest.ids("query", "SELECT Id FROM Contact").await, [&*live]);
    assert_eq!(
        rest.ids("queryAll", "SELECT Id FROM Contact").await,
        [&*live, &*deleted]
    );
    let [old, start, end] = [-400, -1, 1]
        .map(|hours| (Timestamp::now() + SignedDuration::from_hours(hours)).to_string());
    let log = rest
        .get(
            "sobjects/Contact/deleted/",
            &[("start", &start), ("end", &end)],
        )
        .await;
    let logged: Value = log["deletedRecords"]
        .as_array()
        .unwrap()
        .iter()
        .map(|record| record["id"].clone())
        .collect();
    assert_eq!(logged, json!([deleted, purged]));
    let too_old = rest
        .get(
            "sobjects/Contact/deleted/",
            &[("start", &old), ("end", &end)],
        )
        .await;
    assert_eq!(too_old[0]["errorCode"], "INVALID_REPLICATION_DATE");

    let wanted =
        json!({"ids": [deleted, live, hidden], "fields": ["Name", "SystemModstamp", "Email"]});
    let retrieve = || {
        body(
            rest.request(Method::POST, "composite/sobjects/Contact")
                .json(&wanted),
        )
    };
    let records = retrieve().await;
    assert_eq!((&records[0], &records[2]), (&Value::Null, &Value::Null));
    assert_eq!(records[1]["Name"], "A B");
    assert_eq!(records[1]["SystemModstamp"], "2026-01-01T00:00:00.000+0000");
    rest.sim.hide_field("Contact", "Email", true).unwrap();
    assert_eq!(retrieve().await[0]["errorCode"], "INVALID_FIELD");
}

#[tokio::test]
async fn describe_lists_compounds_and_follows_a_retype() {
    let rest = Rest::new();
    let sites =
        ["12", "many"].map(|name| rest.sim.create("Site__c", json!({"Name": name})).unwrap());
    rest.sim
        .retype_field("Site__c", "Name", Kind::Integer)
        .unwrap();

    let described = rest.get("sobjects/Site__c/describe", &[]).await;

    let field = |name: &str| {
        described["fields"]
            .as_array()
            .unwrap()
            .iter()
            .find(|f| f["name"] == name)
            .unwrap()
    };
    assert_eq!(field("Position__c")["type"], "location");
    assert_eq!(
        field("Position__Latitude__s")["compoundFieldName"],
        "Position__c"
    );
    assert_eq!(field("Name")["type"], "int");
    assert_eq!(
        sites.map(|id| rest.sim.record(&id).unwrap().remove("Name")),
        [Some(json!(12)), None]
    );
}

#[tokio::test]
async fn an_update_answers_for_each_record() {
    let rest = Rest::new();
    let ids = rest
        .sim
        .seed("Account", 3, json!({}), Timestamp::now())
        .unwrap();
    rest.sim.faults(|faults| {
        faults
            .write_errors
            .insert(ids[1].clone(), "UNABLE_TO_LOCK_ROW".into())
    });
    let record =
        |id, value: &str| json!({"attributes": {"type": "Account"}, "id": id, "ERP_Id__c": value});
    let records = [
        record(&ids[0], "E1"),
        record(&ids[1], "E2"),
        record(&ids[2], &"x".repeat(256)),
    ];
    let codes = async |all_or_none: bool| {
        let request = rest
            .request(Method::PATCH, "composite/sobjects")
            .header("Sforce-Call-Options", "client=erp");
        let results =
            body(request.json(&json!({"allOrNone": all_or_none, "records": records}))).await;
        json!([0, 1, 2].map(|index| &results[index]["errors"][0]["statusCode"]))
    };

    assert_eq!(codes(true).await[0], "ALL_OR_NONE_OPERATION_ROLLED_BACK");
    assert_eq!(
        codes(false).await,
        json!([null, "UNABLE_TO_LOCK_ROW", "STRING_TOO_LONG"])
    );

    let [change] = &rest.sim.history()[..] else {
        panic!("expected one change")
    };
    assert_eq!(change.fields["ERP_Id__c"], "E1");
    assert_eq!(change.origin, "com/salesforce/api/rest/66.0;client=erp");
    assert!(change.replay_id.is_some());
}

#[tokio::test]
async fn a_held_query_answers_with_what_it_read_before() {
    let rest = Rest::new();
    let id = rest
        .sim
        .create("Account", json!({"Name": "before"}))
        .unwrap();
    rest.sim
        .faults(|faults| faults.hold_queries = Some("FROM Account".into()));
    let meanwhile = async {
        eventually("the query to be held", async || {
            rest.sim.held_responses() == 1
        })
        .await;
        rest.sim.update(&id, json!({"Name": "after"})).unwrap();
        rest.sim.faults(|faults| faults.hold_queries = None);
    };

    let (page, ()) = tokio::join!(
        rest.get("query", &[("q", "SELECT Name FROM Account")]),
        meanwhile
    );

    assert_eq!(page["records"][0]["Name"], "before");
}

#[tokio::test]
async fn calls_are_metered_and_refused() {
    let rest = Rest::new();
    let limits = async || rest.request(Method::GET, "limits").send().await.unwrap();
    rest.sim.set_api_usage(9, 10);
    assert_eq!(
        limits().await.headers()["sforce-limit-info"],
        "api-usage=10/10"
    );
    assert_eq!(limits().await.status(), 403);
    let revoked = rest.request(Method::GET, "limits");
    rest.sim.revoke_tokens();
    assert_eq!(body(revoked).await[0]["errorCode"], "INVALID_SESSION_ID");
    rest.sim.faults(|faults| faults.rest_outage = true);
    assert_eq!(limits().await.status(), 503);
}

#[tokio::test]
async fn every_recorded_describe_is_served_with_its_fields_and_can_be_queried() {
    let files = [
        "Account",
        "Account_PersonAccount",
        "Case",
        "Contact",
        "Event",
        "Lead",
        "Opportunity",
        "OpportunityContactRole",
        "Task",
    ];
    let names = |describe: &Value| {
        let fields = describe["fields"].as_array().unwrap().iter();
        std::collections::BTreeSet::from_iter(
            fields.map(|it| it["name"].as_str().unwrap().to_owned()),
        )
    };
    let rest = Rest::new();
    for file in files {
        let Some(path) = describe(file) else { return };
        let recorded = names(&serde_json::from_slice(&std::fs::read(&path).unwrap()).unwrap());
        let object = rest.sim.load_describe(&path).unwrap();
        let served = names(&rest.get(&format!("sobjects/{object}/describe"), &[]).await);
        assert_eq!(recorded.difference(&served).next(), None, "{file}");

        let id = rest.sim.create(&object, json!({})).unwrap();
        let soql = format!(
            "SELECT {} FROM {object}",
            Vec::from_iter(recorded).join(",")
        );
        assert_eq!(rest.ids("query", &soql).await, [id], "{file}");
    }
    let schema = rest.get(
        "sobjects/EventChangeEvent/eventSchema",
        &[("payloadFormat", "COMPACT")],
    );
    let in_events = names(&schema.await);
    assert!(in_events.contains("ActivityDateTime") && !in_events.contains("StartDateTime"));
}
