//! Asking a JSON API for one page, and finding its rows and the way to the next.

use handoff_core::config::{ConfigError, Expression, HttpPoll};
use handoff_core::failure::Failure;
use handoff_http::header::{ACCEPT, LINK};
use handoff_http::{Client, ClientCertificate, HeaderValue, Method, Reply, Settings, Url};
use handoff_jq::Program;
use jiff::Timestamp;
use serde_json::Value;

use super::link::next_link;
use crate::messages::json;

const REPLY_MIB: usize = 8;
const REQUEST_VARIABLES: &[&str] = &["watermark", "cursor"];
const REPLY_VARIABLES: &[&str] = &["watermark", "cursor", "headers"];

/// A client for one polled API.
pub struct Api {
    client: Client,
    expressions: Expressions,
    cursor_param: Option<String>,
}

/// The jq expressions of a `poll.http` section, compiled.
pub struct Expressions {
    body: Option<Program>,
    rows: Option<Program>,
    next: Option<Program>,
    cursor: Option<Program>,
}

/// Which page to ask for.
#[derive(Clone)]
pub enum PageRequest {
    First,
    /// By the value of `$cursor`.
    Cursor(Value),
    Link(Url),
}

/// The API's reply, and the URL that links in it are relative to.
pub struct PageReply {
    pub reply: Reply,
    url: Url,
}

/// What a reply holds. Any page may be empty: only the lack of a next page ends a run.
#[derive(Default)]
pub struct ApiPage {
    pub rows: Vec<Value>,
    pub next: Option<PageRequest>,
}

impl Expressions {
    pub fn compile(poll: &HttpPoll) -> Result<Self, ConfigError> {
        let compile = |jq: &Option<Expression>, variables| {
            jq.as_ref()
                .map(|jq| Program::compile(jq, variables))
                .transpose()
        };
        Ok(Self {
            body: compile(&poll.body, REQUEST_VARIABLES)?,
            rows: compile(&poll.rows, REPLY_VARIABLES)?,
            next: compile(&poll.next, REPLY_VARIABLES)?,
            cursor: compile(&poll.cursor, REPLY_VARIABLES)?,
        })
    }
}

impl PageRequest {
    /// The same for two requests of the same page.
    pub fn identity(&self) -> String {
        match self {
            Self::First | Self::Cursor(_) => self.cursor().to_string(),
            Self::Link(link) => link.to_string(),
        }
    }

    /// The value of `$cursor`.
    fn cursor(&self) -> &Value {
        match self {
            Self::Cursor(cursor) => cursor,
            Self::First | Self::Link(_) => &Value::Null,
        }
    }
}

/// The value of `$watermark`. It has whole seconds, which more APIs accept than fractions.
pub fn watermark_value(since: Option<Timestamp>) -> Value {
    format!("{:.0}", since.unwrap_or(Timestamp::UNIX_EPOCH)).into()
}

impl Api {
    pub fn new(poll: &HttpPoll, expressions: Expressions) -> Result<Self, ConfigError> {
        let client = Client::new(Settings {
            url: &poll.url,
            headers: &poll.headers,
            variables: REQUEST_VARIABLES,
            auth: poll.auth.as_ref(),
            ca_file: poll.ca_file.as_ref(),
            client_certificate: ClientCertificate::new(&poll.cert_file, &poll.key_file)?,
            timeout: poll.timeout.0,
            reply_limit: REPLY_MIB << 20,
        })?;
        Ok(Self {
            client,
            expressions,
            cursor_param: poll.cursor_param.as_ref().map(|name| name.value.clone()),
        })
    }

    pub fn host(&self) -> &str {
        self.client.host()
    }

    /// Reads the first page of the changes from now on.
    pub async fn check(&self) -> Result<String, Failure> {
        let watermark = watermark_value(Some(Timestamp::now()));
        let reply = self.send(&watermark, &PageRequest::First).await?;
        self.parse(&watermark, &PageRequest::First, reply).await?;
        Ok(format!(
            "{} answers with rows{}",
            self.host(),
            self.client.through()
        ))
    }

    /// Asks for a page. A reply with an error status is still a reply.
    pub async fn send(
        &self,
        watermark: &Value,
        request: &PageRequest,
    ) -> Result<PageReply, Failure> {
        let variables = [watermark, request.cursor()];
        let mut url = match request {
            PageRequest::Link(link) => link.clone(),
            PageRequest::First | PageRequest::Cursor(_) => {
                self.client.url(&Value::Null, &variables).await?
            }
        };
        if let PageRequest::Cursor(cursor) = request
            && let Some(name) = &self.cursor_param
        {
            let text = match cursor {
                Value::String(text) => text.clone(),
                other => other.to_string(),
            };
            url.query_pairs_mut().append_pair(name, &text);
        }
        let mut headers = self.client.headers(&Value::Null, &variables).await?;
        headers
            .entry(ACCEPT)
            .or_insert(HeaderValue::from_static("application/json"));
        let mut method = Method::GET;
        let mut body = None;
        if let Some(expression) = &self.expressions.body {
            let json = expression.run(&Value::Null, &variables).await?;
            method = Method::POST;
            body = Some(json.to_string().into());
        }
        let reply = self.client.send(method, &url, headers, body).await?;
        Ok(PageReply { reply, url })
    }

    /// Finds the rows and the next page in the reply to `request`.
    pub async fn parse(
        &self,
        watermark: &Value,
        request: &PageRequest,
        page: PageReply,
    ) -> Result<ApiPage, Failure> {
        if !page.reply.status.is_success() {
            return Err(page.reply.failure());
        }
        if page.reply.is_cut {
            let problem = format!("a reply is over {REPLY_MIB} MiB; ask for smaller pages");
            return Err(Failure::permanent(problem));
        }
        if page.reply.is_empty() {
            return Ok(ApiPage::default());
        }
        let body = page.reply.json_within(json::READ_DEPTH)?;
        let headers = headers_value(&page.reply);
        let variables = [watermark, request.cursor(), &headers];

        let next = self.next_page(&page, &body, &variables).await?;
        let rows = match &self.expressions.rows {
            Some(rows) => rows.run(&body, &variables).await?,
            None => body,
        };
        // Taking null for no rows would let a misspelt path move the watermark past everything.
        let Value::Array(rows) = rows else {
            return Err(Failure::permanent(
                "found no list of rows in the reply; say where it is, as in rows: .items // []",
            ));
        };
        Ok(ApiPage { rows, next })
    }

    /// Goes by the `cursor` setting, or else by `next`, or else by the `Link` header.
    async fn next_page(
        &self,
        page: &PageReply,
        body: &Value,
        variables: &[&Value],
    ) -> Result<Option<PageRequest>, Failure> {
        if let Some(expression) = &self.expressions.cursor {
            let cursor = readable(expression.run(body, variables).await?)?;
            let has_more = !means_no_more(&cursor);
            return Ok(has_more.then_some(PageRequest::Cursor(cursor)));
        }
        let link = match &self.expressions.next {
            Some(expression) => match readable(expression.run(body, variables).await?)? {
                value if means_no_more(&value) => None,
                Value::String(link) => Some(link),
                _ => {
                    let problem = "next gave something other than a link or null";
                    return Err(Failure::permanent(problem));
                }
            },
            None => link_in_headers(&page.reply),
        };
        let Some(link) = link else {
            return Ok(None);
        };
        let url = self.client.follow(&page.url, &link)?;
        Ok(Some(PageRequest::Link(url)))
    }
}

fn readable(next: Value) -> Result<Value, Failure> {
    if handoff_core::json::has_unreadable(&next) {
        let problem = "the way to the next page is not valid JSON";
        return Err(Failure::permanent(problem));
    }
    Ok(next)
}

fn means_no_more(next: &Value) -> bool {
    matches!(next, Value::Null | Value::Bool(false)) || next == ""
}

/// The value of `$headers`.
fn headers_value(reply: &Reply) -> Value {
    let headers = reply.headers.iter();
    headers
        .filter_map(|(name, value)| Some((name.as_str(), value.to_str().ok()?)))
        .collect()
}

fn link_in_headers(reply: &Reply) -> Option<String> {
    let headers = reply.headers.get_all(LINK);
    let mut texts = headers.iter().filter_map(|header| header.to_str().ok());
    texts.find_map(next_link).map(str::to_owned)
}
