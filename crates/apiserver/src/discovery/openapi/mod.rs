//! OpenAPI v2 and v3. A document is made when it is first asked for, and then kept compressed.

mod document;
mod operation;

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{Read, Write};
use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use evenkeel_schema::Object;
use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use http::header::{ACCEPT, CACHE_CONTROL, ETAG, IF_NONE_MATCH, LOCATION, VARY};
use http::request::Parts;
use http::{HeaderName, HeaderValue, StatusCode};
use serde_json::{Value, json};

use crate::catalog::Resource;
use crate::failure::Failure;
use crate::http::{Query, Response, accepted, gzip, respond};
use crate::server::Server;

const PROTOBUF: &str = "application/com.github.proto-openapi.spec.v2.v1.0+protobuf";

type Resources = Vec<Arc<Resource>>;

#[derive(Clone, Eq, Hash, PartialEq)]
enum Name {
    V2Json,
    V2Protobuf,
    /// With a group version's path, such as `/apis/apps/v1`.
    V3(String),
}

/// Each with its hash. One is made at a time, so that a crowd of clients costs no more than one.
#[derive(Default)]
pub(crate) struct Documents(Arc<tokio::sync::Mutex<HashMap<Name, (String, Bytes)>>>);

pub(super) fn index(server: &Server) -> Value {
    let mut by_root = HashMap::<String, Resources>::new();
    server.catalog.all().iter().for_each(|it| by_root.entry(it.root()).or_default().push(it.clone()));
    let entry = |(root, members): (&String, &Resources)| {
        (
            root[1..].to_owned(),
            json!({"serverRelativeURL": format!("/openapi/v3{root}?hash={}", hash(server, members))}),
        )
    };
    let remote = server.remotes.all().into_iter().filter_map(|remote| remote.openapi_entry());
    json!({"paths": by_root.iter().map(entry).chain(remote).collect::<Object>()})
}

pub(super) async fn v2(server: &Server, request: &Parts) -> Result<Response, Failure> {
    let name = accepted(header(request, ACCEPT)).into_iter().find_map(|media| match media.is_json() {
        true => Some(Name::V2Json),
        // Clients ask for it with an `@`, which isn't allowed in a media type.
        false => (media.essence().replace('@', ".") == PROTOBUF).then_some(Name::V2Protobuf),
    });
    send(server, request, name.ok_or(Failure::NotAcceptable)?, server.catalog.all().to_vec()).await
}

/// `root` is a group version's path.
pub(super) async fn v3(server: &Server, request: &Parts, root: String) -> Result<Response, Failure> {
    let members: Resources = server.catalog.all().iter().filter(|it| it.root() == root).cloned().collect();
    if members.is_empty() {
        return Err(Failure::NoSuchPath);
    } else if !accepted(header(request, ACCEPT)).iter().any(|media| media.is_json()) {
        return Err(Failure::NotAcceptable);
    }
    let (query, current) = (Query::parse(request.uri.query().unwrap_or_default()), hash(server, &members));
    match query.text("hash") {
        "" => send(server, request, Name::V3(root), members).await,
        asked if asked == current => {
            let response = send(server, request, Name::V3(root), members).await?;
            with_header(response, CACHE_CONTROL, "public, immutable, max-age=31536000".into())
        }
        _ => {
            let moved = respond::bytes(StatusCode::MOVED_PERMANENTLY, respond::TEXT, "");
            with_header(moved, LOCATION, format!("/openapi/v3{root}?hash={current}"))
        }
    }
}

/// It is of all that a document follows from, so that the index needs no document made.
fn hash(server: &Server, resources: &Resources) -> String {
    static PROGRAM: LazyLock<Result<(u64, Option<std::time::SystemTime>), u64>> = LazyLock::new(|| {
        std::fs::metadata("/proc/self/exe").map(|it| (it.len(), it.modified().ok())).map_err(|_| fastrand::u64(..))
    });
    let mut hasher = DefaultHasher::new();
    // The key tells this cluster's revisions from those of an earlier one at the same address.
    (server.config.version, *PROGRAM, server.config.signing_key.id()).hash(&mut hasher);
    for resource in resources {
        let defined = resource.custom.as_ref().map(|custom| custom.since);
        (&resource.api_version, &resource.plural, &resource.kind, defined).hash(&mut hasher);
    }
    format!("{:016X}", hasher.finish())
}

async fn send(server: &Server, request: &Parts, name: Name, resources: Resources) -> Result<Response, Failure> {
    let (hash, media) = (hash(server, &resources), if name == Name::V2Protobuf { PROTOBUF } else { respond::JSON });
    let tag = format!("\"{hash}{}\"", if name == Name::V2Protobuf { "-pb" } else { "" });
    let mut response = if header(request, IF_NONE_MATCH).split(',').any(|known| known.trim() == tag) {
        respond::bytes(StatusCode::NOT_MODIFIED, media, "")
    } else if gzip::is_accepted(&request.headers) {
        let mut response = respond::bytes(StatusCode::OK, media, compressed(server, name, hash, resources).await?);
        gzip::mark(&mut response);
        response
    } else {
        let (bytes, mut plain) = (compressed(server, name, hash, resources).await?, Vec::new());
        GzDecoder::new(&bytes[..]).read_to_end(&mut plain).map_err(Failure::internal)?;
        respond::bytes(StatusCode::OK, media, plain)
    };
    response.headers_mut().append(VARY, HeaderValue::from_static("Accept"));
    with_header(response, ETAG, tag)
}

async fn compressed(server: &Server, name: Name, hash: String, resources: Resources) -> Result<Bytes, Failure> {
    let mut kept = server.openapi.0.clone().lock_owned().await;
    if let Some((_, bytes)) = kept.get(&name).filter(|(known, _)| *known == hash) {
        return Ok(bytes.clone());
    }
    let roots: Vec<String> = server.catalog.all().iter().map(|it| it.root()).collect();
    kept.retain(|name, _| !matches!(name, Name::V3(root) if !roots.contains(root)));
    let making = tokio::task::spawn_blocking(move || {
        let mut out = std::io::BufWriter::new(GzEncoder::new(Vec::new(), Compression::new(2)));
        match name {
            Name::V2Json => document::write_v2_json(&mut out, &resources)?,
            Name::V2Protobuf => document::write_v2_protobuf(&mut out, &resources)?,
            Name::V3(_) => document::write_v3(&mut out, &resources)?,
        }
        out.flush()?;
        let bytes = Bytes::from(out.into_parts().0.finish()?.into_boxed_slice());
        kept.insert(name, (hash, bytes.clone()));
        Ok::<_, std::io::Error>(bytes)
    });
    making.await.map_err(Failure::internal)?.map_err(Failure::internal)
}

fn header(request: &Parts, name: HeaderName) -> &str {
    request.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
}

fn with_header(mut response: Response, name: HeaderName, value: String) -> Result<Response, Failure> {
    response.headers_mut().insert(name, value.try_into().map_err(Failure::internal)?);
    Ok(response)
}
