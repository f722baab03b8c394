//! The streams of builder images that every cluster begins with.

use evenkeel_kinds::json::Json;
use evenkeel_kinds::openshift::image::{ON_USE, STREAMS, stream};
use evenkeel_kinds::openshift::project::DISPLAY_NAME;
use serde_json::{Value, json};

use crate::failure::Failure;
use crate::server::Server;

pub(super) const NAMESPACE: &str = "openshift";
/// Red Hat's Universal Base Images, which need no account.
const REGISTRY: &str = "registry.access.redhat.com";

/// A stream's name, its title, the languages that `oc new-app` may detect, and its tags with their repositories. The
/// first tag is also `latest`.
type Builder = (&'static str, &'static str, &'static str, &'static [(&'static str, &'static str)]);

const BUILDERS: [Builder; 10] = [
    ("dotnet", ".NET", "dotnet", &[("8.0-ubi8", "ubi8/dotnet-80")]),
    ("golang", "Go", "golang", &[("ubi9", "ubi9/go-toolset")]),
    ("httpd", "Apache HTTP Server", "httpd", &[("2.4-ubi9", "ubi9/httpd-24")]),
    ("java", "Java", "java,jee", &[("openjdk-21-ubi9", "ubi9/openjdk-21"), ("openjdk-17-ubi9", "ubi9/openjdk-17")]),
    ("nginx", "Nginx", "nginx", &[("1.24-ubi9", "ubi9/nginx-124")]),
    ("nodejs", "Node.js", "nodejs", &[("22-ubi9", "ubi9/nodejs-22"), ("20-ubi9", "ubi9/nodejs-20")]),
    ("perl", "Perl", "perl", &[("5.32-ubi9", "ubi9/perl-532")]),
    ("php", "PHP", "php", &[("8.3-ubi9", "ubi9/php-83")]),
    ("python", "Python", "python", &[("3.12-ubi9", "ubi9/python-312"), ("3.11-ubi9", "ubi9/python-311")]),
    ("ruby", "Ruby", "ruby", &[("3.3-ubi9", "ubi9/ruby-33")]),
];

/// Those that aren't stored. One that is stays as its owner left it.
pub(super) fn absent(server: &Server) -> Result<Vec<Value>, Failure> {
    let resource = server.catalog.collection(STREAMS).ok_or(Failure::NoSuchPath)?;
    let is_open = server.summary("namespaces", "", NAMESPACE).is_some_and(|it| it.deleted.is_none());
    let absent = BUILDERS.iter().filter(|it| is_open && server.summary(STREAMS, NAMESPACE, it.0).is_none());
    let normal = |mut stream: Value| resource.normalize(&mut stream).map(|_| stream).map_err(Failure::internal);
    absent.map(stream_of).map(normal).collect()
}

fn stream_of((name, title, languages, tags): &Builder) -> Value {
    let mut stream = stream::empty(NAMESPACE, name);
    stream["metadata"].set("labels", json!({ON_USE: "true"}));
    stream["metadata"].set("annotations", json!({DISPLAY_NAME: title}));
    stream["metadata"].set("generation", 1);
    let tag = |name: &str, supports: &str, from: Value| json!({"name": name, "generation": 1, "from": from, "annotations": {"tags": "builder", "supports": supports}});
    for (version, repository) in *tags {
        let from = json!({"kind": "DockerImage", "name": format!("{REGISTRY}/{repository}:latest")});
        stream::ask(&mut stream, tag(version, &format!("{name}:{version}"), from));
    }
    let newest = json!({"kind": "ImageStreamTag", "name": tags.first().map(|it| it.0)});
    stream::ask(&mut stream, tag("latest", languages, newest));
    stream
}
