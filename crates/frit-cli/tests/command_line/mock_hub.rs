//! A stand-in for the Hugging Face Hub on 127.0.0.1, with a storage host on a second port.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Barrier, Mutex};
use std::thread;

use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, SHA256, digest};

pub const MODEL: &str = "owner/tiny";
pub const COMMIT: &str = "0123456789abcdef0123456789abcdef01234567";

/// How the hub misbehaves. Those that name a file harm only its contents.
#[derive(Clone)]
pub enum Fault {
    None,
    /// Every answer has this status and error code.
    Refuses(u16, &'static str),
    Silent,
    RedirectsForEver,
    /// Gives this header this value.
    Claims(&'static str, &'static str),
    CutsOff(&'static str),
    /// Sends half of the file, as if that were all.
    Shortens(&'static str),
    Lengthens(&'static str),
    Corrupts(&'static str),
    Stalls(&'static str),
    /// Sends the second half of the file once enough requests for it have had their first.
    Gathers(&'static str, Arc<Barrier>),
}

#[derive(Clone, Debug)]
pub struct Request {
    pub to_storage: bool,
    pub method: String,
    pub path: String,
    pub authorization: Option<String>,
}

pub struct MockHub {
    pub endpoint: String,
    storage: String,
    files: BTreeMap<String, Vec<u8>>,
    fault: Mutex<Fault>,
    requests: Mutex<Vec<Request>>,
}

impl MockHub {
    pub fn start(files: BTreeMap<String, Vec<u8>>) -> Arc<Self> {
        let listeners = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let [endpoint, storage] =
            listeners.each_ref().map(|listener| format!("http://{}", listener.local_addr().unwrap()));
        let hub =
            Arc::new(Self { endpoint, storage, files, fault: Mutex::new(Fault::None), requests: Mutex::default() });
        for (listener, to_storage) in listeners.into_iter().zip([false, true]) {
            let hub = hub.clone();
            thread::spawn(move || {
                for stream in listener.incoming().flatten() {
                    let hub = hub.clone();
                    thread::spawn(move || hub.serve(stream, to_storage));
                }
            });
        }
        hub
    }

    pub fn set_fault(&self, fault: Fault) {
        *self.fault.lock().unwrap() = fault;
    }

    /// The requests since this was last asked.
    pub fn take_requests(&self) -> Vec<Request> {
        std::mem::take(&mut self.requests.lock().unwrap())
    }

    /// Weights are named by their SHA-256, and other files by their hash in Git.
    pub fn etag(&self, file: &str) -> String {
        let contents = &self.files[file];
        let hash = if file.ends_with(".safetensors") {
            digest(&SHA256, contents)
        } else {
            digest(&SHA1_FOR_LEGACY_USE_ONLY, &[format!("blob {}\0", contents.len()).as_bytes(), contents].concat())
        };
        hash.as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
    }

    fn serve(&self, stream: TcpStream, to_storage: bool) -> io::Result<()> {
        let request = read_request(&stream, to_storage);
        self.requests.lock().unwrap().push(request.clone());
        let fault = self.fault.lock().unwrap().clone();
        let mut reply = Reply { stream, fault: fault.clone() };
        // Either /contents/FILE or /OWNER/MODEL/resolve/REVISION/FILE.
        let path = &request.path;
        let file = path.strip_prefix("/contents/").or(path.splitn(6, '/').last()).unwrap();
        match fault {
            Fault::Refuses(status, code) => return reply.head(status, &[("x-error-code", code)]),
            Fault::Silent => return reply.hang(),
            Fault::RedirectsForEver => return reply.head(307, &[("location", path)]),
            _ => {}
        }
        let Some(contents) = self.files.get(file) else {
            return reply.head(404, &[("x-error-code", "EntryNotFound"), ("x-repo-commit", COMMIT)]);
        };
        let (etag, size) = (format!("\"{}\"", self.etag(file)), contents.len().to_string());
        // As on the Hub, a small file moves within the host, and weights move to storage, whose etag is its own.
        if path.starts_with(&format!("/{MODEL}/resolve/")) {
            let mut headers = vec![("x-repo-commit", COMMIT), ("x-linked-etag", &etag)];
            let host = if file.ends_with(".safetensors") { &self.storage } else { "" };
            let location = format!("{host}/contents/{file}");
            headers.push(("location", &location));
            headers.extend((!host.is_empty()).then_some(("x-linked-size", &*size)));
            reply.head(307, &headers)
        } else if request.method == "HEAD" {
            reply.head(200, &[("etag", "\"its-own\""), ("content-length", &size)])
        } else {
            reply.contents(file, contents)
        }
    }
}

fn read_request(stream: &TcpStream, to_storage: bool) -> Request {
    let lines: Vec<_> =
        BufReader::new(stream).lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
    let words: Vec<_> = lines[0].split(' ').collect();
    let mut headers = lines.iter().filter_map(|line| line.split_once(": "));
    let authorization = headers.find(|(name, _)| name.eq_ignore_ascii_case("authorization"));
    let authorization = authorization.map(|(_, value)| value.into());
    Request { to_storage, method: words[0].into(), path: words[1].into(), authorization }
}

struct Reply {
    stream: TcpStream,
    fault: Fault,
}

impl Reply {
    fn head(&mut self, status: u16, headers: &[(&str, &str)]) -> io::Result<()> {
        let mut head = format!("HTTP/1.1 {status} Status\r\nconnection: close\r\n");
        for &(name, value) in headers {
            let value = match self.fault {
                Fault::Claims(header, claim) if header == name => claim,
                _ => value,
            };
            head += &format!("{name}: {value}\r\n");
        }
        self.stream.write_all(format!("{head}\r\n").as_bytes())
    }

    fn contents(mut self, file: &str, contents: &[u8]) -> io::Result<()> {
        let mut contents = contents.to_vec();
        match self.fault {
            Fault::Shortens(target) if target == file => contents.truncate(contents.len() / 2),
            Fault::Lengthens(target) if target == file => contents.push(b' '),
            Fault::Corrupts(target) if target == file => *contents.last_mut().unwrap() ^= 1,
            _ => {}
        }
        self.head(200, &[("content-length", &contents.len().to_string())])?;
        let (first, second) = contents.split_at(contents.len() / 2);
        self.stream.write_all(first)?;
        match &self.fault {
            Fault::CutsOff(target) if *target == file => return Ok(()),
            Fault::Stalls(target) if *target == file => return self.hang(),
            Fault::Gathers(target, barrier) if *target == file => _ = barrier.wait(),
            _ => {}
        }
        self.stream.write_all(second)
    }

    /// Says nothing until the client gives up.
    fn hang(mut self) -> io::Result<()> {
        io::copy(&mut self.stream, &mut io::sink()).map(drop)
    }
}
