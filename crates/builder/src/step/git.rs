//! Fetches one commit of a Git repository, and writes its files and those of its submodules as an archive.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::io::{self, Write};
use std::num::NonZero;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::{fs, slice};

use evenkeel_kinds::openshift::build::git_host;
use gix::ObjectId;
use gix::credentials::helper::Action;
use gix::objs::tree::EntryKind;
use gix::remote::Direction::Fetch;
use gix::remote::fetch::{Shallow, Tags};
use gix::url::Scheme;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tar::EntryType;

use super::{PATIENCE, causes};
use crate::pack::header;
use crate::source::without_login;

/// In memory, since it holds keys.
const HOME: &str = "/dev/shm";
const AUTHORITY: &str = "/dev/shm/ca.crt";
const EVERYTHING: [&str; 2] = ["+refs/heads/*:refs/remotes/origin/*", "+refs/tags/*:refs/tags/*"];
const MAX_SUBMODULES: usize = 200;
const MAX_PATH_BYTES: usize = 4096;

#[derive(Serialize, Deserialize)]
pub(crate) struct Repository {
    pub(crate) uri: String,
    /// A branch, a tag or a commit. Empty for the default branch.
    pub(crate) reference: String,
    /// If not empty, it decides.
    pub(crate) commit: String,
    /// For HTTP, for HTTPS, and the exceptions. Each replaces the node's own.
    pub(crate) proxies: [Option<String>; 3],
    pub(crate) secret: BTreeMap<String, String>,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum Error {
    #[error("cannot fetch {uri}: {}", causes(.cause))]
    Fetch { uri: String, cause: gix::Error },
    #[error("cannot fetch {0}: the server wants other credentials; check the URL and the BuildConfig's sourceSecret")]
    Refused(String),
    #[error("{0} is not an http, https, git or ssh URL")]
    Scheme(String),
    #[error("{0} has no branch, tag or commit {1:?}")]
    NoSuchCommit(String, String),
    #[error("the repository is damaged: {}", causes(.0))]
    Damaged(#[from] gix::Error),
    #[error("the submodule {0:?} must be on the same server as a repository on loopback")]
    Astray(PathBuf),
    #[error("it has more than {MAX_SUBMODULES} submodules, or a path of more than {MAX_PATH_BYTES} bytes")]
    TooLarge,
    #[error("the Git server has been silent for {PATIENCE:?}")]
    Silent,
    #[error("cannot write the commit's files: {0}")]
    Archive(#[from] io::Error),
}

/// A repository, and the place of its files.
struct Part {
    uri: String,
    commit: String,
    folder: PathBuf,
}

impl Repository {
    pub(crate) fn is_on_loopback(&self) -> bool {
        evenkeel_images::is_loopback(git_host(&self.uri))
    }

    pub(super) fn environment(&self) -> Vec<(&'static str, &str)> {
        let names = ["HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY"].into_iter().zip(&self.proxies);
        let mut all = Vec::from_iter(names.filter_map(|(name, value)| Some((name, value.as_deref()?))));
        all.extend([("PATH", "/usr/local/bin:/usr/bin:/bin"), ("HOME", HOME)]);
        all.extend(self.is_on_loopback().then_some(("NO_PROXY", "*")));
        if self.secret.contains_key("ca.crt") {
            all.extend([("SSL_CERT_FILE", AUTHORITY), ("SSL_CERT_DIR", "/etc/ssl/certs")]);
        }
        all
    }

    /// Returns the commit, as a Build's `spec.revision.git` has it.
    pub(super) fn export(&self, mut tar: tar::Builder<impl Write>) -> Result<Value, Error> {
        self.write_credentials()?;
        std::thread::Builder::new().spawn(end_if_stalled)?;
        let mut waiting = vec![Part { uri: self.uri.clone(), commit: self.commit.clone(), folder: PathBuf::new() }];
        let (mut described, mut count) = (None, 0);
        while let Some(part) = waiting.pop() {
            if count > MAX_SUBMODULES {
                return Err(Error::TooLarge);
            } else if self.is_on_loopback() && !self.is_its_server(&part.uri) {
                return Err(Error::Astray(part.folder));
            }
            let (repository, id) = self.find(&part, if count == 0 { &self.reference } else { "" }, count)?;
            let commit = repository.find_object(id)?.peel_to_commit()?;
            waiting.extend(write_tree(&commit, &part, &mut tar)?);
            (described, count) = (Some(described.map_or_else(|| describe(&commit), Ok)?), count + 1);
        }
        tar.into_inner()?.flush()?;
        Ok(described.unwrap_or_default())
    }

    fn write_credentials(&self) -> io::Result<()> {
        let checks_host = if self.secret.contains_key("known_hosts") { "yes" } else { "no" };
        let settings = format!(
            "BatchMode yes\nConnectTimeout 30\nServerAliveInterval 20\nLogLevel ERROR\nStrictHostKeyChecking {checks_host}\n\
             IdentityFile {HOME}/ssh-privatekey\nUserKnownHostsFile {HOME}/known_hosts\n"
        );
        fs::write("/etc/passwd", format!("root:x:0:0::{HOME}:/bin/sh\n"))?;
        fs::create_dir(Path::new(HOME).join(".ssh"))?;
        for (name, text) in
            self.secret.iter().map(|(name, text)| (name.as_str(), text)).chain([(".ssh/config", &settings)])
        {
            if name == ".gitconfig" {
                eprintln!("warning: the source secret's .gitconfig has no effect");
                continue;
            }
            // ssh refuses a key that doesn't end its last line.
            writeln!(
                fs::File::options().write(true).create_new(true).mode(0o600).open(Path::new(HOME).join(name))?,
                "{text}"
            )?;
        }
        Ok(())
    }

    /// Fetches as little as it can: one commit, and all of history only if that isn't the one.
    fn find(&self, part: &Part, reference: &str, number: usize) -> Result<(gix::Repository, ObjectId), Error> {
        let is_hash = |text: &str| (7..=40).contains(&text.len()) && text.bytes().all(|it| it.is_ascii_hexdigit());
        let (shown, commit) = (without_login(&part.uri), part.commit.as_str());
        let absent = |name: &str| Error::NoSuchCommit(shown.clone(), name.into());
        let url = gix::url::parse(part.uri.as_str()).ok();
        let url = url.filter(|it| matches!(it.scheme, Scheme::Http | Scheme::Https | Scheme::Git | Scheme::Ssh));
        let url = url.ok_or_else(|| Error::Scheme(shown.clone()))?;
        // `oc start-build --commit` takes a name as well, and a name may look like the start of a hash.
        let wanted = [commit, reference, "HEAD"].into_iter().find(|it| !it.is_empty()).unwrap_or_default();
        let is_name = |text: &&str| !(text.is_empty() || (is_hash(text) && text.len() == 40));
        let name = [wanted, reference, "HEAD"].into_iter().find(is_name).unwrap_or_default();
        let newest = gix::init_bare(format!("/git/{number}-newest"))?;
        let tip = self.fetch(&newest, &url, slice::from_ref(&name), true)?;
        match (tip, is_hash(wanted).then_some(wanted)) {
            (Some(tip), _) if name == wanted || wanted.parse().ok() == Some(tip) => Ok((newest, tip)),
            (_, None) => Err(absent(name)),
            (_, Some(hash)) => {
                let whole = gix::init_bare(format!("/git/{number}-whole"))?;
                let names = Vec::from_iter(EVERYTHING.into_iter().chain(Some(reference).filter(is_name)));
                self.fetch(&whole, &url, &names, false)?;
                let prefix = gix::hash::Prefix::from_hex(hash).map_err(|_| absent(hash))?;
                let id = whole.objects.lookup_prefix(prefix, None).ok().flatten().and_then(Result::ok);
                Ok((whole, id.ok_or_else(|| absent(hash))?))
            }
        }
    }

    /// What the first name leads to. `None` if the server has none of them.
    fn fetch(
        &self,
        into: &gix::Repository,
        url: &gix::Url,
        names: &[&str],
        is_shallow: bool,
    ) -> Result<Option<ObjectId>, Error> {
        let is_refused = Cell::new(false);
        let login = |action| {
            let is_accepted = matches!(action, Action::Store(_));
            let login = self.login(action);
            is_refused.set(login.is_none() && !is_accepted);
            Ok(login)
        };
        let fetch = || -> gix::Result<_> {
            let mut into = into.clone();
            into.committer_or_set_generic_fallback()?;
            let remote =
                into.remote_at(url.clone())?.with_fetch_tags(Tags::None).with_refspecs(names.iter().copied(), Fetch)?;
            let connection = remote.connect(Fetch)?.with_credentials(login);
            let prepared = connection.prepare_fetch(gix::progress::Discard, Default::default())?;
            let tip = prepared.ref_map().mappings.first().and_then(|it| it.remote.as_id().map(ToOwned::to_owned));
            if tip.is_some() {
                let depth = if is_shallow { Shallow::DepthAtRemote(NonZero::<u32>::MIN) } else { Shallow::NoChange };
                prepared.with_shallow(depth).receive(gix::progress::Discard, &AtomicBool::new(false))?;
            }
            Ok(tip)
        };
        let uri = without_login(&url.to_bstring().to_string());
        fetch().map_err(|cause| if is_refused.get() { Error::Refused(uri) } else { Error::Fetch { uri, cause } })
    }

    /// The secret is for the repository's own server, wherever a submodule or a redirect leads.
    fn login(&self, action: Action) -> Option<gix::credentials::protocol::Outcome> {
        let Action::Get(context) = action else { return None };
        let text = |key: &str| self.secret.get(key).map(|it| it.trim_end_matches(['\r', '\n']).to_owned());
        let password = text("password").or_else(|| text("token"))?;
        let username = text("username").unwrap_or("builder".into());
        let credentials =
            gix::sec::identity::Credentials::UsernamePassword { username, password, oauth_refresh_token: None };
        self.is_its_server(&context.url.as_ref()?.to_string())
            .then(|| gix::credentials::protocol::Outcome { credentials, next: context.into() })
    }

    fn is_its_server(&self, uri: &str) -> bool {
        let server = |uri: &str| {
            gix::url::parse(uri).ok().map(|it| (it.scheme.clone(), it.host().map(String::from), it.port_or_default()))
        };
        server(uri) == server(&self.uri)
    }
}

/// The `git://` transport has no time limit. A thread that has been neither woken nor put aside has waited all along.
fn end_if_stalled() {
    let switches = || {
        let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
        String::from_iter(status.lines().filter(|line| line.contains("ctxt_switches")))
    };
    let mut last = String::new();
    while last != switches() {
        last = switches();
        std::thread::sleep(PATIENCE);
    }
    std::process::exit(super::report(Err(Error::Silent.into())));
}

/// Returns the submodules.
fn write_tree(commit: &gix::Commit<'_>, part: &Part, tar: &mut tar::Builder<impl Write>) -> Result<Vec<Part>, Error> {
    let (time, mut modules, mut links) = (commit.time()?.seconds.max(0).unsigned_abs(), String::new(), Vec::new());
    let mut waiting = vec![(PathBuf::new(), commit.tree()?)];
    while let Some((folder, tree)) = waiting.pop() {
        for entry in tree.iter() {
            let entry = entry.map_err(gix::Error::from_error)?;
            let (path, kind) = (folder.join(OsStr::from_bytes(entry.filename())), entry.mode().kind());
            let mut own = header(EntryType::Directory, if kind == EntryKind::Blob { 0o644 } else { 0o755 }, 0);
            let name = Some(part.folder.join(&path))
                .filter(|it| it.as_os_str().len() <= MAX_PATH_BYTES)
                .ok_or(Error::TooLarge)?;
            own.set_mtime(time);
            match kind {
                EntryKind::Tree => waiting.push((path, entry.object()?.peel_to_tree()?)),
                EntryKind::Commit => links.push((path, entry.object_id())),
                EntryKind::Link => {
                    own.set_entry_type(EntryType::Symlink);
                    tar.append_link(&mut own, name, OsStr::from_bytes(&entry.object()?.data))?;
                    continue;
                }
                EntryKind::Blob | EntryKind::BlobExecutable => {
                    let blob = entry.object()?;
                    if path.ends_with(".gitattributes") && String::from_utf8_lossy(&blob.data).contains("filter=lfs") {
                        eprintln!("warning: Git LFS is not supported: the build gets those files' pointers");
                    } else if path == Path::new(".gitmodules") {
                        modules = String::from_utf8_lossy(&blob.data).into();
                    }
                    own.set_entry_type(EntryType::Regular);
                    own.set_size(blob.data.len() as u64);
                    tar.append_data(&mut own, name, &blob.data[..])?;
                    continue;
                }
            }
            tar.append_data(&mut own, name, io::empty())?;
        }
    }
    let submodule = |(path, id): (PathBuf, ObjectId)| {
        Some(Part {
            uri: submodule_uri(&modules, &path, &part.uri)?,
            commit: id.to_string(),
            folder: part.folder.join(path),
        })
    };
    Ok(links.into_iter().filter_map(submodule).collect())
}

/// From the text of `.gitmodules`. A relative URL is taken from its parent's.
fn submodule_uri(modules: &str, path: &Path, parent: &str) -> Option<String> {
    let setting = |section: &str, key: &str| {
        let mut pairs = section.lines().filter_map(|line| line.split_once('='));
        pairs.find(|(name, _)| name.trim() == key).map(|(_, value)| value.trim().trim_matches('"').to_owned())
    };
    let mut sections = modules.split("[submodule");
    let url = setting(sections.find(|it| setting(it, "path").is_some_and(|it| Path::new(&it) == path))?, "url")?;
    let (mut base, mut rest) = (format!("{}/", parent.trim_end_matches('/')), url.strip_prefix("./").unwrap_or(&url));
    while let Some(after) = rest.strip_prefix("../") {
        base.truncate(base.trim_end_matches('/').rfind(['/', ':'])? + 1);
        rest = after;
    }
    Some(if url.starts_with('.') { base + rest } else { url.clone() })
}

/// Short, since it must fit a termination message.
fn describe(commit: &gix::Commit<'_>) -> Result<Value, Error> {
    let short = |bytes: &[u8], most: usize| {
        let mut line = String::from_utf8_lossy(bytes).lines().next().unwrap_or_default().replace(char::is_control, " ");
        line.truncate(line.floor_char_boundary(most));
        line
    };
    let person = |it: gix::actor::SignatureRef<'_>| json!({"name": short(it.name, 64), "email": short(it.email, 64)});
    Ok(json!({
        "commit": commit.id.to_string(), "message": short(commit.message_raw_sloppy(), 160),
        "author": commit.author().ok().map(person), "committer": commit.committer().ok().map(person),
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_submodules_url_may_be_relative() {
        let cases = [
            ("https://git.example/team/app.git", "../lib.git", "https://git.example/team/lib.git"),
            ("https://git.example/team/app/", "./lib", "https://git.example/team/app/lib"),
            ("git@git.example:team/app", "../../other/lib", "git@git.example:other/lib"),
            ("https://git.example/app", "git://other.example/lib", "git://other.example/lib"),
        ];
        for (parent, url, expected) in cases {
            let modules = format!(
                "[submodule \"a\"]\n\tpath = a\n\turl = a\n[submodule \"b\"]\r\n\turl = {url}\r\n\tpath = x/b\r\n"
            );
            assert_eq!(submodule_uri(&modules, Path::new("x/b"), parent).as_deref(), Some(expected));
        }
    }
}
