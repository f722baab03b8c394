//! Creates ConfigMaps from many clients, then lists them in pages as `kubectl` does.

use std::time::Instant;

use anyhow::{Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use http::Method;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use crate::client::Client;
use crate::{MAPS, config_map, figures, timed};

const CLIENTS: usize = 64;

#[derive(Deserialize)]
struct Page {
    metadata: Value,
    items: Vec<IgnoredAny>,
}

pub(crate) async fn run(admin: &Client, count: usize) -> Result<Value> {
    let began = Instant::now();
    // In no order, as generated names are.
    let name = |number: usize| format!("load-{:016x}", (number as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15));
    let create = async |number| timed(admin.post(MAPS, &config_map(&name(number), number))).await;
    let writes = stream::iter(0..count).map(create).buffer_unordered(CLIENTS).try_collect().await?;
    let (mut listed, mut next) = (0, Some(String::new()));
    while let Some(token) = next {
        let page = admin.call(Method::GET, &format!("{MAPS}?limit=500&continue={token}"), &Value::Null).await?;
        let page: Page = serde_json::from_slice(&page)?;
        listed += page.items.len();
        next = page.metadata["continue"].as_str().map(String::from);
    }
    ensure!(listed >= count, "only {listed} of {count} objects were listed");
    figures(began.elapsed(), writes)
}
