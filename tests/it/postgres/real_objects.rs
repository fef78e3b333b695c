//! The convergence model on a real org's objects, with all that can befall a mirror mixed in.

use handoff_sim::{Change, Kind};

use super::*;
use crate::convergence::model::play_with;
use crate::support::describe;

const OBJECTS: [&str; 4] = ["Account", "Event", "Opportunity", "Contact"];

/// What happens once in each run, at a random step.
#[derive(Clone, Copy)]
enum Upset {
    Sql(&'static str),
    NewField,
    /// It adds an object, a derived field and an exclusion.
    NewFile,
    RecordVanishes,
}

const UPSETS: [Upset; 6] = [
    Upset::Sql("TRUNCATE account"),
    Upset::Sql("DROP TABLE event"),
    Upset::Sql("ALTER TABLE opportunity DROP stagename"),
    Upset::NewField,
    Upset::NewFile,
    Upset::RecordVanishes,
];

fn file(database: &Postgres, source: &str, target: &str) -> String {
    yaml(&database.url(), target).replace("AccountChangeEvent", &format!("ChangeEvents, {source}"))
}

#[tokio::test]
async fn the_model_ends_with_verify_clean_and_verify_finds_what_is_planted_then() {
    let seed_number = std::env::var("HANDOFF_SEED").map_or(11, |seed| seed.parse().unwrap());
    let mut random = fastrand::Rng::with_seed(seed_number);
    let database = Postgres::start().await;
    let first_file = file(&database, "objects: [Account, Event, Opportunity]", "");
    let world = World::new(&first_file).await;
    let sim = &world.sim;
    for name in ["Account_PersonAccount", "Event", "Opportunity", "Contact"] {
        let Some(path) = describe(name) else { return };
        sim.load_describe(&path).unwrap();
    }
    let mut people = seed(
        &world,
        "Account",
        3,
        json!({"LastName": "Ito", "Fax": "secret"}),
    );
    let mut events = seed(
        &world,
        "Event",
        5,
        json!({"Subject": "seeded", "DurationInMinutes": 30}),
    );
    let deals = seed(
        &world,
        "Opportunity",
        5,
        json!({"StageName": "Won", "CloseDate": "2030-01-31"}),
    );
    seed(
        &world,
        "Contact",
        5,
        json!({"LastName": "Ito", "Birthdate": "1980-02-29"}),
    );
    let vanishing = seed(&world, "Opportunity", 1, json!({"Name": "vanishes"})).remove(0);

    let upsets = UPSETS.map(|upset| (random.usize(100..550), upset));
    let meddle = async |step: usize, programs: &mut [Process; 2]| {
        // Each of these changes a field that events do not carry.
        let day = format!("2031-{:02}-{:02}", random.u8(1..=12), random.u8(1..=28));
        let at = json!({"ActivityDateTime": format!("{day}T09:00:00Z"), "DurationInMinutes": step});
        let name = json!({"FirstName": format!("Aki {step}"), "LastName": "Mori"});
        match random.u8(..30) {
            0 => people.push(sim.create("Account", name).unwrap()),
            1 => events.push(sim.create("Event", at).unwrap()),
            2 | 3 => sim.update(random.choice(&people).unwrap(), name).unwrap(),
            4 | 5 => sim.update(random.choice(&events).unwrap(), at).unwrap(),
            6 => sim
                .update(random.choice(&deals).unwrap(), json!({"CloseDate": day}))
                .unwrap(),
            7 if events.len() > 4 => sim.archive(&events.remove(0)).unwrap(),
            _ => {}
        }
        for (_, upset) in upsets.iter().filter(|(at, _)| *at == step) {
            match upset {
                Upset::Sql(sql) => {
                    let made = "SELECT count(*) FROM pg_tables WHERE tablename IN ('account', 'event', 'opportunity')";
                    database.shows(made, json!([{"count": 3}])).await;
                    database.execute(sql).await;
                }
                Upset::NewField => {
                    sim.add_field("Opportunity", "Signed__c", Kind::Boolean)
                        .unwrap();
                    sim.commit(Change::update(&deals[0], json!({"Signed__c": true})))
                        .unwrap();
                }
                Upset::NewFile => {
                    let source = format!("objects: [{}], exclude: [Fax]", OBJECTS.join(", "));
                    world.configure(&file(&database, &source, "derived: [SystemModstamp]"));
                    programs.iter_mut().for_each(Process::kill);
                    world.expire_leases(">").await;
                    *programs = [world.edge(), world.worker()];
                }
                Upset::RecordVanishes => sim.hide_record(&vanishing, true).unwrap(),
            }
        }
    };
    let _programs = play_with(&world, seed_number, meddle).await;
    at_rest(&Inspector::new(&world).await).await;
    // Nothing tells of a record that vanishes after the last sweep, until the next verification.
    if database
        .rows("SELECT FROM opportunity WHERE name = 'vanishes'")
        .await
        != json!([])
    {
        assert_eq!(
            differences(&world).await,
            json!({&vanishing: ["extra", []]})
        );
        world.handoff(&["verify", "db", "--fix"]).await.success();
    }
    all_is_well(&world).await;
    assert_eq!(differences(&world).await, json!({}), "seed {seed_number}");

    // The same, by a comparison that shares nothing with verify.
    for object in OBJECTS {
        let mut records = sim.records(object).unwrap();
        records.remove(&vanishing);
        let rows = database.rows(&format!("SELECT * FROM {object}")).await;
        let rows = rows.as_array().unwrap();
        assert_eq!(rows.len(), records.len(), "{object}");
        for row in rows {
            let mut held = comparable(row);
            assert!(
                held.remove("systemmodstamp").is_some() && !held.contains_key("fax"),
                "{row}"
            );
            let mut record = comparable(&json!(records[row["id"].as_str().unwrap()]));
            record.retain(|name, _| {
                row.get(name).is_some() && !["fax", "systemmodstamp"].contains(&&**name)
            });
            assert_eq!(held, record, "seed {seed_number}");
        }
    }

    let planted = plant(&database, &mut random).await;
    assert_eq!(differences(&world).await, planted, "seed {seed_number}");
    world.handoff(&["verify", "db", "--fix"]).await.success();
    assert_eq!(differences(&world).await, json!({}));
}

/// The kind and the columns of each row that `handoff verify` reports, by id.
async fn differences(world: &World) -> Value {
    let output = world.handoff(&["verify", "db", "--json"]).await;
    let result: Value =
        serde_json::from_str(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"));
    let objects = result["objects"].as_array().unwrap().iter();
    let rows = objects.flat_map(|object| object["rows"].as_array().unwrap());
    let entry = |row: &Value| {
        (
            row["id"].as_str().unwrap().to_owned(),
            json!([row["kind"], row["columns"]]),
        )
    };
    let rows: serde_json::Map<_, _> = rows.map(entry).collect();
    assert_eq!(output.code, Some(i32::from(!rows.is_empty())), "{output:?}");
    rows.into()
}

/// In each table, removes a row, adds one, and spoils every column of another.
async fn plant(database: &Postgres, random: &mut fastrand::Rng) -> Value {
    let mut planted = json!({});
    for table in OBJECTS.map(str::to_lowercase) {
        let ids = database
            .rows(&format!("SELECT id FROM {table} ORDER BY id"))
            .await;
        let ids = ids
            .as_array()
            .unwrap()
            .iter()
            .map(|row| row["id"].as_str().unwrap());
        let [missing, spoilt] = random.choose_multiple(ids, 2)[..] else {
            unreachable!()
        };
        let extra = format!("{}zzzzzzzzzzzzAAA", &missing[..3]);
        let columns = format!(
            "SELECT column_name, data_type FROM information_schema.columns
            WHERE table_name = '{table}' AND column_name <> 'id' "
        );
        let columns = database.rows(&columns).await;
        let mut names = Vec::new();
        let mut changes = Vec::new();
        for column in columns.as_array().unwrap() {
            let name = column["column_name"].as_str().unwrap();
            let other = match column["data_type"].as_str().unwrap() {
                "text" => "coalesce($ || ' ', '')",
                "boolean" => "coalesce(NOT $, false)",
                "numeric" => "coalesce($ + 0.000001, 0)",
                "date" => "coalesce($ + 1, current_date)",
                _ => "coalesce($ + interval '1 ms', now())",
            };
            changes.push(format!("$ = {other}").replace('$', &format!("\"{name}\"")));
            names.push(name);
        }
        database
            .execute(&format!(
                "DELETE FROM {table} WHERE id = '{missing}'; INSERT INTO {table} (id) VALUES ('{extra}');
                UPDATE {table} SET {} WHERE id = '{spoilt}'",
                changes.join(", ")
            ))
            .await;
        names.sort_unstable();
        planted[missing] = json!(["missing", []]);
        planted[&extra] = json!(["extra", []]);
        planted[spoilt] = json!(["different", names]);
    }
    planted
}
