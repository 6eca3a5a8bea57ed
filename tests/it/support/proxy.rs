//! A loopback TCP proxy, to put a fault or a race at an exact point of a conversation.

use std::io;
use std::net::Ipv4Addr;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{oneshot, watch};
use tokio::task::{JoinHandle, JoinSet};

use super::{Port, in_time};

#[derive(Clone, Copy, PartialEq)]
enum Direction {
    Request,
    Reply,
}

struct Trap {
    direction: Direction,
    needle: Vec<u8>,
    reached: oneshot::Sender<()>,
    released: oneshot::Receiver<()>,
}

#[derive(Default)]
struct State {
    /// New connections are closed at once while there is none.
    target: Option<u16>,
    /// How many have been accepted, which is the number of the next.
    accepted: usize,
    connections: JoinSet<io::Result<()>>,
    traps: Vec<Trap>,
    /// The shortest and the longest.
    delays: (Duration, Duration),
    counters: Vec<(Vec<u8>, Counter)>,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    /// Connections with a lower number forward nothing.
    silent_below: watch::Sender<usize>,
}

pub struct Proxy {
    pub port: u16,
    shared: Arc<Shared>,
    listener: JoinHandle<()>,
    _reservation: Port,
}

/// One chunk held back, until this is released or dropped. It then arrives even if its sender has died.
pub struct Hold {
    reached: oneshot::Receiver<()>,
    _release: oneshot::Sender<()>,
}

#[derive(Clone, Default)]
pub struct Counter(Arc<AtomicUsize>);

impl Proxy {
    /// Forwards to a port on loopback.
    pub async fn to(target: u16) -> Self {
        let port = Port::reserve().unwrap();
        let listener = TcpListener::bind(port.address()).await.unwrap();
        let shared = Arc::<Shared>::default();
        let listener = tokio::spawn(shared.clone().accept(listener));
        let proxy = Self { port: port.number, shared, listener, _reservation: port };
        proxy.retarget(target);
        proxy
    }

    /// Sends new connections to `target`. Open ones stay where they are until [`cut`](Self::cut).
    pub fn retarget(&self, target: u16) {
        self.shared.state.lock().unwrap().target = Some(target);
    }

    /// Closes every open connection.
    pub fn cut(&self) {
        self.shared.state.lock().unwrap().connections.abort_all();
    }

    /// Closes open connections, and new ones too until [`retarget`](Self::retarget).
    pub fn refuse(&self) {
        self.shared.state.lock().unwrap().target = None;
        self.cut();
    }

    /// No connection, open or new, forwards anything until [`resume`](Self::resume). None is closed.
    pub fn silence(&self) {
        self.shared.silent_below.send_replace(usize::MAX);
    }

    /// Like [`silence`](Self::silence), but new connections work: a firewall has forgotten the open ones.
    pub fn silence_open_connections(&self) {
        self.shared.silent_below.send_replace(self.connections());
    }

    pub fn resume(&self) {
        self.shared.silent_below.send_replace(0);
    }

    /// Holds each chunk that the server sends for a random time between these.
    pub fn delay_replies(&self, shortest: Duration, longest: Duration) {
        self.shared.state.lock().unwrap().delays = (shortest, longest);
    }

    /// Holds the next chunk from a client that contains `needle`, and with it the rest of that connection's requests.
    pub fn hold_request(&self, needle: impl AsRef<[u8]>) -> Hold {
        self.hold(Direction::Request, needle.as_ref())
    }

    /// The same for what the server sends.
    pub fn hold_reply(&self, needle: impl AsRef<[u8]>) -> Hold {
        self.hold(Direction::Reply, needle.as_ref())
    }

    fn hold(&self, direction: Direction, needle: &[u8]) -> Hold {
        let (reach, reached) = oneshot::channel();
        let (release, released) = oneshot::channel();
        let trap = Trap { direction, needle: needle.to_vec(), reached: reach, released };
        self.shared.state.lock().unwrap().traps.push(trap);
        Hold { reached, _release: release }
    }

    /// Counts, from now on, the chunks from clients that contain `needle`. An empty one counts them all.
    pub fn count_requests(&self, needle: impl AsRef<[u8]>) -> Counter {
        let counter = Counter::default();
        self.shared.state.lock().unwrap().counters.push((needle.as_ref().to_vec(), counter.clone()));
        counter
    }

    /// How many connections have ever been accepted.
    pub fn connections(&self) -> usize {
        self.shared.state.lock().unwrap().accepted
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.listener.abort();
        self.refuse();
    }
}

impl Hold {
    /// Returns once the chunk is being held.
    pub async fn reached(&mut self) {
        in_time("the proxy sees the chunk to hold", &mut self.reached).await.unwrap();
    }

    pub fn release(self) {}
}

impl Counter {
    pub fn get(&self) -> usize {
        self.0.load(Ordering::SeqCst)
    }
}

impl Shared {
    async fn accept(self: Arc<Self>, listener: TcpListener) {
        while let Ok((client, _)) = listener.accept().await {
            let mut state = self.state.lock().unwrap();
            let number = state.accepted;
            state.accepted += 1;
            if let Some(target) = state.target {
                state.connections.spawn(self.clone().relay(number, client, target));
            }
        }
    }

    async fn relay(self: Arc<Self>, number: usize, mut client: TcpStream, target: u16) -> io::Result<()> {
        let mut server = TcpStream::connect((Ipv4Addr::LOCALHOST, target)).await?;
        client.set_nodelay(true)?;
        server.set_nodelay(true)?;
        let ((from_client, to_client), (from_server, to_server)) = (client.split(), server.split());
        let (requests, replies) = tokio::join!(
            self.pump(number, Direction::Request, from_client, to_server),
            self.pump(number, Direction::Reply, from_server, to_client),
        );
        requests.and(replies)
    }

    async fn pump(
        &self,
        number: usize,
        direction: Direction,
        mut source: ReadHalf<'_>,
        mut sink: WriteHalf<'_>,
    ) -> io::Result<()> {
        let mut silent_below = self.silent_below.subscribe();
        let mut buffer = vec![0; 64 * 1024];
        loop {
            let length = source.read(&mut buffer).await.unwrap_or(0);
            silent_below.wait_for(|&below| number >= below).await.ok();
            if length == 0 {
                return sink.shutdown().await;
            }
            if let Some(trap) = self.inspect(direction, &buffer[..length]) {
                trap.reached.send(()).ok();
                trap.released.await.ok();
            }
            let (shortest, longest) = self.state.lock().unwrap().delays;
            if direction == Direction::Reply && !longest.is_zero() {
                tokio::time::sleep(shortest + (longest - shortest).mul_f64(fastrand::f64())).await;
            }
            sink.write_all(&buffer[..length]).await?;
        }
    }

    fn inspect(&self, direction: Direction, chunk: &[u8]) -> Option<Trap> {
        let has = |needle: &[u8]| {
            // The first test is quick even in a debug build.
            needle.first().is_none_or(|first| {
                chunk.contains(first) && chunk.windows(needle.len()).any(|part| part == needle)
            })
        };
        let mut state = self.state.lock().unwrap();
        for (needle, counter) in &state.counters {
            counter
                .0
                .fetch_add(usize::from(direction == Direction::Request && has(needle)), Ordering::SeqCst);
        }
        let sprung = state.traps.iter().position(|trap| trap.direction == direction && has(&trap.needle))?;
        Some(state.traps.remove(sprung))
    }
}
