//! One contract for both backends, and then what only one of them can suffer.

mod contract;
mod file;
mod shared;

use std::collections::BTreeMap;
use std::process::{Child, Command, Stdio};

use tempfile::TempDir;

use super::*;

const SECRET: &str = "secret";

/// Somewhere to keep a store.
struct Site {
    config: Config,
    folder: TempDir,
    etcd: Option<Child>,
}

impl Site {
    fn file() -> Self {
        let folder = TempDir::new().unwrap();
        let (place, keys) = (Place::File(folder.path().join("store.db")), Keys::generate().unwrap());
        Self {
            config: Config {
                place,
                identity: "one".into(),
                keys,
                secret: &[SECRET],
                may_create: true,
                set_aside: None,
            },
            folder,
            etcd: None,
        }
    }

    /// A real member, on an address of loopback that nothing else uses.
    fn etcd() -> Self {
        let host = format!("127.{}.{}.{}", fastrand::u8(1..), fastrand::u8(..), fastrand::u8(1..255));
        let [client, peer] = [23790, 23800].map(|port| format!("http://{host}:{port}"));
        let mut site = Self::file();
        let mut etcd = Command::new("etcd");
        etcd.arg("--data-dir")
            .arg(site.folder.path().join("etcd"))
            .args(["--heartbeat-interval=10", "--election-timeout=100"]);
        etcd.args(["--listen-client-urls", &client, "--advertise-client-urls", &client, "--listen-peer-urls", &peer]);
        site.etcd = Some(etcd.stderr(Stdio::null()).spawn().expect("`cargo xtask test` installs etcd"));
        site.config.place = Place::Etcd(Etcd { urls: vec![client.parse().unwrap()], tls: None });
        site
    }

    async fn open(&self) -> Store<()> {
        Store::open(self.config.clone()).await.unwrap()
    }

    async fn refusal(&self, change: impl FnOnce(&mut Config)) -> String {
        let mut config = self.config.clone();
        change(&mut config);
        Store::<()>::open(config).await.err().expect("it opened").to_string()
    }

    /// Whether any of its files has these bytes.
    fn holds(&self, text: &str) -> bool {
        Command::new("grep").args(["-rqF", text]).arg(self.folder.path()).status().unwrap().success()
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        self.etcd.iter_mut().for_each(|etcd| drop(etcd.kill().and_then(|()| etcd.wait())));
    }
}

fn put(key: &str, expected: Option<Revision>, value: impl Into<Bytes>) -> Write {
    Write { collection: "c".into(), key: key.into(), expected, value: value.into(), delete: false }
}

fn delete(key: &str, expected: Revision) -> Write {
    Write { delete: true, ..put(key, Some(expected), "last") }
}

fn secret(key: &str, value: &'static str) -> Write {
    Write { collection: SECRET.into(), ..put(key, None, value) }
}

fn contents(snapshot: &Snapshot<()>) -> BTreeMap<Arc<str>, Revision> {
    assert!(snapshot.entries.is_sorted_by_key(|entry| &entry.key));
    snapshot.entries.iter().map(|entry| (entry.key.clone(), entry.revision)).collect()
}
