//! `evenkeel console`, and what `up` says of the console.

use std::time::Duration;

use anyhow::{Context, Result};
use evenkeel_cluster::{Cluster, Kind};
use evenkeel_console::{LinkError, address, administrator_link};
use evenkeel_kinds::openshift::user;
use tokio::time::{Instant, sleep};

use crate::access::Access;
use crate::data_dir::DataDir;
use crate::target::Target;
use crate::{block_on, one_line, say, up};

/// For the Route to be admitted.
const PATIENCE: Duration = Duration::from_secs(10);
const PAUSE: Duration = Duration::from_millis(100);

/// `named` is whether the user chose the directory.
pub(crate) fn run(dir: &DataDir, named: bool, target: &Target) -> Result<()> {
    block_on(async {
        say(administrator_link(&target.connect(dir, named).await?).await.context("cannot make a link")?);
        Ok(())
    })
}

/// In the background, so that the supervisor needn't wait for it.
pub(crate) fn announce(dir: &DataDir, admin: Access) -> Result<()> {
    let again = up::command("console", dir);
    let tell = move || match block_on(async { greeting(&admin.connect()?, &again).await }) {
        Ok(text) => say(text),
        Err(error) => tracing::warn!("{}", one_line(&error)),
    };
    std::thread::Builder::new().name("console".into()).spawn(tell).map(drop).context("cannot start a thread")
}

/// What `up` prints may be kept in a log, so it has a link only while there is no other way in.
async fn greeting(cluster: &Cluster, again: &str) -> Result<String> {
    let deadline = Instant::now() + PATIENCE;
    let address = loop {
        match address(cluster).await {
            Err(LinkError::NoAddress) if Instant::now() < deadline => sleep(PAUSE).await,
            outcome => break outcome?,
        }
    };
    let (api_version, kind) = (format!("{}/v1", user::GROUP), "User".into());
    let users = cluster.api_for(Kind { api_version, kind, plural: "users".into(), namespaced: false }).metadata_only();
    if users.list("", "", "").await?.items().next().is_some() {
        return Ok(format!("\nThe web console is at {address}"));
    }
    let link = administrator_link(cluster).await?;
    Ok(format!(
        "\nThe web console is at {address}\nThis link logs you in once, within an hour. `{again}` prints another.\n\n    {link}"
    ))
}
