//! `evenkeel gather`: all that somebody else needs to look into a cluster, in one archive, with the caller's rights.

mod redact;

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::time::Duration;

use evenkeel_cluster::Cluster;
use evenkeel_evidence::health::PARTS;
use flate2::Compression;
use flate2::write::GzEncoder;
use futures::StreamExt;
use futures::future::join_all;
use serde_json::{Value, json};
use tokio::time::timeout;

use self::redact::Redactor;
use crate::facts::Fact;
use crate::kinds::{NODE, PROJECT, SECRET};
use crate::object::{Json, Object};
use crate::text::escaped;
use crate::{Question, Style, Subject, fetch};

const FOLDER: &str = "evenkeel-gather";
const JSON: &str = "application/json";
const LIST_PATIENCE: Duration = Duration::from_secs(60);
const NODE_PATIENCE: Duration = Duration::from_secs(8);
const AT_ONCE: usize = 8;
/// Credentials, and views of what other kinds hold.
const LEFT_OUT: [&str; 7] = [
    "oauthaccesstokens",
    "oauthauthorizetokens",
    "useroauthaccesstokens",
    "events.events.k8s.io",
    "imagestreamtags",
    "imagetags",
    "componentstatuses",
];

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the cluster can't be asked: {0}")]
    Unreachable(String),
    #[error("cannot write the archive")]
    Write(#[from] io::Error),
}

#[derive(Debug, Default)]
pub struct Summary {
    pub objects: usize,
    pub nodes: usize,
    /// What couldn't be had, each with the reason. The archive has the same list.
    pub missing: Vec<String>,
}

struct Resource {
    root: String,
    /// `core` for the one without a name.
    group: String,
    plural: String,
    is_namespaced: bool,
}

struct Gathering<'a, W: Write> {
    cluster: &'a Cluster,
    archive: tar::Builder<GzEncoder<W>>,
    redactor: Redactor,
    summary: Summary,
}

/// Writes a `.tar.gz`. `namespace` is read if the user may list neither all namespaces nor their projects.
pub async fn gather(cluster: &Cluster, namespace: &str, out: impl Write) -> Result<Summary, Error> {
    let mut summary = Summary::default();
    let resources =
        discover(cluster, &mut summary.missing).await.map_err(|refusal| Error::Unreachable(reason(&refusal)))?;
    let projects = list(cluster, &PROJECT.collection("")).await.unwrap_or_default();
    let scopes: Vec<_> =
        if projects.is_empty() { vec![namespace] } else { projects.iter().map(Object::name).collect() };
    let secrets = everywhere(cluster, &scopes, |scope| SECRET.collection(scope)).await.unwrap_or_default();
    let (archive, redactor) = (tar::Builder::new(GzEncoder::new(out, Compression::default())), Redactor::of(&secrets));
    let mut gathering = Gathering { cluster, archive, redactor, summary };
    gathering.diagnosis(namespace).await?;
    gathering.objects(&resources, &scopes).await?;
    gathering.nodes().await?;
    let missing: String = gathering.summary.missing.iter().map(|line| format!("{line}\n")).collect();
    gathering.text(&["missing.txt"], &missing)?;
    gathering.archive.into_inner()?.finish()?.flush()?;
    Ok(gathering.summary)
}

fn reason(refusal: &Fact) -> String {
    match refusal {
        Fact::Failed(why) => why.clone(),
        Fact::Forbidden => "you may not read it".into(),
        _ => "the cluster doesn't have it".into(),
    }
}

async fn within<T>(patience: Duration, work: impl Future<Output = Result<T, Fact>>) -> Result<T, Fact> {
    timeout(patience, work).await.unwrap_or_else(|_| Err(Fact::Failed("no answer came in time".into())))
}

async fn list(cluster: &Cluster, path: &str) -> Result<Vec<Value>, Fact> {
    within(LIST_PATIENCE, fetch::list(cluster, path, JSON)).await
}

/// In all namespaces or, if that is refused, in each of `scopes`.
async fn everywhere(cluster: &Cluster, scopes: &[&str], path: impl Fn(&str) -> String) -> Result<Vec<Value>, Fact> {
    let mut outcome = list(cluster, &path("")).await;
    let is_refused = matches!(outcome, Err(Fact::Forbidden));
    for scope in scopes.iter().filter(|_| is_refused) {
        if let Ok(more) = list(cluster, &path(scope)).await {
            outcome = Ok([outcome.unwrap_or_default(), more].concat());
        }
    }
    outcome
}

async fn discover(cluster: &Cluster, missing: &mut Vec<String>) -> Result<Vec<Resource>, Fact> {
    let read = async |path: &str| {
        within(NODE_PATIENCE, async { fetch::decoded::<Value>(fetch::get(cluster, path, JSON).await) }).await
    };
    let groups = read("/apis").await?;
    let named = groups["groups"]
        .items()
        .iter()
        .map(|it| (it["name"].text(), format!("/apis/{}", it["preferredVersion"]["groupVersion"].text())));
    let roots: Vec<_> = [("core", "/api/v1".into())].into_iter().chain(named).collect();
    let mut all = Vec::new();
    for ((group, root), served) in roots.iter().zip(join_all(roots.iter().map(|(_, root)| read(root))).await) {
        let served =
            served.inspect_err(|refusal| missing.push(format!("{root}: {}", reason(refusal)))).unwrap_or_default();
        for it in served["resources"].items().iter().filter(|it| it["verbs"].texts().any(|verb| verb == "list")) {
            let plural = it["name"].text().to_owned();
            if !plural.contains('/')
                && !LEFT_OUT.contains(&&*plural)
                && !LEFT_OUT.contains(&&*format!("{plural}.{group}"))
            {
                all.push(Resource {
                    root: root.clone(),
                    group: (*group).into(),
                    plural,
                    is_namespaced: it["namespaced"] == true,
                });
            }
        }
    }
    Ok(all)
}

impl<W: Write> Gathering<'_, W> {
    async fn diagnosis(&mut self, namespace: &str) -> io::Result<()> {
        let since = Some(Duration::from_secs(24 * 3600));
        match crate::diagnose(
            self.cluster,
            &Question { subject: Subject::Cluster, namespace: namespace.into(), from: None, since },
        )
        .await
        {
            Ok(report) => {
                self.json(&["why.json"], json!(report))?;
                self.text(&["why.txt"], &report.render(Style { has_colour: false, width: 200 }))
            }
            Err(error) => {
                self.summary.missing.push(format!("the diagnosis: {error}"));
                Ok(())
            }
        }
    }

    async fn objects(&mut self, resources: &[Resource], scopes: &[&str]) -> io::Result<()> {
        let cluster = self.cluster;
        let read = async |resource: &Resource| {
            let Resource { root, plural, .. } = resource;
            let path = |scope: &str| {
                if scope.is_empty() {
                    format!("{root}/{plural}")
                } else {
                    format!("{root}/namespaces/{}/{plural}", escaped(scope))
                }
            };
            everywhere(cluster, if resource.is_namespaced { scopes } else { &[] }, path).await
        };
        let mut lists =
            futures::stream::iter(resources).map(async |resource| (resource, read(resource).await)).buffered(AT_ONCE);
        while let Some((Resource { group, plural, .. }, found)) = lists.next().await {
            let found = found
                .inspect_err(|refusal| self.summary.missing.push(format!("{plural}.{group}: {}", reason(refusal))));
            let mut by_namespace = BTreeMap::<String, Vec<Value>>::new();
            for mut object in found.unwrap_or_default() {
                redact::strip(&mut object, group == "core" && plural == SECRET.plural);
                self.summary.objects += 1;
                by_namespace.entry(object.namespace().into()).or_default().push(object);
            }
            for (namespace, items) in by_namespace {
                let place: &[&str] =
                    if namespace.is_empty() { &["cluster-scoped-resources"] } else { &["namespaces", &namespace] };
                self.json(&[place, &[group, &format!("{plural}.json")]].concat(), json!({"items": items}))?;
            }
        }
        Ok(())
    }

    async fn nodes(&mut self) -> io::Result<()> {
        let (cluster, nodes) = (self.cluster, list(self.cluster, &NODE.collection("")).await.unwrap_or_default());
        let logs = PARTS.map(|part| (format!("{part}.log"), format!("logs/journal?unit={part}")));
        let files: Vec<_> = ["rules", "routes"]
            .map(|it| (format!("{it}.txt"), format!("network/{it}")))
            .into_iter()
            .chain(logs)
            .collect();
        let read = async |node: &Value, path: &str| {
            let path = format!("{}/proxy/{path}", NODE.path("", node.name()));
            within(NODE_PATIENCE, async { fetch::successful(fetch::get(cluster, &path, "*/*").await) }).await
        };
        let of_node = async |node| (node, join_all(files.iter().map(|(_, path)| read(node, path))).await);
        let mut answers = futures::stream::iter(&nodes).map(of_node).buffered(AT_ONCE);
        while let Some((node, all)) = answers.next().await {
            self.summary.nodes += usize::from(all.iter().any(Result::is_ok));
            for ((file, _), answer) in files.iter().zip(all) {
                match answer {
                    Ok(bytes) if bytes.is_empty() => {}
                    Ok(bytes) => self.text(&["nodes", node.name(), file], &String::from_utf8_lossy(&bytes))?,
                    Err(refusal) => {
                        self.summary.missing.push(format!("{file} of {}: {}", node.name(), reason(&refusal)))
                    }
                }
            }
        }
        Ok(())
    }

    fn json(&mut self, path: &[&str], mut value: Value) -> io::Result<()> {
        self.redactor.scrub_all(&mut value);
        self.add(path, &serde_json::to_vec_pretty(&value)?)
    }

    fn text(&mut self, path: &[&str], text: &str) -> io::Result<()> {
        let text = self.redactor.scrub(text);
        self.add(path, text.as_bytes())
    }

    /// The names come from the cluster, and must not lead out of the folder.
    fn add(&mut self, path: &[&str], content: &[u8]) -> io::Result<()> {
        let path: Vec<_> = [FOLDER].iter().chain(path).map(|name| escaped(name).replace("..", "%2E%2E")).collect();
        let mut header = tar::Header::new_gnu();
        header.set_size(content.len() as u64);
        header.set_mode(0o600);
        header.set_mtime(jiff::Timestamp::now().as_second().unsigned_abs());
        self.archive.append_data(&mut header, path.join("/"), content)
    }
}
