//! Turns a user's and a group's names into numbers, by the image's own account files.

use crate::error::{Error, Result};
use crate::spec::User;

#[derive(Debug, PartialEq)]
pub(super) struct Account {
    pub(super) uid: u32,
    pub(super) gid: u32,
    /// Never empty: given no groups, libcontainer would leave the process with ours.
    pub(super) groups: Vec<u32>,
    pub(super) home: String,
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
    Ok(Account { uid, gid, groups, home: (*home).to_owned() })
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
}
