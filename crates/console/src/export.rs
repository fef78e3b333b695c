//! Cases as CSV.

use axum::body::Body;
use axum::http::header::{CONTENT_DISPOSITION, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use handoff_core::time;
use handoff_ops::hospital::{Matches, Row};

const ROWS_AT_ONCE: usize = 500;
/// Without the byte order mark, Excel does not read the file as UTF-8.
const HEADING: &str = "\u{feff}case,route,state,entity,record_id,change,error,response,attempts,\
                       first_failure,last_failure,parked_behind\r\n";

pub fn csv(matches: Matches) -> Response {
    let offsets = (0..matches.rows.len()).step_by(ROWS_AT_ONCE);
    let rows = stream::iter(offsets).map(move |offset| lines(matches.page(offset, ROWS_AT_ONCE)));
    let body = stream::iter([Ok(HEADING.into())]).chain(rows);
    let headers = [
        (CONTENT_TYPE, "text/csv; charset=utf-8"),
        (CONTENT_DISPOSITION, "attachment; filename=\"cases.csv\""),
    ];
    (headers, Body::from_stream(body)).into_response()
}

fn lines(rows: &[Row]) -> csv::Result<Vec<u8>> {
    // With every cell quoted, a spreadsheet that splits at semicolons cannot begin a cell in mid-text.
    let mut writer = csv::WriterBuilder::new()
        .terminator(csv::Terminator::CRLF)
        .quote_style(csv::QuoteStyle::Always)
        .from_writer(Vec::new());
    for row in rows {
        let case = &row.case;
        let cells: [&str; 12] = [
            &case.id.to_string(),
            &case.route,
            case.state.as_str(),
            &case.entity,
            case.record_id.as_deref().unwrap_or_default(),
            case.change_type.as_str(),
            &case.error,
            case.response.as_deref().unwrap_or_default(),
            &case.attempts.to_string(),
            &time::format(case.first_failure),
            &time::format(case.last_failure),
            &row.parked_behind.to_string(),
        ];
        writer.write_record(cells.map(as_text))?;
    }
    Ok(writer.into_inner().map_err(|error| error.into_error())?)
}

/// A spreadsheet would run a cell that begins like a formula.
fn as_text(cell: &str) -> String {
    const FORMULA_SIGNS: [char; 8] = ['=', '+', '-', '@', '＝', '＋', '－', '＠'];
    if cell.trim_start().starts_with(FORMULA_SIGNS) || cell.starts_with(['\t', '\r', '\n']) {
        format!("'{cell}")
    } else {
        cell.to_owned()
    }
}
