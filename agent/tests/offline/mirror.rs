//! A web server on loopback that misbehaves on cue, and the archives that it serves.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use flate2::Compression;
use flate2::write::GzEncoder;
use tar::{EntryType, Header};
use url::Url;

#[derive(Debug, Clone)]
pub struct Request {
    pub path: String,
    /// Where its range starts.
    pub offset: usize,
    /// How many came before it.
    pub index: usize,
}

#[derive(Default)]
pub struct Reply {
    pub status: Option<u16>,
    /// The whole object.
    pub body: Vec<u8>,
    pub ignores_range: bool,
    pub states_no_length: bool,
    /// Closes the connection after this many bytes of the body.
    pub cut_after: Option<usize>,
    /// Stays silent instead, until the client hangs up.
    pub stalls: bool,
    /// Between kilobytes.
    pub pause: Duration,
}

impl Reply {
    pub fn with(body: impl AsRef<[u8]>) -> Self {
        Self { body: body.as_ref().to_vec(), ..Self::default() }
    }

    pub fn status(status: u16) -> Self {
        Self { status: Some(status), ..Self::default() }
    }
}

pub struct Mirror {
    base: Url,
    requests: Arc<Mutex<Vec<Request>>>,
}

impl Mirror {
    pub fn start(answer: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let base = format!("http://{}/", listener.local_addr().unwrap()).parse().unwrap();
        let requests = Arc::new(Mutex::new(Vec::new()));
        let (log, answer) = (requests.clone(), Arc::new(answer));
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let (log, answer) = (log.clone(), answer.clone());
                thread::spawn(move || {
                    let request = read_request(&stream, &log)?;
                    send(stream, &request, &answer(&request)).ok()
                });
            }
        });
        Self { base, requests }
    }

    pub fn serving(body: &[u8]) -> Self {
        let body = body.to_vec();
        Self::start(move |_| Reply::with(&body))
    }

    pub fn url(&self, path: &str) -> Url {
        self.base.join(path).unwrap()
    }

    /// Where each request so far asked to start.
    pub fn offsets(&self) -> Vec<usize> {
        self.requests.lock().unwrap().iter().map(|request| request.offset).collect()
    }
}

fn read_request(stream: &TcpStream, log: &Mutex<Vec<Request>>) -> Option<Request> {
    let head: Vec<_> =
        BufReader::new(stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let offset = head.iter().find_map(|line| line.strip_prefix("range: bytes=")?.strip_suffix('-')?.parse().ok());
    let mut log = log.lock().unwrap();
    let path = head.first()?.split(' ').nth(1)?.to_owned();
    let request = Request { path, offset: offset.unwrap_or(0), index: log.len() };
    log.push(request.clone());
    Some(request)
}

fn send(mut stream: TcpStream, request: &Request, reply: &Reply) -> std::io::Result<()> {
    let total = reply.body.len();
    let (status, start) = match (reply.status, request.offset) {
        (Some(status), _) => (status, total),
        (None, offset) if offset == 0 || reply.ignores_range => (200, 0),
        (None, offset) if offset >= total => (416, total),
        (None, offset) => (206, offset),
    };
    let mut head = format!("HTTP/1.1 {status} \r\nConnection: close\r\n");
    if status == 206 {
        head += &format!("Content-Range: bytes {start}-{}/{total}\r\n", total - 1);
    }
    if !reply.states_no_length {
        head += &format!("Content-Length: {}\r\n", total - start);
    }
    stream.write_all(format!("{head}\r\n").as_bytes())?;
    let end = reply.cut_after.map_or(total, |count| total.min(start + count));
    for piece in reply.body[start..end].chunks(1000) {
        stream.write_all(piece)?;
        thread::sleep(reply.pause);
    }
    if reply.stalls {
        stream.peek(&mut [0])?;
    }
    Ok(())
}

/// Bytes that do not compress, the same for the same seed.
pub fn noise(seed: u64, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

/// Writes archives field by field, since the tar crate's own helpers refuse bad names.
#[derive(Default)]
pub struct Tar(Vec<u8>);

impl Tar {
    pub fn file(self, name: &str, mode: u32, content: &[u8]) -> Self {
        self.header(EntryType::Regular, name, mode, content.len() as u64, "").data(content)
    }

    pub fn link(self, kind: EntryType, name: &str, target: &str) -> Self {
        self.header(kind, name, 0o777, 0, target)
    }

    pub fn header(mut self, kind: EntryType, name: &str, mode: u32, size: u64, target: &str) -> Self {
        let mut header = Header::new_gnu();
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        header.as_old_mut().linkname[..target.len()].copy_from_slice(target.as_bytes());
        header.set_entry_type(kind);
        header.set_mode(mode);
        header.set_size(size);
        header.set_cksum();
        self.0.extend(header.as_bytes());
        self
    }

    pub fn data(mut self, content: &[u8]) -> Self {
        self.0.extend(content);
        self.0.resize(self.0.len().next_multiple_of(512), 0);
        self
    }

    pub fn gzip(self) -> Vec<u8> {
        let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
        encoder.write_all(&self.data(&[0; 1024]).0).unwrap();
        encoder.finish().unwrap()
    }
}
