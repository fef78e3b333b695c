//! An HTTP target that records what it is sent, and answers as the test says.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use axum::Router;
use axum::extract::DefaultBodyLimit;
use axum::http::{HeaderMap, Method, StatusCode, Uri};
use axum::response::{AppendHeaders, IntoResponse, Response};
use serde_json::Value;
use tokio::net::TcpListener;
use tokio::task::JoinHandle;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::{Port, eventually};

/// The HTTP server. It keeps its port and its record of requests while it is down.
pub struct Receiver {
    port: Port,
    shared: Arc<Mutex<Shared>>,
    server: Option<(DropGuard, JoinHandle<()>)>,
}

struct Shared {
    received: Vec<Received>,
    responder: Box<dyn FnMut(&Received) -> Reply + Send>,
}

/// A request that a [`Receiver`] got.
#[derive(Debug, Clone)]
pub struct Received {
    pub arrived: Instant,
    pub method: Method,
    /// With the query, as it was sent.
    pub path: String,
    pub headers: HeaderMap,
    pub body: String,
    /// Null if the body is not JSON.
    pub json: Value,
    /// What the responder answered.
    pub status: u16,
}

/// How a [`Receiver`] answers one request.
#[derive(Debug, Clone, Default)]
pub struct Reply {
    status: StatusCode,
    headers: Vec<(String, String)>,
    body: String,
    delay: Duration,
}

impl Receiver {
    /// Answers 200 until told otherwise.
    pub async fn start() -> Self {
        let shared = Shared {
            received: Vec::new(),
            responder: Box::new(|_| Reply::ok()),
        };
        let mut receiver = Self {
            port: Port::reserve(),
            shared: Arc::new(Mutex::new(shared)),
            server: None,
        };
        receiver.up().await;
        receiver
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.port)
    }

    /// Sets how requests are answered from here on.
    pub fn respond(&self, responder: impl FnMut(&Received) -> Reply + Send + 'static) {
        self.shared.lock().unwrap().responder = Box::new(responder);
    }

    /// Every request, in order of arrival.
    pub fn requests(&self) -> Vec<Received> {
        self.shared.lock().unwrap().received.clone()
    }

    /// Counts the requests so far under a path, for a task that cannot borrow the receiver.
    pub fn request_counter(&self, path: &'static str) -> impl Fn() -> usize + Send + use<> {
        let shared = self.shared.clone();
        move || {
            let received = &shared.lock().unwrap().received;
            let paths = received.iter().map(|request| &request.path);
            paths.filter(|it| it.starts_with(path)).count()
        }
    }

    /// The bodies of the requests that got a 2xx status.
    pub fn accepted(&self) -> Vec<Value> {
        let received = &self.shared.lock().unwrap().received;
        received
            .iter()
            .filter(|request| request.status / 100 == 2)
            .map(|request| request.json.clone())
            .collect()
    }

    /// Waits until at least `count` requests are accepted, and returns all that are.
    pub async fn wait_for(&self, count: usize) -> Vec<Value> {
        let what = format!("{count} accepted requests");
        let accepted = || {
            self.shared
                .lock()
                .unwrap()
                .received
                .iter()
                .filter(|request| request.status / 100 == 2)
                .count()
        };
        eventually(&what, async || accepted() >= count).await;
        self.accepted()
    }

    /// Closes the port and its connections. Delayed replies go out at once.
    pub async fn down(&mut self) {
        let (stop, server) = self.server.take().expect("the receiver is already down");
        drop(stop);
        server.await.unwrap();
    }

    pub async fn up(&mut self) {
        let listener = TcpListener::bind(self.port.to_string()).await.unwrap();
        let shared = self.shared.clone();
        let stop = CancellationToken::new();
        let stopping = stop.clone();
        let handler = async move |method, uri: Uri, headers, body: String| {
            let json = serde_json::from_str(&body).unwrap_or_default();
            let request = Received {
                arrived: Instant::now(),
                method,
                path: uri.to_string(),
                headers,
                body,
                json,
                status: 0,
            };
            let reply = shared.lock().unwrap().record(request);
            if !reply.delay.is_zero() {
                stopping
                    .run_until_cancelled(tokio::time::sleep(reply.delay))
                    .await;
            }
            reply
        };
        let app = Router::new()
            .fallback(handler)
            .layer(DefaultBodyLimit::disable());
        let server =
            axum::serve(listener, app).with_graceful_shutdown(stop.clone().cancelled_owned());
        self.server = Some((
            stop.drop_guard(),
            tokio::spawn(async { server.await.unwrap() }),
        ));
    }
}

impl Shared {
    fn record(&mut self, request: Received) -> Reply {
        let reply = (self.responder)(&request);
        self.received.push(Received {
            status: reply.status.as_u16(),
            ..request
        });
        reply
    }
}

impl Received {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(|value| value.to_str().unwrap())
    }
}

impl Reply {
    pub fn ok() -> Self {
        Self::default()
    }

    pub fn status(status: u16) -> Self {
        Self {
            status: StatusCode::from_u16(status).unwrap(),
            ..Self::default()
        }
    }

    pub fn body(self, body: impl ToString) -> Self {
        Self {
            body: body.to_string(),
            ..self
        }
    }

    pub fn json(self, body: Value) -> Self {
        self.body(body).header("content-type", "application/json")
    }

    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.headers.push((name.into(), value.into()));
        self
    }

    /// The request is recorded at once, and answered after this long.
    pub fn after(self, delay: Duration) -> Self {
        Self { delay, ..self }
    }
}

impl IntoResponse for Reply {
    fn into_response(self) -> Response {
        (
            self.status,
            AppendHeaders(self.headers),
            axum::body::Body::from(self.body),
        )
            .into_response()
    }
}
