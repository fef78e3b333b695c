//! `handoff console`: each page's job in a real browser, the API, and what keeps both safe.

mod api;
mod browser;
mod cases;
mod pages;
mod safety;

use reqwest::Method;
use serde_json::{Value, json};

use crate::support::{Process, Reply, World, eventually_some, http_client};
use browser::Browser;

const TOKEN: &str = "operator-token-0123";
const VIEWER_TOKEN: &str = "viewer-token-456789";
/// It would run, or break the page, if it were not kept as text.
const HOSTILE: &str = "=<img src=x onerror=alert(1)> \"&'</textarea>";

/// A route `erp` from a source `accounts`. `more` follows the route, and may add routes or sections.
fn file(more: &str) -> String {
    format!(
        "journal: {{shards: 4}}\n\
         console: {{token: {TOKEN}, viewer_token: {VIEWER_TOKEN}}}\n\
         sources: {{accounts: {{topic: /data/AccountChangeEvent, start: earliest}}}}\n\
         routes:\n  erp: {{from: [accounts], to: {{http: {{url: $RECEIVER}}}}}}\n{more}"
    )
}

/// The target refuses a negative revenue with 422, and an Account that has a phone with 409 and its name.
fn be_strict(world: &World) {
    world.receiver.respond(|request| {
        let fields = &request.json["fields"];
        if fields["AnnualRevenue"].as_f64().is_some_and(|it| it < 0.0) {
            Reply::status(422).body("AnnualRevenue cannot be negative")
        } else if fields["Phone"].is_string() {
            Reply::status(409).body(fields["Name"].as_str().unwrap_or_default())
        } else {
            Reply::ok()
        }
    });
}

fn account(world: &World, fields: Value) -> String {
    world.sim.create("Account", fields).unwrap()
}

fn refused_account(world: &World, name: &str) -> String {
    account(world, json!({"Name": name, "AnnualRevenue": -5}))
}

struct Console {
    process: Process,
    link: String,
    url: String,
}

impl Console {
    async fn start(world: &World) -> Self {
        let mut command = world.command("handoff");
        command
            .args(["console", "--listen", "127.0.0.1:0"])
            .env("HANDOFF_OPERATOR", "night-shift");
        let process = Process::spawn(&mut command);
        let printed = async || process.stdout().strip_suffix('\n').map(str::to_owned);
        let link = eventually_some("the console's link", printed).await;
        let url = link.split_once("/sign-in").unwrap().0.to_owned();
        Self { process, link, url }
    }

    /// A browser that has followed the printed link.
    async fn browser(&self) -> Browser {
        let mut browser = Browser::start(&self.url);
        browser
            .open(self.link.strip_prefix(&self.url).unwrap())
            .await;
        browser
    }

    fn request(&self, method: Method, path: &str) -> reqwest::RequestBuilder {
        http_client().request(method, format!("{}{path}", self.url))
    }

    /// The status and the body, which is JSON or else text.
    async fn call(&self, method: Method, path: &str, body: Option<&Value>) -> (u16, Value) {
        let request = self
            .request(method, &format!("/api/v1{path}"))
            .bearer_auth(TOKEN);
        let request = request.body(body.map(Value::to_string).unwrap_or_default());
        let response = request.send().await.unwrap();
        let status = response.status().as_u16();
        let text = response.text().await.unwrap();
        (status, text.parse().unwrap_or(Value::String(text)))
    }

    async fn get(&self, path: &str) -> Value {
        self.call(Method::GET, path, None).await.1
    }

    async fn until(&self, path: &str, condition: impl Fn(&Value) -> bool) -> Value {
        eventually_some(path, async || Some(self.get(path).await).filter(&condition)).await
    }

    /// Waits until exactly this many cases are open.
    async fn cases(&self, count: usize) -> Vec<Value> {
        let has_all = |cases: &Value| cases.as_array().is_some_and(|it| it.len() == count);
        serde_json::from_value(self.until("/cases", has_all).await).unwrap()
    }
}
