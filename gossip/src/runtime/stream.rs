//! Carries a sync over TCP.
//!
//! Each end sends the version and a random salt; then come frames, each a sealed length and a sealed turn.
//! The length is sealed too, so that nothing is allocated for a peer without the key.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::Shared;
use crate::protocol::MAX_TURNS;
use crate::trust::random;
use crate::wire::message::Turn;
use crate::wire::seal::{Stream, TAG};
use crate::wire::{self, MAX_FRAME, Refusal, VERSION};

/// For connecting and for each step before the peer has shown that it holds the key.
const GREETING_LIMIT: Duration = Duration::from_secs(3);
const SYNC_LIMIT: Duration = Duration::from_secs(15);

enum Failure {
    Network,
    Refused(Refusal),
}

impl From<io::Error> for Failure {
    fn from(_: io::Error) -> Self {
        Self::Network
    }
}

impl From<tokio::time::error::Elapsed> for Failure {
    fn from(_: tokio::time::error::Elapsed) -> Self {
        Self::Network
    }
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

pub async fn dial(shared: Arc<Shared>, peer: SocketAddr, first: Turn) {
    let sync = async {
        let socket = timeout(GREETING_LIMIT, TcpStream::connect(peer)).await??;
        let mut connection = Connection::greet(&shared, socket, true).await?;
        connection.write(&first).await?;
        connection.converse(&shared).await
    };
    let succeeded = finish(&shared, sync).await;
    shared.change(|node| node.sync_ended(shared.reading(), succeeded));
}

pub async fn answer(shared: Arc<Shared>, socket: TcpStream) {
    finish(&shared, async { Connection::greet(&shared, socket, false).await?.converse(&shared).await }).await;
}

async fn finish(shared: &Shared, sync: impl Future<Output = Result<(), Failure>>) -> bool {
    let result = timeout(SYNC_LIMIT, sync).await.unwrap_or(Err(Failure::Network));
    if let Err(Failure::Refused(refusal)) = result {
        shared.node().refused(refusal);
    }
    result.is_ok()
}

struct Connection {
    socket: TcpStream,
    sending: Stream,
    receiving: Stream,
    patience: Duration,
}

impl Connection {
    async fn greet(shared: &Shared, mut socket: TcpStream, dialled: bool) -> Result<Self, Failure> {
        socket.set_nodelay(true)?;
        let ours: [u8; 16] = random();
        socket.write_all(&[&[VERSION], ours.as_slice()].concat()).await?;
        let mut greeting = [0; 17];
        timeout(GREETING_LIMIT, socket.read_exact(&mut greeting)).await??;
        let [VERSION, theirs @ ..] = greeting else { return Err(Refusal::Garbage.into()) };
        let node = shared.node();
        let (sending, receiving) =
            (node.keys().stream(&ours, &theirs, dialled), node.keys().stream(&theirs, &ours, !dialled));
        Ok(Self { socket, sending, receiving, patience: GREETING_LIMIT })
    }

    async fn converse(&mut self, shared: &Shared) -> Result<(), Failure> {
        for turns in 1.. {
            let theirs = self.read().await?;
            if theirs.is_empty() {
                break;
            }
            let ours = shared.change(|node| node.take_turn(shared.reading(), theirs));
            let ours = if turns < MAX_TURNS { ours } else { Turn::default() };
            self.write(&ours).await?;
            if ours.is_empty() {
                break;
            }
        }
        Ok(())
    }

    async fn write(&mut self, turn: &Turn) -> Result<(), Failure> {
        let plain = wire::encode(turn);
        let mut frame = self.sending.seal(&(plain.len() as u32).to_be_bytes());
        frame.extend(self.sending.seal(&plain));
        Ok(self.socket.write_all(&frame).await?)
    }

    async fn read(&mut self) -> Result<Turn, Failure> {
        let mut header = [0; 4 + TAG];
        timeout(self.patience, self.socket.read_exact(&mut header)).await??;
        let length = self.receiving.open(&header)?.iter().fold(0, |length, byte| length << 8 | usize::from(*byte));
        if length > MAX_FRAME {
            return Err(Refusal::Oversized.into());
        }
        self.patience = SYNC_LIMIT;
        let mut sealed = vec![0; length + TAG];
        self.socket.read_exact(&mut sealed).await?;
        Ok(wire::decode(&self.receiving.open(&sealed)?)?)
    }
}
