//! Tasks share a provider's download. A network mirror on loopback counts them.

use std::fs;
use std::io::{self, BufRead, BufReader, Cursor, Write};
use std::net::TcpListener;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::thread;

use rustls::pki_types::PrivateKeyDer;
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use serde_json::json;
use walkdir::WalkDir;
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

use super::USES_LOCAL;
use crate::support::{Config, Signal, World, task, tools, until};

#[derive(Default)]
struct Mirror {
    downloads: AtomicUsize,
    /// While set, a download gets no answer.
    stalls: AtomicBool,
}

/// The copies of providers' binaries under `dir`, links aside.
fn copies(dir: impl Into<PathBuf>) -> Vec<PathBuf> {
    let files =
        WalkDir::new(dir.into()).into_iter().flatten().filter(|it| it.file_type().is_file());
    let is_provider = |it: &walkdir::DirEntry| {
        it.file_name().to_string_lossy().starts_with("terraform-provider-")
    };
    files.filter(is_provider).map(walkdir::DirEntry::into_path).collect()
}

/// The modules `one` and `two` use the mirror's provider, and `module` uses none.
fn world() -> (World, Arc<Mirror>) {
    let binary = copies(tools::provider_mirror()).remove(0);
    let platform = binary.parent().unwrap().file_name().unwrap().to_str().unwrap();
    let mut zip = ZipWriter::new(Cursor::new(Vec::new()));
    let stored = SimpleFileOptions::default().compression_method(CompressionMethod::Stored);
    zip.start_file("terraform-provider-local", stored.unix_permissions(0o755)).unwrap();
    zip.write_all(&fs::read(&binary).unwrap()).unwrap();
    let answers = Arc::new([
        ("index.json", json!({ "versions": { "2.9.0": {} } }).to_string().into_bytes()),
        ("2.9.0.json", json!({ "archives": { platform: { "url": "a.zip" } } }).to_string().into()),
        ("a.zip", zip.finish().unwrap().into_inner()),
    ]);

    let pair = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let key = PrivateKeyDer::Pkcs8(pair.signing_key.serialize_der().into());
    #[expect(deprecated, reason = "loopback can do without post-quantum key exchange")]
    let tls = ServerConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
    let tls = tls.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    let tls = Arc::new(tls.with_single_cert(vec![pair.cert.der().clone()], key).unwrap());
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (world, mirror) = (World::new(), Arc::<Mirror>::default());
    let url = format!("https://{}/", listener.local_addr().unwrap());
    world.write(
        "terraformrc",
        format!("provider_installation {{\nnetwork_mirror {{ url = {url:?} }}\n}}\n"),
    );
    world.set_env("SSL_CERT_FILE", world.write("mirror.pem", pair.cert.pem()));
    let served = mirror.clone();
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let mut stream = StreamOwned::new(ServerConnection::new(tls.clone()).unwrap(), stream);
            let (mirror, answers) = (served.clone(), answers.clone());
            thread::spawn(move || -> io::Result<()> {
                let (mut reader, mut head) = (BufReader::new(&mut stream), String::new());
                while reader.read_line(&mut head)? > 2 {}
                let Some((name, body)) = answers.iter().find(|it| head.contains(it.0)) else {
                    return Ok(());
                };
                if *name == "a.zip" {
                    mirror.downloads.fetch_add(1, SeqCst);
                    until("the mirror may answer", || !mirror.stalls.load(SeqCst));
                }
                let headers = "Content-Type: application/json\r\nConnection: close";
                write!(
                    stream,
                    "HTTP/1.1 200 OK\r\n{headers}\r\nContent-Length: {}\r\n\r\n",
                    body.len()
                )?;
                stream.write_all(body).and_then(|()| stream.flush())
            });
        }
    });
    for module in ["one", "two"] {
        world.write_recorder(module);
        world.write(format!("{module}/local.tf"), USES_LOCAL);
    }
    world.list_web(&["1"]);
    (world, mirror)
}

fn three_tasks(config: Config) -> Config {
    let tasks = [("a", "./one"), ("b", "./one"), ("c", "./two")];
    let config = config.file_catalog("catalog");
    tasks.iter().fold(config, |config, (name, module)| config.task(task(name).module(module)))
}

fn shares_and_heals(world: &World, mirror: &Mirror, cache: &str) {
    let applies = |id: &str, downloads: usize| {
        world.list_web(&[id]);
        world.run(&["run"]).succeeds();
        assert_eq!(
            ["a", "b", "c"].map(|it| world.read(format!("sync-tasks/{it}/ids.txt"))),
            [id; 3]
        );
        assert_eq!(mirror.downloads.load(SeqCst), downloads);
        assert_eq!((copies(world.dir()).len(), copies(world.path(cache)).len()), (1, 1));
    };
    applies("together", 1);

    world.remove(cache);
    applies("cache-removed", 2);

    fs::write(copies(world.path(cache)).remove(0), "half").unwrap();
    applies("entry-damaged", 3);
}

#[test]
fn tasks_that_start_together_download_once() {
    let (world, mirror) = world();
    three_tasks(world.config()).write();
    shares_and_heals(&world, &mirror, "sync-tasks/.providers");
}

#[test]
fn so_they_do_with_opentofu_and_the_users_own_cache() {
    let (world, mirror) = world();
    fs::create_dir(world.path("home/cache")).unwrap();
    world.write("terraformrc", world.read("terraformrc") + "plugin_cache_dir = \"$HOME/cache\"\n");
    three_tasks(world.config().opentofu()).write();
    shares_and_heals(&world, &mirror, "home/cache");
}

#[test]
fn a_task_that_is_locked_to_another_build_leaves_the_shared_one_alone() {
    let (world, _mirror) = world();
    let tasks = |config: Config| {
        let config = config.opentofu().file_catalog("catalog");
        config.task(task("a").module("./one")).task(task("b").module("./one")).write()
    };
    tasks(world.config());
    world.run(&["run", "a"]).succeeds();
    // As if the cache had been filled from another mirror.
    let shared = copies(world.path("sync-tasks/.providers")).remove(0);
    let package = shared.parent().unwrap();
    fs::remove_file(package.with_extension("tfsync-h1")).unwrap();
    let other_build = [fs::read(&shared).unwrap(), b"another build".to_vec()].concat();
    fs::write(&shared, &other_build).unwrap();
    world.run(&["run", "b"]).succeeds();

    world.list_web(&["2"]);
    world.run(&["inspect", "a"]).succeeds();
    world.run(&["run"]).succeeds();
    assert!(fs::read(&shared).unwrap() == other_build);
    assert_eq!(copies(world.path("sync-tasks/a")).len(), 1);
}

#[test]
fn a_stalled_download_holds_up_no_other_task_and_a_kill_leaves_nothing_in_the_way() {
    let (world, mirror) = world();
    let config = world.config().file_catalog("catalog");
    config.task(task("a").module("./one")).task(task("plain")).write();
    world.run(&["inspect"]);
    assert_eq!(mirror.downloads.swap(0, SeqCst), 1);
    assert!(!world.path("sync-tasks").exists());

    mirror.stalls.store(true, SeqCst);
    let mut daemon = world.start();
    until("the download begins", || mirror.downloads.load(SeqCst) == 1);
    world.expect("plain", &["1"]);
    daemon.signal(Signal::KILL);
    daemon.wait();

    mirror.stalls.store(false, SeqCst);
    world.run(&["run"]).succeeds();
    assert_eq!(copies(world.dir()).len(), 1);

    let downloads = mirror.downloads.load(SeqCst);
    world.remove("sync-tasks/a/.terraform");
    world.remove("sync-tasks/a/.terraform.lock.hcl");
    world.list_web(&["2"]);
    world.run(&["inspect"]).says("local_file.ids must be replaced");
    world.run(&["run"]).succeeds();
    assert_eq!(mirror.downloads.load(SeqCst), downloads);
}
