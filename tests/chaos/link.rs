//! One program's network: a TCP proxy to each of its servers, which can be cut, slowed or silenced together.

use std::io;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Condition {
    #[default]
    Clear,
    /// Connections are closed, and new ones too.
    Cut,
    Slow(Duration),
    /// Connections stay open, and what is sent arrives only when this ends.
    Silent,
}

#[derive(Default)]
pub struct Link(watch::Sender<Condition>);

impl Link {
    pub fn set(&self, condition: Condition) {
        self.0.send_replace(condition);
    }

    /// Gives the address that leads to `server`.
    pub async fn to(&self, server: &str) -> String {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let server = server.to_owned();
        let condition = self.0.subscribe();
        tokio::spawn(async move {
            while let Ok((program, _)) = listener.accept().await {
                tokio::spawn(relay(program, server.clone(), condition.clone()));
            }
        });
        address.to_string()
    }
}

async fn relay(
    program: TcpStream,
    server: String,
    mut condition: watch::Receiver<Condition>,
) -> io::Result<()> {
    let server = TcpStream::connect(server).await?;
    program.set_nodelay(true).and(server.set_nodelay(true))?;
    let (from_program, to_program) = program.into_split();
    let (from_server, to_server) = server.into_split();
    let requests = copy(from_program, to_server, condition.clone());
    let replies = copy(from_server, to_program, condition.clone());
    tokio::select! {
        biased;
        _ = condition.wait_for(|condition| *condition == Condition::Cut) => Ok(()),
        (requests, replies) = async { tokio::join!(requests, replies) } => requests.and(replies),
    }
}

async fn copy(
    mut from: OwnedReadHalf,
    mut to: OwnedWriteHalf,
    mut condition: watch::Receiver<Condition>,
) -> io::Result<()> {
    let mut buffer = vec![0; 64 << 10];
    loop {
        let length = from.read(&mut buffer).await?;
        if length == 0 {
            return Ok(());
        }
        let now = *condition
            .wait_for(|condition| *condition != Condition::Silent)
            .await
            .map_err(io::Error::other)?;
        if let Condition::Slow(delay) = now {
            tokio::time::sleep(delay).await;
        }
        to.write_all(&buffer[..length]).await?;
    }
}
