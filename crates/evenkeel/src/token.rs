//! `evenkeel token`.

use anyhow::{Context, Result, bail};
use evenkeel_apiserver::membership::{self, token};
use evenkeel_cluster::{Api, Cluster, Key, Metadata};
use evenkeel_pki::JoinToken;
use jiff::{SignedDuration, Span, SpanRelativeTo, Timestamp};
use k8s_openapi::api::core::v1::Secret;
use serde_json::json;

use crate::data_dir::DataDir;
use crate::join::server::Estate;
use crate::target::Target;
use crate::{block_on, say};

/// For this long after its end, a token is refused as expired rather than as unknown.
const REMEMBERED: SignedDuration = SignedDuration::from_hours(7 * 24);

#[derive(clap::Args)]
pub(crate) struct Flags {
    /// For how long it can be used, as in 90s, 30m, 12h or 7d
    #[arg(long, default_value = "24h", value_name = "DURATION", value_parser = lifetime)]
    ttl: SignedDuration,
    /// End a token instead. Its id is its second part
    #[arg(long, value_name = "TOKEN-OR-ID", conflicts_with = "ttl")]
    revoke: Option<String>,
    #[command(flatten)]
    target: Target,
    /// For a further server, which gets the cluster's keys. Run this on a server
    #[arg(long, conflicts_with = "revoke")]
    server: bool,
}

fn lifetime(text: &str) -> Result<SignedDuration, &'static str> {
    let parsed = text.parse::<Span>().and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()));
    parsed.ok().filter(|time| time.as_secs() > 0).ok_or("it must be at least a second, as in 90s, 30m, 12h or 7d")
}

/// `named` is whether the user chose the directory.
pub(crate) fn run(dir: &DataDir, named: bool, flags: &Flags) -> Result<()> {
    let estate = flags.server.then(|| Estate::of(dir)).transpose()?;
    let expires = Timestamp::now().checked_add(flags.ttl).context("--ttl is too long")?;
    block_on(async {
        let cluster = flags.target.connect(dir, named || flags.server).await?;
        match &flags.revoke {
            Some(token) => revoke(&cluster.api::<Secret>(), token).await,
            None => create(&cluster, expires, estate).await.map(say).context("cannot make a token"),
        }
    })
}

async fn create(cluster: &Cluster, expires: Timestamp, estate: Option<Estate>) -> Result<JoinToken> {
    let authority = cluster.send(http::Request::get(membership::AUTHORITY).body(Vec::new())?).await?;
    let (new, secrets) = (JoinToken::generate(&authority)?, cluster.api::<Secret>());
    let sealed = estate.map(|estate| estate.seal(&new, &authority)).transpose()?;
    secrets.create(token::NAMESPACE, &token::record(&new, expires, sealed.as_deref())).await?;
    if let Err(error) = forget_old(&secrets).await {
        tracing::info!("the records of old tokens stay: {error}");
    }
    Ok(new)
}

async fn forget_old(secrets: &Api) -> Result<()> {
    for record in secrets.list(token::NAMESPACE, &format!("type={}", token::TYPE), "").await?.items() {
        let ended = token::expiry(&serde_json::from_str(record)?);
        if ended.is_some_and(|ended| Timestamp::now().duration_since(ended) > REMEMBERED) {
            secrets.delete(&serde_json::from_str::<Metadata>(record)?.metadata, json!({})).await?;
        }
    }
    Ok(())
}

async fn revoke(secrets: &Api, token_or_id: &str) -> Result<()> {
    let id = token_or_id.split('.').nth(1).unwrap_or(token_or_id);
    let Some(record) = secrets.get(&Key::new(token::NAMESPACE, token::record_name(id))).await? else {
        bail!("the cluster has no token with the id {id}");
    };
    secrets.delete(&record.metadata()?, json!({})).await?;
    say(format_args!("The token {id} is revoked. Nodes that joined with it stay."));
    Ok(())
}

#[cfg(test)]
mod tests {
    #[test]
    fn lifetimes() {
        let seconds = |text| super::lifetime(text).ok().map(|time| time.as_secs());
        assert_eq!(["1s", "1h30m", "2d"].map(seconds), [1, 5400, 172_800].map(Some));
        assert_eq!(["0s", "0", "-1h", "500ms", "1y", "soon"].map(seconds), [None; 6]);
    }
}
