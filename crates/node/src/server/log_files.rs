//! `GET /logs/PATH`: the files below `/var/log`, and the API server's audit log as if it were among them.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::path::Path;

use http::{HeaderValue, Response, header};
use nix::errno::Errno;
use nix::fcntl::{OFlag, OpenHow, ResolveFlag, openat2};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use tokio::io::AsyncReadExt;
use tokio_util::io::ReaderStream;

use super::{Body, Refusal, streamed, text, whole};
use crate::context::Shared;

const ROOT: &str = "/var/log";
/// Where OpenShift has the audit log.
const AUDIT: &str = "kube-apiserver";
const MAX_LISTED: usize = 10_000;
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'/').remove(b'@');

enum Found {
    /// With its length, beyond which a growing one isn't read.
    File(File, u64),
    /// Folders' names end in a slash.
    Names(Vec<String>),
}

pub(super) async fn answer(context: &Shared, path: &str) -> Result<Response<Body>, Refusal> {
    let (path, audit) = (percent_decode_str(path).decode_utf8_lossy().into_owned(), context.config.audit_dir.clone());
    match tokio::task::spawn_blocking(move || find(Path::new(ROOT), audit.as_deref(), &path)).await?? {
        Found::File(file, length) => {
            let content = tokio::fs::File::from_std(file).take(length);
            Ok(text(streamed(ReaderStream::with_capacity(content, 64 << 10))))
        }
        Found::Names(names) => {
            // `oc` knows a listing by its first word.
            let link = |name: &String| format!("<a href=\"{0}\">{0}</a>\n", utf8_percent_encode(name, ESCAPED));
            let mut response = text(whole(format!("<pre>\n{}</pre>\n", names.iter().map(link).collect::<String>())));
            response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static("text/html"));
            Ok(response)
        }
    }
}

fn find(root: &Path, audit: Option<&Path>, path: &str) -> Result<Found, Refusal> {
    let path = path.trim_matches('/');
    let (first, rest) = path.split_once('/').unwrap_or((path, ""));
    // The audit log's folder holds the store too, and belongs to a user who isn't root.
    let is_audit = |name: &str| name.starts_with("audit.") && name.contains(".log") && !name.contains('/');
    let audit = audit.filter(|_| first == AUDIT || path.is_empty());
    let found = match audit.filter(|_| first == AUDIT) {
        Some(_) if !rest.is_empty() && !is_audit(rest) => Err(ErrorKind::NotFound.into()),
        Some(folder) => open(folder, rest, ResolveFlag::RESOLVE_NO_SYMLINKS),
        None => open(root, path, ResolveFlag::RESOLVE_NO_MAGICLINKS),
    };
    let mut found = found.map_err(|error| match error.kind() {
        ErrorKind::NotFound | ErrorKind::NotADirectory => Refusal::NoLog(path.into()),
        ErrorKind::CrossesDevices | ErrorKind::InvalidInput => Refusal::NotALog(path.into()),
        _ if error.raw_os_error() == Some(Errno::ELOOP as i32) => Refusal::NotALog(path.into()),
        _ => Refusal::Log(error),
    })?;
    if let Found::Names(names) = &mut found {
        match audit {
            Some(_) if path.is_empty() => names.push(format!("{AUDIT}/")),
            Some(_) => names.retain(|name| is_audit(name)),
            None => {}
        }
        names.sort();
        names.dedup();
    }
    Ok(found)
}

/// The kernel refuses a path that leaves `folder`, by `..` or by a link. A device or a pipe is never opened.
fn open(folder: &Path, path: &str, links: ResolveFlag) -> io::Result<Found> {
    let how = OpenHow::new().flags(OFlag::O_PATH | OFlag::O_CLOEXEC).resolve(ResolveFlag::RESOLVE_BENEATH | links);
    let place = File::from(openat2(&File::open(folder)?, &*format!("./{path}"), how)?);
    let (metadata, again) = (place.metadata()?, format!("/proc/self/fd/{}", place.as_raw_fd()));
    if metadata.is_file() {
        return Ok(Found::File(File::open(again)?, metadata.len()));
    } else if !metadata.is_dir() {
        return Err(ErrorKind::InvalidInput.into());
    }
    let name = |entry: std::fs::DirEntry| {
        let slash = if entry.file_type().is_ok_and(|it| it.is_dir()) { "/" } else { "" };
        format!("{}{slash}", entry.file_name().display())
    };
    Ok(Found::Names(std::fs::read_dir(again)?.flatten().take(MAX_LISTED).map(name).collect()))
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn only_logs_can_be_read() {
        let top = tempfile::tempdir().unwrap();
        let (root, store) = (top.path().join("log"), top.path().join("store"));
        for file in ["log/app/out", "store/audit.log", "store/store.db", "secret"] {
            fs::create_dir_all(top.path().join(file).parent().unwrap()).unwrap();
            fs::write(top.path().join(file), file).unwrap();
        }
        symlink("app/out", root.join("inner")).unwrap();
        symlink("../secret", root.join("up")).unwrap();
        symlink(top.path().join("secret"), root.join("absolute")).unwrap();
        symlink("store.db", store.join("audit.log.1")).unwrap();
        nix::unistd::mkfifo(&root.join("pipe"), nix::sys::stat::Mode::S_IRWXU).unwrap();
        for (path, expected) in [
            ("", "absolute app/ inner kube-apiserver/ pipe up"),
            ("/app/", "out"),
            ("app/out", "log/app/out"),
            ("inner", "log/app/out"),
            ("kube-apiserver/", "audit.log audit.log.1"),
            ("kube-apiserver/audit.log", "store/audit.log"),
            ("kube-apiserver/audit.log.1", "refused"),
            ("kube-apiserver/store.db", "absent"),
            ("kube-apiserver/audit.log/../store.db", "absent"),
            ("app/../../secret", "refused"),
            ("up", "refused"),
            ("absolute", "refused"),
            ("pipe", "refused"),
            ("a\0b", "refused"),
            ("none", "absent"),
        ] {
            let found = match find(&root, Some(&store), path) {
                Ok(Found::File(file, _)) => io::read_to_string(file).unwrap(),
                Ok(Found::Names(names)) => names.join(" "),
                Err(Refusal::NoLog(_)) => "absent".into(),
                Err(Refusal::NotALog(_)) => "refused".into(),
                Err(other) => other.to_string(),
            };
            assert_eq!(found, expected, "{path}");
        }
    }
}
