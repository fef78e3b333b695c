//! Stands between a program and NATS, and holds back a chosen message and all that follows it.

use std::io;
use std::sync::{Arc, Mutex};

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::{Nats, Port};

/// A loopback relay for one program's NATS connection, with which a test stops the program at an
/// exact step.
pub struct Proxy {
    port: Port,
    shared: Arc<Shared>,
    _serving: DropGuard,
}

type Chooser = Box<dyn FnMut(&str) -> bool + Send>;

struct Shared {
    is_chosen: Mutex<Chooser>,
    holding: CancellationToken,
    released: CancellationToken,
    connections: Mutex<JoinSet<io::Result<()>>>,
}

impl Proxy {
    /// `is_chosen` is shown the subject of each message that the program publishes.
    pub async fn start(nats: &Nats, is_chosen: impl FnMut(&str) -> bool + Send + 'static) -> Self {
        let port = Port::reserve();
        let server = nats.url().replace("nats://", "");
        let listener = TcpListener::bind(port.to_string()).await.unwrap();
        let stop = CancellationToken::new();
        let shared = Arc::new(Shared {
            is_chosen: Mutex::new(Box::new(is_chosen)),
            holding: CancellationToken::new(),
            released: CancellationToken::new(),
            connections: Mutex::default(),
        });
        let relayed = shared.clone();
        tokio::spawn(stop.clone().run_until_cancelled_owned(async move {
            while let Ok((program, _)) = listener.accept().await {
                let relay = relay(program, server.clone(), relayed.clone());
                relayed.connections.lock().unwrap().spawn(relay);
            }
        }));
        Self {
            port,
            shared,
            _serving: stop.drop_guard(),
        }
    }

    pub fn url(&self) -> String {
        format!("nats://{}", self.port)
    }

    /// Whether the chosen message has come.
    pub fn is_holding(&self) -> bool {
        self.shared.holding.is_cancelled()
    }

    /// Lets the message through, late, whether or not its sender is still there.
    pub fn release(&self) {
        self.shared.released.cancel();
    }

    /// Waits until both ends have closed every connection, and so until the server has read all.
    pub async fn drained(&self) {
        let connections = std::mem::take(&mut *self.shared.connections.lock().unwrap());
        connections.join_all().await;
    }

    /// Breaks the connections that are open now.
    pub async fn cut(&self) {
        let mut connections = std::mem::take(&mut *self.shared.connections.lock().unwrap());
        connections.shutdown().await;
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.shared.connections.lock().unwrap().abort_all();
    }
}

async fn relay(program: TcpStream, server: String, shared: Arc<Shared>) -> io::Result<()> {
    let server = TcpStream::connect(server).await?;
    program.set_nodelay(true).and(server.set_nodelay(true))?;
    let (from_program, mut to_program) = program.into_split();
    let (mut from_server, mut to_server) = server.into_split();
    let requests = async move {
        let mut from_program = BufReader::new(from_program);
        let mut line = String::new();
        while from_program.read_line(&mut line).await? > 0 {
            let mut operation = line.clone().into_bytes();
            if let ["PUB" | "HPUB", subject, .., size] =
                line.split_whitespace().collect::<Vec<_>>()[..]
            {
                operation.resize(
                    line.len() + size.parse::<usize>().unwrap() + "\r\n".len(),
                    0,
                );
                from_program
                    .read_exact(&mut operation[line.len()..])
                    .await?;
                if (shared.is_chosen.lock().unwrap())(subject) {
                    shared.holding.cancel();
                }
            }
            if shared.holding.is_cancelled() {
                shared.released.cancelled().await;
            }
            to_server.write_all(&operation).await?;
            line.clear();
        }
        Ok(())
    };
    tokio::join!(requests, tokio::io::copy(&mut from_server, &mut to_program)).0
}
