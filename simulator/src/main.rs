//! `simulator KUBECONFIG LOAD SIZE [JOIN-TOKEN]`: puts one load on the cluster on this machine, and prints a line of
//! figures as JSON. It then keeps its watches and heartbeats up until its input ends, so that the cluster's memory can be read.

mod client;
mod nodes;
mod objects;
mod watchers;

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};

use self::client::Client;

const MAPS: &str = "/api/v1/namespaces/default/configmaps";
const PATIENCE: Duration = Duration::from_secs(600);

fn main() -> Result<()> {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let [kubeconfig, load, size, rest @ ..] = &arguments[..] else { bail!("usage: simulator KUBECONFIG LOAD SIZE") };
    let (admin, size) = (Client::of_kubeconfig(&std::fs::read_to_string(kubeconfig)?)?, size.parse()?);
    let runtime = tokio::runtime::Runtime::new()?;
    let work = async {
        match (load.as_str(), rest) {
            ("objects", []) => objects::run(&admin, size).await,
            ("watchers", []) => watchers::run(&admin, size).await,
            ("nodes", [token]) => nodes::run(&admin, size, token).await,
            _ => bail!("the loads are objects, watchers, and nodes with a token"),
        }
    };
    let figures = runtime.block_on(async { tokio::time::timeout(PATIENCE, work).await });
    println!("{}", figures.context("the load took too long")??);
    std::io::copy(&mut std::io::stdin(), &mut std::io::sink())?;
    runtime.shutdown_background();
    Ok(())
}

/// `writes` is how long each of the load's writes took.
fn figures(took: Duration, mut writes: Vec<Duration>) -> Result<Value> {
    writes.sort();
    let p99 = writes.get(writes.len() * 99 / 100).context("no write was timed")?;
    Ok(json!({"seconds": took.as_secs_f64(), "p99": p99.as_secs_f64() * 1000.0}))
}

async fn timed<T>(work: impl Future<Output = Result<T>>) -> Result<Duration> {
    let began = Instant::now();
    work.await.map(|_| began.elapsed())
}

fn config_map(name: &str, text: impl std::fmt::Display) -> Value {
    json!({"metadata": {"name": name}, "data": {"text": format!("{text:x<1024}")}})
}
