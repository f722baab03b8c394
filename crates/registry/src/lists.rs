//! The lists of tags and of repositories, and their pages.

use std::collections::BTreeSet;

use evenkeel_cluster::Key;
use evenkeel_kinds::json::Json;
use http::header::LINK;
use http::request::Parts;
use serde_json::{Value, json};

use crate::access::{Caller, Right};
use crate::call::{Call, as_json, parameter};
use crate::fault::Fault;
use crate::{Response, Shared, image_kind};

pub(crate) async fn tags(call: &Call<'_>) -> Result<Response, Fault> {
    let stream = call.stream().await?.ok_or(Fault::UnknownName)?;
    let filled = stream["status"]["tags"].items().iter().filter(|tag| !tag["items"][0]["image"].is_blank());
    let names = filled.map(|tag| tag["tag"].text().to_owned()).collect();
    page(call.parts, json!({"name": call.repository.key.to_string()}), "tags", names)
}

pub(crate) async fn catalog(shared: &Shared, caller: &Caller, parts: &Parts) -> Result<Response, Fault> {
    caller.require(&shared.cluster, Right::ListAll, &Key::default()).await?;
    let streams = shared.cluster.metadata(image_kind("ImageStream")).await.list();
    page(parts, json!({}), "repositories", streams.iter().map(|it| Key::of(&it.metadata).to_string()).collect())
}

fn page(parts: &Parts, mut list: Value, field: &str, all: BTreeSet<String>) -> Result<Response, Fault> {
    let (last, most) = (parameter(parts, "last"), parameter(parts, "n").and_then(|it| it.parse().ok()));
    let mut rest = all.into_iter().filter(|name| Some(name) > last.as_ref());
    let names = Vec::from_iter(rest.by_ref().take(most.unwrap_or(usize::MAX)));
    list[field] = json!(names);
    let mut response = as_json(&list);
    if let (Some(last), Some(_)) = (names.last(), rest.next()) {
        let link = format!("<{}?n={}&last={last}>; rel=\"next\"", parts.uri.path(), names.len());
        response.headers_mut().insert(LINK, link.try_into().map_err(http::Error::from)?);
    }
    Ok(response)
}
