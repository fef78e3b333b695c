use handoff_core::failure::{Class, Failure};
use reqwest::StatusCode;
use serde_json::json;

use super::write::{Checked, next_call};
use super::*;
use crate::FieldSet;
use jiff::Timestamp;

pub(crate) fn describe(fields: Value) -> Describe {
    Describe::new(
        "contact",
        serde_json::from_str(&json!({"name": "Contact", "fields": fields}).to_string()).unwrap(),
    )
}

fn contact() -> Describe {
    describe(json!([
        {"name": "Id", "type": "id"},
        {"name": "IsDeleted", "type": "boolean"},
        {"name": "SystemModstamp", "type": "datetime"},
        {"name": "Name", "type": "string", "compoundFieldName": "Name"},
        {"name": "LastName", "type": "string", "compoundFieldName": "Name", "updateable": true},
        {"name": "MailingAddress", "type": "address"},
        {"name": "MailingCity", "type": "string", "compoundFieldName": "MailingAddress"},
        {"name": "Photo", "type": "base64"},
        {"name": "Age__c", "type": "int", "calculated": true, "calculatedFormula": "1"},
        {"name": "Total__c", "type": "currency", "calculated": true, "calculatedFormula": null},
        {"name": "Opens__c", "type": "time"},
        {"name": "No name", "type": "string"},
    ]))
}

#[test]
fn formulas_and_assembled_names_are_derived() {
    let carried: Vec<String> = contact()
        .fields
        .into_iter()
        .filter(|field| field.in_records() && !field.is_derived)
        .map(|field| field.name)
        .collect();
    assert_eq!(carried, ["LastName", "MailingCity", "Total__c", "Opens__c"]);
}

#[test]
fn what_is_excluded_is_not_requested() {
    let contact = contact();
    let select = |selection| contact.columns(&selection).select();
    let exclude = FieldSet::new(["mailingaddress", "LastName", "SystemModstamp"]);
    assert_eq!(
        select(Selection {
            exclude,
            ..Default::default()
        }),
        "SELECT Id,SystemModstamp,IsDeleted,Age__c,Total__c,Opens__c FROM Contact"
    );
    let only = Some(FieldSet::new(["name", "SystemModstamp"]));
    assert_eq!(
        select(Selection {
            only,
            ..Default::default()
        }),
        "SELECT Id,SystemModstamp,IsDeleted,Name,LastName FROM Contact"
    );
}

#[test]
fn values_look_as_they_do_in_events() {
    let contact = contact();
    let all = Selection::default();
    let record = r#"{"attributes": {}, "Id": "001Dp00000JJkji", "IsDeleted": false, "MailingCity": null, "Age__c": 41.0,
        "SystemModstamp": "2013-05-07T22:07:19.000+0100", "Total__c": 3.233E3, "Opens__c": "09:30:00Z"}"#;
    let row = contact
        .columns(&all)
        .row(serde_json::from_str(record).unwrap())
        .unwrap();
    assert_eq!(
        (row.id.as_str(), row.deleted),
        ("001Dp00000JJkjiIAD", false)
    );
    let expected = json!({"SystemModstamp": "2013-05-07T21:07:19.000Z", "MailingCity": null, "Age__c": 41,
        "Total__c": 3233.0, "Opens__c": "09:30:00.000Z"});
    assert_eq!(Value::from(row.fields), expected);
}

#[test]
fn values_stay_values_in_soql() {
    assert_eq!(soql::text("O'Neil \\' OR\n"), r"'O\'Neil \\\' OR\n'");
    for field_type in [
        FieldType::Id,
        FieldType::Int,
        FieldType::Double,
        FieldType::Boolean,
        FieldType::Date,
    ] {
        assert_eq!(soql::literal("1 OR Name != null", field_type), None);
    }
    assert_eq!(soql::literal("1e3", FieldType::Double).unwrap(), "1000");
    assert_eq!(soql::path("query", "a&b=#+"), "query?q=a%26b%3D%23%2B");
}

#[test]
fn a_page_starts_after_its_cursor() {
    let at = |text: &str| text.parse::<Timestamp>().unwrap();
    let after = Some(Cursor {
        stamp: at("2026-01-02T00:00:00Z"),
        id: "a'".into(),
    });
    let query = PageQuery {
        since: Some(at("2026-01-01T00:00:00.7Z")),
        after,
        ..Default::default()
    };
    assert_eq!(
        query
            .filter(&contact(), None)
            .replace("SystemModstamp", "S"),
        r" WHERE S >= 2026-01-01T00:00:00Z AND S >= 2026-01-02T00:00:00Z AND (S > 2026-01-02T00:00:00Z OR Id > 'a\'')"
    );
}

#[test]
fn refusals_have_classes_and_quote_nothing() {
    for (status, code, class) in [
        (401, "INVALID_SESSION_ID", Class::Outage),
        (403, "REQUEST_LIMIT_EXCEEDED", Class::Outage),
        (503, "", Class::Outage),
        (420, "", Class::Outage),
        (500, "UNKNOWN_EXCEPTION", Class::Retryable),
        (400, "QUERY_TIMEOUT", Class::Retryable),
        (403, "INSUFFICIENT_ACCESS", Class::Permanent),
        (400, "MALFORMED_QUERY", Class::Permanent),
    ] {
        let body = json!([{"errorCode": code, "message": "private"}]).to_string();
        let error = refusal::of_call(
            "query Contact",
            StatusCode::from_u16(status).unwrap(),
            body.as_bytes(),
        );
        assert_eq!((error.class(), error.code()), (class, code));
        assert!(!format!("{:?}", Failure::from(error)).contains("private"));
    }
    for (code, class) in [
        ("UNABLE_TO_LOCK_ROW", Class::Retryable),
        ("STRING_TOO_LONG", Class::Permanent),
    ] {
        let refusals = json!([{"statusCode": code, "message": "private", "fields": ["Name"]}]);
        let error = refusal::of_record("update Contact", serde_json::from_value(refusals).unwrap());
        assert!(!format!("{error} {error:?}").contains("private"));
        let failure = Failure::from(error);
        assert_eq!(
            (failure.class, failure.excerpt.as_deref()),
            (class, Some("private"))
        );
    }
}

#[test]
fn the_message_tells_a_passing_limit_from_a_spent_one_and_finds_a_lock_in_a_trigger() {
    let limit = |message| {
        let body = json!([{"errorCode": "REQUEST_LIMIT_EXCEEDED", "message": message}]).to_string();
        refusal::of_call("query Contact", StatusCode::FORBIDDEN, body.as_bytes()).kind()
    };
    assert_eq!(limit("TotalRequests Limit exceeded."), ErrorKind::Limit);
    assert_eq!(
        limit("ConcurrentPerOrgLongTxn Limit exceeded."),
        ErrorKind::Throttled
    );
    for code in [
        "CANNOT_INSERT_UPDATE_ACTIVATE_ENTITY",
        "CANNOT_EXECUTE_FLOW_TRIGGER",
    ] {
        let class = |message| {
            let refusals = json!([{"statusCode": code, "message": message}]);
            refusal::of_record("update Case", serde_json::from_value(refusals).unwrap()).class()
        };
        assert_eq!(
            class("first error: UNABLE_TO_LOCK_ROW, ..."),
            Class::Retryable
        );
        assert_eq!(
            class("Attempt to de-reference a null object"),
            Class::Permanent
        );
    }
}

#[test]
fn a_write_holds_200_records_of_10_objects_once_each() {
    let fit = |object: fn(usize) -> usize, id: fn(usize) -> usize| {
        let update = |n| Write {
            object: format!("O{}", object(n)),
            operation: Operation::Update,
            key: id(n).to_string(),
            fields: Default::default(),
        };
        let writes: Vec<_> = (0..300).map(update).collect();
        let checked = writes.iter().map(|write| Checked {
            index: 0,
            key: write.key.clone(),
            write,
        });
        let mut waiting = checked.collect();
        let taken = next_call(&mut waiting).len();
        assert_eq!(taken + waiting.len(), writes.len());
        taken
    };
    assert_eq!(
        [
            fit(|_| 0, |n| n),
            fit(|n| n / 3, |n| n),
            fit(|_| 0, |n| n % 7),
            fit(|_| 0, |n| n / 2)
        ],
        [200, 30, 7, 150]
    );
}

#[test]
fn usage_is_found_among_other_entries() {
    assert_eq!(
        api_usage("per-app-api-usage=1/2(appName=x), api-usage=18/5000"),
        Some(handoff_core::usage::Allowance {
            used: 18,
            allowed: 5000
        })
    );
    assert_eq!(api_usage("other=1"), None);
}

/// Fails to compile if a call cannot be made from a spawned task.
#[test]
fn calls_can_move_between_threads() {
    let _: fn(Org, PageQuery, Selection) -> Box<dyn Future<Output = ()> + Send> =
        |org, query, all| {
            Box::new(async move {
                drop((
                    org.page("", &query, &all).await,
                    org.retrieve("", &[], &all).await,
                    org.write(&[], SaveRules::default(), None).await,
                ));
                drop((
                    org.find("", "", "", &all).await,
                    org.field_values("", "", &[]).await,
                    org.count("", None).await,
                ));
                drop((org.schema("").await, org.topic("").await));
                if let Ok(mut subscription) = org.subscribe("", crate::Start::Latest, 1).await {
                    drop(subscription.next(1).await);
                }
            })
        };
}
