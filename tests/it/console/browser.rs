//! Chromium, driven through `tests/node/browser.js`. Every step fails if a script has failed, or the
//! page has broken its content security policy or called another host.

use std::process::Stdio;

use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{ChildStdin, ChildStdout, Command};

use crate::support::repository;

/// Dropping it closes the script's stdin, which ends the browser.
pub struct Browser {
    url: String,
    steps: ChildStdin,
    answers: Lines<BufReader<ChildStdout>>,
}

impl Browser {
    pub fn start(url: &str) -> Self {
        let mut node = Command::new("node");
        node.arg("browser.js")
            .current_dir(repository().join("tests/node"));
        let mut node = node
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        Self {
            url: url.to_owned(),
            steps: node.stdin.take().unwrap(),
            answers: BufReader::new(node.stdout.take().unwrap()).lines(),
        }
    }

    /// One of the script's steps, by its name and arguments.
    pub async fn step(&mut self, step: &[&str]) -> Value {
        let line = format!("{}\n", json!(step));
        self.steps.write_all(line.as_bytes()).await.unwrap();
        let answer = self.answers.next_line().await.unwrap();
        let mut answer: Value = answer.expect("the browser has ended").parse().unwrap();
        if let Some(error) = answer["error"].as_str() {
            panic!("{step:?}: {error}");
        }
        answer["value"].take()
    }

    /// Gives the HTTP status.
    pub async fn open(&mut self, path: &str) -> Value {
        self.step(&["open", &format!("{}{path}", self.url)]).await
    }

    /// Clicks the first button or link of this name.
    pub async fn click(&mut self, name: &str) {
        self.step(&["click", name]).await;
    }

    pub async fn fill(&mut self, label: &str, text: &str) {
        self.step(&["fill", label, text]).await;
    }

    /// Waits, without reloading, until an element shows this text.
    pub async fn sees(&mut self, selector: &str, text: &str) {
        self.step(&["sees", selector, text]).await;
    }

    pub async fn lacks(&mut self, selector: &str, text: &str) {
        self.step(&["lacks", selector, text]).await;
    }

    /// Fails on any finding of axe, light or dark, on a desktop or a phone.
    pub async fn audit(&mut self, name: &str) {
        self.step(&["audit", name]).await;
    }
}
