//! Turns a user's and a group's names into numbers, by the image's own account files.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use super::rootfs::MAX_TABLE_BYTES;
use crate::error::{Error, Result};
use crate::spec::User;

#[derive(Debug, PartialEq)]
pub(super) struct Account {
    pub(super) uid: u32,
    pub(super) gid: u32,
    /// Never empty: given no groups, libcontainer would leave the process with ours.
    pub(super) groups: Vec<u32>,
    pub(super) home: String,
    /// Whether the image's `/etc/passwd` has it.
    is_listed: bool,
}

impl Account {
    /// Gives a user that the image doesn't know an entry in `passwd`, since many programs fail without a name.
    ///
    /// An image that lets the user write that file adds an entry of its own, which ours would hide.
    pub(super) fn enrol(&self, passwd: &Path, env: &[String]) -> std::io::Result<()> {
        let Some(file) = passwd.metadata().ok().filter(|it| it.is_file() && it.len() < MAX_TABLE_BYTES) else {
            return Ok(());
        };
        let rights = [(file.uid() == self.uid, 0o200), (self.groups.contains(&file.gid()), 0o020), (true, 0o002)];
        if self.is_listed || self.uid == 0 || rights.iter().any(|(applies, bit)| *applies && file.mode() & bit != 0) {
            return Ok(());
        }
        let home = env.iter().rev().find_map(|entry| entry.strip_prefix("HOME="));
        let home = home.filter(|it| it.starts_with('/') && !it.contains(|c: char| c == ':' || c.is_control()));
        let (Self { uid, gid, .. }, home) = (self, home.unwrap_or(&self.home));
        let gap = if std::fs::read(passwd)?.last().is_none_or(|last| *last == b'\n') { "" } else { "\n" };
        let entry = format!("{gap}{uid}:x:{uid}:{gid}:{uid} user:{home}:/sbin/nologin\n");
        File::options().append(true).open(passwd)?.write_all(entry.as_bytes())
    }
}

/// The kernel reads -1 as "stay as you are", which here is root.
fn id(text: &str) -> Option<u32> {
    text.parse().ok().filter(|id| *id != u32::MAX)
}

/// The entries of `/etc/passwd` or `/etc/group`: a name, a number and the remaining fields.
fn entries(table: &str) -> impl Iterator<Item = (&str, u32, Vec<&str>)> {
    table.lines().filter_map(|line| {
        let mut fields = line.split(':');
        Some((fields.next()?, id(fields.nth(1)?)?, fields.collect()))
    })
}

pub(super) fn resolve(user: &User, passwd: &str, group: &str) -> Result<Account> {
    let unknown = |file, name: &str| Error::UnknownAccount { file, name: name.to_owned() };
    let number = if user.user.is_empty() { Some(0) } else { id(&user.user) };
    // A number is never a name as well: `runAsNonRoot` takes it at its word, and the image could give that name to root.
    if number.is_none() && user.user.parse::<u32>().is_ok() {
        return Err(Error::UnusableUser(user.user.clone()));
    }
    let entry = entries(passwd).find(|(name, uid, _)| number.map_or(*name == user.user, |number| number == *uid));
    let is_listed = entry.is_some();
    let (name, uid, fields) = match entry {
        Some(entry) => entry,
        None => ("", number.or((user.user == "root").then_some(0)).ok_or(unknown("/etc/passwd", &user.user))?, vec![]),
    };
    let gid = match &user.group {
        None => fields.first().and_then(|gid| id(gid)).unwrap_or(0),
        Some(wanted) => id(wanted)
            .or_else(|| entries(group).find(|(name, ..)| name == wanted).map(|(_, gid, _)| gid))
            .ok_or(unknown("/etc/group", wanted))?,
    };
    let mut groups: Vec<u32> = user.extra_groups.iter().copied().chain([gid]).collect();
    if !user.ignore_image_groups && !name.is_empty() {
        let is_member = |fields: &[&str]| fields.first().is_some_and(|all| all.split(',').any(|member| member == name));
        groups.extend(entries(group).filter(|(.., fields)| is_member(fields)).map(|(_, gid, _)| gid));
    }
    groups.sort_unstable();
    groups.dedup();
    let home = fields.get(2).filter(|home| !home.is_empty()).unwrap_or(if uid == 0 { &"/root" } else { &"/" });
    Ok(Account { uid, gid, groups, home: (*home).to_owned(), is_listed })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_and_numbers_resolve() {
        let passwd = "root:x:0:0::/root:/bin/sh\nbroken\nweb:x:101:102:Web:/srv:/bin/false\nodd:x:4294967295:0::/:\n\
            4294967295:x:0:0::/:\n5000:x:0:0::/:\n";
        let group = "web:x:102:\naudio:x:29:other,web\nstaff:x:50:\n";
        for (user, wanted_group, expected) in [
            ("", None, "0:0 [0] /root"),
            ("web", None, "101:102 [29, 102] /srv"),
            ("101", Some("staff"), "101:50 [29, 50] /srv"),
            ("5000", None, "5000:0 [0] /"),
            ("5000", Some("7"), "5000:7 [7] /"),
            ("nobody", None, r#"the image's /etc/passwd has no entry named "nobody""#),
            ("odd", None, r#"the image's /etc/passwd has no entry named "odd""#),
            ("4294967295", None, "no user can have the number 4294967295"),
            ("web", Some("none"), r#"the image's /etc/group has no entry named "none""#),
        ] {
            let asked = User { user: user.into(), group: wanted_group.map(Into::into), ..User::default() };
            let found = resolve(&asked, passwd, group)
                .map_or_else(|error| error.to_string(), |a| format!("{}:{} {:?} {}", a.uid, a.gid, a.groups, a.home));
            assert_eq!(found, expected);
        }
        let strict = User { user: "web".into(), extra_groups: vec![9], ignore_image_groups: true, group: None };
        assert_eq!(resolve(&strict, passwd, group).unwrap().groups, [9, 102]);
    }

    #[test]
    fn only_an_unknown_user_who_cant_add_itself_is_enrolled() {
        use std::os::unix::fs::PermissionsExt;
        let (folder, known) = (tempfile::tempdir().unwrap(), "web:x:101:0::/:");
        let passwd = folder.path().join("passwd");
        for (user, mode, home, added) in [
            ("70000", 0o644, "HOME=/opt", "\n70000:x:70000:0:70000 user:/opt:/sbin/nologin\n"),
            ("70000", 0o644, "HOME=/\nroot::0:0::/", "\n70000:x:70000:0:70000 user:/:/sbin/nologin\n"),
            ("70000", 0o666, "", ""),
            ("101", 0o644, "", ""),
        ] {
            std::fs::write(&passwd, known).unwrap();
            std::fs::set_permissions(&passwd, PermissionsExt::from_mode(mode)).unwrap();
            let account = resolve(&User { user: user.into(), ..User::default() }, known, "").unwrap();
            account.enrol(&passwd, &[home.into()]).unwrap();
            assert_eq!(std::fs::read_to_string(&passwd).unwrap(), format!("{known}{added}"), "{user} {mode:o}");
        }
    }
}
