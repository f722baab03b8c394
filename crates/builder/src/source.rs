//! Gathers what a build is made from: a repository or an upload, and files from images, Secrets and ConfigMaps.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use evenkeel_kinds::json::Json;
use evenkeel_kinds::openshift::build::pod;
use serde_json::Value;
use tar::EntryType;

use crate::build::Build;
use crate::error::{Context, Result};
use crate::pack::header;
use crate::site::Stack;
use crate::step::{Gather, Job, Place, Repository};

/// The source, as a file system of its own, so that no link in it leads anywhere else.
pub(crate) struct Source {
    pub(crate) stack: Stack,
    /// The folder that the build sees.
    pub(crate) context: String,
}

/// Also gives the commit, as a Build's `spec.revision.git` has it, or null.
pub(crate) fn fetch(build: &Build<'_>) -> Result<(Source, Value)> {
    let (site, asked) = (&build.site, &build.spec()["source"]);
    let mut source = Source { stack: Stack::default(), context: format!("/{}", asked["contextDir"].text()) };
    let (archive, commit) = match (asked.get("git"), asked.get("binary")) {
        (Some(git), _) => clone(build, git)?,
        (_, Some(binary)) => (receive(build, binary["asFile"].text())?, Value::Null),
        _ => {
            source.context = "/".into();
            (site.archive(|_| Ok(()))?, Value::Null)
        }
    };
    let may_be_zip = asked.get("binary").is_some_and(|it| it["asFile"].is_blank());
    site.place(Place { owner: Some("0".into()), may_be_zip, ..Place::into("/") }, &archive, &mut source.stack)?;
    for image in asked["images"].items().iter().filter(|image| !image["paths"].is_blank()) {
        let stage = build.registries.pull(image["from"]["name"].text(), &image["pullSecret"])?;
        for path in image["paths"].items() {
            let wanted = path["sourcePath"].text();
            let gather = Gather { keeps_folders: !wanted.ends_with("/."), ..Gather::of("/", vec![wanted.into()]) };
            let place = Place::into(&format!("/{}/", path["destinationDir"].text()));
            site.place(place, &site.gather(gather, &stage.stack)?.0, &mut source.stack)?;
        }
    }
    Ok((source, commit))
}

fn clone(build: &Build<'_>, git: &Value) -> Result<(PathBuf, Value)> {
    let uri = git["uri"].text();
    build.log.say(format_args!("Cloning {:?}", without_login(uri)));
    let secret = mounted_files(Path::new(pod::SOURCE_SECRET)).to("read the source secret")?;
    let repository = Repository {
        uri: uri.into(),
        reference: git["ref"].text().into(),
        commit: build.spec()["revision"]["git"]["commit"].text().into(),
        proxies: ["httpProxy", "httpsProxy", "noProxy"].map(|it| git[it].as_str().map(String::from)),
        secret: secret.into_iter().map(|(key, bytes)| (key, String::from_utf8_lossy(&bytes).into())).collect(),
    };
    let (archive, commit): (_, Value) = build.site.produce(Job::Clone(repository), &Stack::default())?;
    build.log.say(format_args!("\tCommit:\t{} ({})", commit["commit"].text(), commit["message"].text()));
    build.log.say(format_args!(
        "\tAuthor:\t{} <{}>",
        commit["author"]["name"].text(),
        commit["author"]["email"].text()
    ));
    Ok((archive, commit))
}

/// The upload as an archive.
fn receive(build: &Build<'_>, as_file: &str) -> Result<PathBuf> {
    build.log.say(format_args!(
        "Receiving source from STDIN as {}",
        if as_file.is_empty() { "an archive" } else { as_file }
    ));
    let path = build.site.path();
    let size =
        File::create(&path).and_then(|mut file| io::copy(&mut io::stdin(), &mut file)).to("receive the upload")?;
    if as_file.is_empty() {
        return Ok(path);
    }
    build.site.archive(|tar| tar.append_data(&mut header(EntryType::Regular, 0o644, size), as_file, File::open(&path)?))
}

/// An archive for each of `source.secrets`, or of `source.configMaps`, with the folder that it is to go in.
pub(crate) fn inputs<'b>(build: &'b Build<'_>, list: &str) -> Result<Vec<(PathBuf, &'b str)>> {
    let (field, folder) = if list == "secrets" { ("secret", pod::SECRETS) } else { ("configMap", pod::CONFIG_MAPS) };
    let archive = |input: &'b Value| {
        let fill = |tar: &mut tar::Builder<File>| {
            mounted_files(&Path::new(folder).join(input[field]["name"].text()))?.iter().try_for_each(|(key, bytes)| {
                tar.append_data(&mut header(EntryType::Regular, 0o644, bytes.len() as u64), key, &bytes[..])
            })
        };
        Ok((build.site.archive(fill)?, input["destinationDir"].text()))
    };
    build.spec()["source"][list].items().iter().map(archive).collect()
}

/// The keys of a volume, if it is there.
fn mounted_files(folder: &Path) -> io::Result<BTreeMap<String, Vec<u8>>> {
    let names = fs::read_dir(folder).into_iter().flatten().flatten().filter_map(|it| it.file_name().into_string().ok());
    names.filter(|name| !name.starts_with("..")).map(|name| fs::read(folder.join(&name)).map(|it| (name, it))).collect()
}

/// A URL as it may be shown.
pub(crate) fn without_login(uri: &str) -> String {
    let Some((scheme, rest)) = uri.split_once("://").filter(|(scheme, _)| scheme.starts_with("http")) else {
        return uri.into();
    };
    let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
    format!("{scheme}://{}{path}", authority.rsplit('@').next().unwrap_or_default())
}
