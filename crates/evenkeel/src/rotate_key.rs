//! `evenkeel rotate-key`.

use std::time::Duration;

use anyhow::{Result, bail};
use evenkeel_apiserver::keys::{PATH, Standing};
use http::{Method, Request};
use tokio::time::{Instant, sleep};

use crate::data_dir::DataDir;
use crate::target::Target;
use crate::{block_on, say};

const PATIENCE: Duration = Duration::from_secs(60);
/// A server that runs has the key within this.
const PROMPT: Duration = Duration::from_secs(10);

pub(crate) fn run(dir: &DataDir, named: bool, target: &Target) -> Result<()> {
    block_on(async {
        let (cluster, deadline) = (target.connect(dir, named).await?, Instant::now() + PATIENCE);
        let ask = async |method| -> Result<Standing> {
            Ok(serde_json::from_str(
                &cluster.send(Request::builder().method(method).uri(PATH).body(Vec::new())?).await?,
            )?)
        };
        let new = ask(Method::POST).await?.newest;
        loop {
            match ask(Method::GET).await? {
                Standing { oldest, .. } if oldest >= new => break,
                Standing { awaited, .. } if Instant::now() + PATIENCE > deadline + PROMPT && !awaited.is_empty() => {
                    bail!(
                        "the key number {new} is in use, but the old one stays until these servers have it too, or their Nodes are deleted: {}",
                        awaited.join(", ")
                    )
                }
                _ if Instant::now() > deadline => bail!(
                    "the key number {new} is in use, and the servers are still encrypting with it what was stored before"
                ),
                _ => sleep(Duration::from_millis(200)).await,
            }
        }
        say(format_args!(
            "Every secret in the store is now under the key number {new}, and the earlier keys are forgotten."
        ));
        Ok(())
    })
}
