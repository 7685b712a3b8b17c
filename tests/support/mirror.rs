//! A release site on loopback, laid out like the official ones and signed with a key made for it.
//!
//! It stands in for sites that tests may not reach, and can cut or hold a transfer.

use std::collections::HashMap;
use std::env::consts::{ARCH, OS};
use std::io::{self, BufRead, BufReader, Cursor, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::thread;

use pgp::composed::{DetachedSignature, KeyType, SecretKeyParamsBuilder, SignedSecretKey};
use pgp::crypto::hash::HashAlgorithm;
use pgp::ser::Serialize;
use pgp::types::{KeyDetails, Password};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

pub struct Mirror {
    pub url: String,
    key: SignedSecretKey,
    shared: Arc<Shared>,
}

/// The paths of one release's files.
pub struct Release {
    pub archive: String,
    pub checksums: String,
    pub signature: String,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    released: Condvar,
}

#[derive(Default)]
struct State {
    files: HashMap<String, Arc<Vec<u8>>>,
    terraform: serde_json::Map<String, Value>,
    tofu: Vec<Value>,
    requests: Vec<String>,
    cuts: usize,
    held: bool,
}

impl Mirror {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let shared = Arc::<Shared>::default();
        let served = Arc::downgrade(&shared);
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let Some(shared) = served.upgrade() else { return };
                thread::spawn(move || shared.serve(stream));
            }
        });
        let mut key = SecretKeyParamsBuilder::default();
        key.key_type(KeyType::Ed25519Legacy).can_sign(true).primary_user_id("mirror".into());
        let key = key.build().unwrap().generate(rand::thread_rng()).unwrap();
        Self { url, key, shared }
    }

    pub fn public_key(&self) -> String {
        self.key.to_public_key().to_armored_string(None.into()).unwrap()
    }

    /// The end of the key's fingerprint, by which HashiCorp names signature files.
    pub fn key_id(&self) -> String {
        hex::encode_upper(&self.key.legacy_key_id().as_ref()[4..])
    }

    pub fn sign(&self, content: &[u8]) -> Vec<u8> {
        let (key, hash) = (&self.key.primary_key, HashAlgorithm::Sha256);
        DetachedSignature::sign_binary_data(
            rand::thread_rng(),
            key,
            &Password::empty(),
            hash,
            content,
        )
        .and_then(|signature| signature.to_bytes())
        .unwrap()
    }

    /// Adds a signed release of `terraform` or `tofu`, and lists it in the index.
    pub fn publish(&self, program: &str, version: &str, binary: &[u8]) -> Release {
        let name = format!("{program}_{version}_{}.zip", platform());
        let (directory, signature) = if program == "tofu" {
            self.state().tofu.push(json!({"id": version, "files": [name]}));
            let index = json!({"versions": self.state().tofu});
            self.put("/api.json", index.to_string());
            (format!("/v{version}"), "gpgsig")
        } else {
            let release = json!({"version": version, "builds": [{"filename": name}]});
            self.state().terraform.insert(version.to_owned(), release);
            let index = json!({"name": program, "versions": self.state().terraform});
            self.put("/terraform/index.json", index.to_string());
            (format!("/terraform/{version}"), "sig")
        };
        let checksums = format!("{directory}/{program}_{version}_SHA256SUMS");
        let signature = format!("{checksums}.{signature}");
        let release = Release { archive: format!("{directory}/{name}"), checksums, signature };

        let archive = archive(program, binary);
        let (other, sum) = ("0".repeat(64), hex::encode(Sha256::digest(&archive)));
        let sums = format!("{other}  {program}_{version}_plan9_mips.zip\n{sum}  {name}\n");
        self.put(&release.signature, self.sign(sums.as_bytes()));
        self.put(&release.checksums, sums);
        self.put(&release.archive, archive);
        release
    }

    pub fn put(&self, path: &str, content: impl Into<Vec<u8>>) {
        self.state().files.insert(path.to_owned(), Arc::new(content.into()));
    }

    pub fn get(&self, path: &str) -> Vec<u8> {
        self.state().files[path].to_vec()
    }

    pub fn requests(&self, path: &str) -> usize {
        self.state().requests.iter().filter(|it| *it == path).count()
    }

    /// The next `count` archives end halfway.
    pub fn cut_archives(&self, count: usize) {
        self.state().cuts = count;
    }

    /// Archives pause halfway until [`Mirror::release_archives`].
    pub fn hold_archives(&self) {
        self.state().held = true;
    }

    pub fn release_archives(&self) {
        self.state().held = false;
        self.shared.released.notify_all();
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.shared.state.lock().unwrap()
    }
}

impl Shared {
    fn serve(&self, mut stream: TcpStream) -> io::Result<()> {
        let lines = BufReader::new(&stream).lines().map_while(Result::ok);
        let head: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
        let path = head.first().and_then(|line| line.split(' ').nth(1)).unwrap_or_default();
        let file = {
            let mut state = self.state.lock().unwrap();
            state.requests.push(path.to_owned());
            state.files.get(path).cloned()
        };
        let (status, body) = file.map_or(("404 Not Found", Arc::default()), |it| ("200 OK", it));
        let length = body.len();
        write!(
            stream,
            "HTTP/1.1 {status}\r\nContent-Length: {length}\r\nConnection: close\r\n\r\n"
        )?;
        let (first, second) = body.split_at(length / 2);
        stream.write_all(first)?;
        if path.ends_with(".zip") {
            let mut state =
                self.released.wait_while(self.state.lock().unwrap(), |it| it.held).unwrap();
            if state.cuts > 0 {
                state.cuts -= 1;
                return Ok(());
            }
        }
        stream.write_all(second)
    }
}

/// Small binaries are deflated, as in a real release. A real one would take too long.
pub fn archive(program: &str, binary: &[u8]) -> Vec<u8> {
    let small = binary.len() < 1 << 20;
    let method = if small { CompressionMethod::Deflated } else { CompressionMethod::Stored };
    let mut zip = ZipWriter::new(Cursor::new(Vec::new()));
    for (name, content) in [("LICENSE.txt", &b"a licence"[..]), (program, binary)] {
        zip.start_file(name, SimpleFileOptions::default().compression_method(method)).unwrap();
        zip.write_all(content).unwrap();
    }
    zip.finish().unwrap().into_inner()
}

fn platform() -> String {
    let arch = ARCH.replace("x86_64", "amd64").replace("aarch64", "arm64");
    format!("{}_{arch}", OS.replace("macos", "darwin"))
}
