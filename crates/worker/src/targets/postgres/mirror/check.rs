//! `handoff check` for a mirror: would every table take its object's records?

use handoff_core::failure::Failure;

use super::super::org_pin::Writer;
use super::super::own_tables;
use super::super::refusal::Refusal;
use super::row_size;
use super::table::Table;
use super::tables::Tables;
use super::wanted::Wanted;

/// Changes nothing.
pub(super) async fn check(tables: &Tables) -> Result<String, Failure> {
    // PostgreSQL's own trouble is reported even if Salesforce cannot be reached.
    let (_, schema) = own_tables::rehearse(&tables.database).await?;
    let mut said = vec![own_tables::may_write(&schema)];
    let mut all_wanted = Vec::new();
    for (source, object) in tables.coverage.objects() {
        all_wanted.push(tables.wanted(source, &object).await?);
    }
    check_derived(&tables.coverage.derived, &all_wanted)?;
    let writer = Writer {
        org: tables.org.org_id().await?,
        journal: None,
    };
    let found = read_tables(tables, &writer, &all_wanted).await;
    let found = found.map_err(|refusal| refusal.while_doing("read the tables"))?;

    for (table, wanted) in found.iter().zip(&all_wanted) {
        tables.check_types(table, wanted).await?;
        let Some(warning) = row_size::warning(wanted) else {
            continue;
        };
        let sample = tables.sample(wanted).await?;
        if let Some(row) = sample.iter().find(|row| row_size::is_too_big(wanted, row)) {
            return Err(Failure::permanent(format!(
                "{} would not fit. {warning}",
                row.id
            )));
        }
        said.push(warning);
    }
    Ok(said.join("; "))
}

async fn read_tables(
    tables: &Tables,
    writer: &Writer,
    all_wanted: &[Wanted],
) -> Result<Vec<Table>, Refusal> {
    let (transaction, schema) = writer.enter(&tables.database).await?;
    let mut found = Vec::new();
    for wanted in all_wanted {
        let table = Table::read(&transaction, &schema, wanted).await?;
        table.check_privileges(&transaction, wanted).await?;
        found.push(table);
    }
    Ok(found)
}

/// Fails if `derived` names a field that none of the route's objects has.
fn check_derived(derived: &[String], all_wanted: &[Wanted]) -> Result<(), Failure> {
    let is_unknown = |name: &&String| {
        all_wanted
            .iter()
            .all(|it| it.describe.field(name).is_none())
    };
    let Some(name) = derived
        .iter()
        .find(is_unknown)
        .filter(|_| !all_wanted.is_empty())
    else {
        return Ok(());
    };
    let objects = Vec::from_iter(all_wanted.iter().map(|it| it.describe.name.as_str()));
    let objects = objects.join(" or ");
    Err(Failure::permanent(format!(
        "{objects} has no field {name}; correct derived"
    )))
}
