//! What a request's path names.

use evenkeel_cluster::Key;
use evenkeel_images::Digest;
use evenkeel_kinds::check::names;
use evenkeel_kinds::openshift::image::{stream_name, tag_name};
use uuid::Uuid;

use crate::fault::Fault;

pub(crate) const TOKEN_PATH: &str = "/openshift/token";

#[derive(Debug, PartialEq)]
pub(crate) enum Target {
    Token,
    Ping,
    Catalog,
    /// With the key of the repository's stream.
    Within(Key, Part),
}

#[derive(Debug, PartialEq)]
pub(crate) enum Part {
    Tags,
    Manifest(Version),
    Blob(Digest),
    Uploads,
    Upload(Uuid),
}

#[derive(Debug, PartialEq)]
pub(crate) enum Version {
    Tag(String),
    Digest(Digest),
}

impl Target {
    pub(crate) fn parse(path: &str) -> Result<Self, Fault> {
        let rest = match path {
            TOKEN_PATH => return Ok(Self::Token),
            "/v2" | "/v2/" => return Ok(Self::Ping),
            "/v2/_catalog" => return Ok(Self::Catalog),
            _ => path.strip_prefix("/v2/").ok_or(Fault::NoSuchPath)?.replace("%3A", ":"),
        };
        let segments = Vec::from_iter(rest.trim_end_matches('/').split('/'));
        let (name, part) = match &segments[..] {
            [name @ .., "tags", "list"] => (name, Part::Tags),
            [name @ .., "manifests", digest] if digest.contains(':') => {
                (name, Part::Manifest(Version::Digest(parse_digest(digest)?)))
            }
            [name @ .., "manifests", tag] => {
                tag_name(tag).map_err(|why| Fault::Manifest(why.into()))?;
                (name, Part::Manifest(Version::Tag((*tag).into())))
            }
            [name @ .., "blobs", "uploads"] => (name, Part::Uploads),
            [name @ .., "blobs", "uploads", id] => (name, Part::Upload(id.parse().map_err(|_| Fault::UnknownUpload)?)),
            [name @ .., "blobs", digest] => (name, Part::Blob(parse_digest(digest)?)),
            _ => return Err(Fault::NoSuchPath),
        };
        Ok(Self::Within(repository(&name.join("/"))?, part))
    }
}

pub(crate) fn repository(name: &str) -> Result<Key, Fault> {
    let (project, stream) = name.split_once('/').ok_or(Fault::Name("this has only one part"))?;
    names::label(project).and(stream_name(stream)).map_err(Fault::Name)?;
    Ok(Key::new(project, stream))
}

pub(crate) fn parse_digest(text: &str) -> Result<Digest, Fault> {
    text.parse().map_err(|_| Fault::DigestForm)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths() {
        let digest = Digest::of(b"");
        let within = |part| Ok(Target::Within(Key::new("shop", "blobs"), part));
        let cases = [
            ("/v2/shop/blobs/tags/list".into(), within(Part::Tags)),
            ("/v2/shop/blobs/manifests/V1".into(), within(Part::Manifest(Version::Tag("V1".into())))),
            (format!("/v2/shop/blobs/manifests/{digest}"), within(Part::Manifest(Version::Digest(digest.clone())))),
            (format!("/v2/shop/blobs/blobs/{digest}"), within(Part::Blob(digest.clone()))),
            ("/v2/shop/blobs/blobs/uploads/".into(), within(Part::Uploads)),
            ("/v2/shop/web/blobs/uploads/..".into(), Err("BLOB_UPLOAD_UNKNOWN")),
            ("/v2/shop/web/blobs/sha256:..".into(), Err("DIGEST_INVALID")),
            ("/v2/shop/../tags/list".into(), Err("NAME_INVALID")),
            ("/v2/shop/a/b/tags/list".into(), Err("NAME_INVALID")),
            ("/v2/web/tags/list".into(), Err("NAME_INVALID")),
            (format!("/v2/shop/web/referrers/{digest}"), Err("UNSUPPORTED")),
        ];
        for (path, expected) in cases {
            assert_eq!(Target::parse(&path).map_err(|fault| fault.classify().1), expected, "{path}");
        }
    }
}
