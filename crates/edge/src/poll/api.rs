//! One page of a JSON API, and the way to the next.

use handoff_core::config::{ConfigError, Expression, HttpPoll};
use handoff_core::failure::Failure;
use handoff_http::header::{ACCEPT, LINK};
use handoff_http::{Client, HeaderValue, Method, Reply, Settings, Url};
use handoff_jq::Program;
use jiff::Timestamp;
use serde_json::Value;

use crate::messages::json;

const REPLY_MIB: usize = 8;
const VARIABLES: [&str; 3] = ["watermark", "cursor", "headers"];

pub struct Api {
    client: Client,
    expressions: Expressions,
    cursor_param: Option<String>,
}

pub struct Expressions {
    body: Option<Program>,
    rows: Option<Program>,
    next: Option<Program>,
    cursor: Option<Program>,
}

/// Which page to ask for. The default is the first.
#[derive(Default)]
pub struct Ask {
    cursor: Value,
    link: Option<Url>,
}

pub struct Answer {
    pub reply: Reply,
    url: Url,
}

impl Expressions {
    pub fn compile(poll: &HttpPoll) -> Result<Self, ConfigError> {
        let compile = |jq: &Option<Expression>, names| {
            jq.as_ref()
                .map(|jq| Program::compile(jq, names))
                .transpose()
        };
        Ok(Self {
            body: compile(&poll.body, &VARIABLES[..2])?,
            rows: compile(&poll.rows, &VARIABLES)?,
            next: compile(&poll.next, &VARIABLES)?,
            cursor: compile(&poll.cursor, &VARIABLES)?,
        })
    }
}

impl Ask {
    pub fn identity(&self) -> String {
        self.link
            .as_ref()
            .map_or_else(|| self.cursor.to_string(), Url::to_string)
    }
}

impl Api {
    pub fn new(poll: &HttpPoll, expressions: Expressions) -> Result<Self, ConfigError> {
        let client = Client::new(Settings {
            url: &poll.url,
            headers: &poll.headers,
            variables: &VARIABLES[..2],
            auth: poll.auth.as_ref(),
            ca_file: poll.ca_file.as_ref(),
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

    pub async fn check(&self) -> Result<String, Failure> {
        let (watermark, first) = (Self::watermark(Some(Timestamp::now())), Ask::default());
        self.read(&watermark, &first, self.ask(&watermark, &first).await?)
            .await?;
        Ok(format!("{} answers with rows", self.host()))
    }

    /// Whole seconds, which more APIs accept than fractions.
    pub fn watermark(since: Option<Timestamp>) -> Value {
        format!("{:.0}", since.unwrap_or(Timestamp::UNIX_EPOCH)).into()
    }

    pub async fn ask(&self, watermark: &Value, ask: &Ask) -> Result<Answer, Failure> {
        let variables = [watermark, &ask.cursor];
        let mut url = match &ask.link {
            Some(link) => link.clone(),
            None => self.client.url(&Value::Null, &variables).await?,
        };
        if let Some(name) = self.cursor_param.as_ref().filter(|_| !ask.cursor.is_null()) {
            let cursor = ask
                .cursor
                .as_str()
                .map_or_else(|| ask.cursor.to_string(), str::to_owned);
            url.query_pairs_mut().append_pair(name, &cursor);
        }
        let mut headers = self.client.headers(&Value::Null, &variables).await?;
        headers
            .entry(ACCEPT)
            .or_insert(HeaderValue::from_static("application/json"));
        let (method, body) = match &self.expressions.body {
            Some(body) => (
                Method::POST,
                Some(body.run(&Value::Null, &variables).await?.to_string().into()),
            ),
            None => (Method::GET, None),
        };
        Ok(Answer {
            reply: self.client.send(method, &url, headers, body).await?,
            url,
        })
    }

    /// The rows, and the next page if there is one. Only the lack of a next page ends a run: any page may be empty.
    pub async fn read(
        &self,
        watermark: &Value,
        ask: &Ask,
        answer: Answer,
    ) -> Result<(Vec<Value>, Option<Ask>), Failure> {
        let (Answer { mut reply, url }, jq) = (answer, &self.expressions);
        if !reply.status.is_success() {
            return Err(reply.failure());
        }
        if reply.is_cut {
            return Err(Failure::permanent(format!(
                "a reply is over {REPLY_MIB} MiB; ask for smaller pages"
            )));
        }
        reply.body = json::cut_nesting(&reply.body);
        let body = reply.json()?;
        let headers = reply
            .headers
            .iter()
            .filter_map(|(name, value)| Some((name.as_str(), value.to_str().ok()?)));
        let variables = [watermark, &ask.cursor, &headers.collect()];

        let is_given =
            |value: &Value| !matches!(value, Value::Null | Value::Bool(false)) && value != "";
        let follow = |link: &str| {
            Ok::<_, Failure>(Ask {
                link: Some(self.client.follow(&url, link)?),
                ..Ask::default()
            })
        };
        let next = match (&jq.cursor, &jq.next) {
            (Some(cursor), _) => Some(cursor.run(&body, &variables).await?)
                .filter(is_given)
                .map(|cursor| Ask { cursor, link: None }),
            (None, Some(next)) => match Some(next.run(&body, &variables).await?).filter(is_given) {
                Some(Value::String(link)) => Some(follow(&link)?),
                Some(_) => {
                    return Err(Failure::permanent(
                        "next gave something other than a link or null",
                    ));
                }
                None => None,
            },
            (None, None) => {
                let mut links = reply
                    .headers
                    .get_all(LINK)
                    .iter()
                    .filter_map(|links| links.to_str().ok());
                links.find_map(next_link).map(follow).transpose()?
            }
        };
        let rows = match &jq.rows {
            _ if reply.status == handoff_http::StatusCode::NO_CONTENT => Value::Array(Vec::new()),
            Some(rows) => rows.run(&body, &variables).await?,
            None => body,
        };
        // Taking null for no rows would let a misspelt path move the watermark past everything.
        match rows {
            Value::Array(rows) => Ok((rows, next)),
            _ => Err(Failure::permanent(
                "found no list of rows in the reply; say where it is, as in rows: .items // []",
            )),
        }
    }
}

/// From a header such as `<?page=1>; rel="prev", <?page=3>; rel="next"`.
fn next_link(header: &str) -> Option<&str> {
    let is_next = |parameter: &str| {
        parameter.split_once('=').is_some_and(|(name, relations)| {
            let mut relations = relations.split(['"', ' ', ',']);
            name.trim().eq_ignore_ascii_case("rel")
                && relations.any(|relation| relation.eq_ignore_ascii_case("next"))
        })
    };
    let mut links = header.split('<').filter_map(|link| link.split_once('>'));
    links
        .find(|(_, parameters)| parameters.split(';').any(is_next))
        .map(|(link, _)| link)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_next_link_is_found_among_others() {
        assert_eq!(
            next_link(r#"</a?x=1,2>; rel="prev", </b?x=3;4>; title="x"; rel="last next""#),
            Some("/b?x=3;4")
        );
        assert_eq!(next_link("</a>;rel=next, </b>;rel=last"), Some("/a"));
        assert_eq!(next_link(r#"</next>; rel="prev"; title="next""#), None);
    }
}
