//! Which capabilities a container gets.

use crate::error::{Error, Result};
use crate::spec::Security;

/// In the order of the kernel's numbers.
const ALL: &str = "CHOWN DAC_OVERRIDE DAC_READ_SEARCH FOWNER FSETID KILL SETGID SETUID SETPCAP LINUX_IMMUTABLE \
    NET_BIND_SERVICE NET_BROADCAST NET_ADMIN NET_RAW IPC_LOCK IPC_OWNER SYS_MODULE SYS_RAWIO SYS_CHROOT SYS_PTRACE \
    SYS_PACCT SYS_ADMIN SYS_BOOT SYS_NICE SYS_RESOURCE SYS_TIME SYS_TTY_CONFIG MKNOD LEASE AUDIT_WRITE AUDIT_CONTROL \
    SETFCAP MAC_OVERRIDE MAC_ADMIN SYSLOG WAKE_ALARM BLOCK_SUSPEND AUDIT_READ PERFMON BPF CHECKPOINT_RESTORE";

/// The set that OpenShift gives: no MKNOD, NET_RAW or SYS_CHROOT.
const DEFAULT: [&str; 9] =
    ["CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "KILL", "NET_BIND_SERVICE", "SETGID", "SETPCAP", "SETUID"];

/// The names that result from the changes asked for, less those whose number the machine can't grant.
pub(super) fn granted(security: &Security, may_grant: impl Fn(usize) -> bool) -> Result<Vec<&'static str>> {
    let (add, drop) = (names(&security.add_capabilities)?, names(&security.drop_capabilities)?);
    let wanted = |name: &&str| {
        let base = (DEFAULT.contains(name) || add.contains(&"ALL")) && !drop.contains(&"ALL");
        security.privileged || ((base || add.contains(name)) && !drop.contains(name))
    };
    let all = ALL.split(' ').enumerate();
    Ok(all.filter(|(number, name)| wanted(name) && may_grant(*number)).map(|(_, name)| name).collect())
}

/// The kernel's numbers of all but `kept`, those that are newer than this program too.
pub(super) fn numbers_besides(kept: &[&str]) -> impl Iterator<Item = usize> {
    (0..64).filter(|number| ALL.split(' ').nth(*number).is_none_or(|name| !kept.contains(&name)))
}

fn names(written: &[String]) -> Result<Vec<&'static str>> {
    let known = |text: &String| {
        let name = text.to_ascii_uppercase();
        let name = name.strip_prefix("CAP_").unwrap_or(&name);
        ALL.split(' ').chain(["ALL"]).find(|known| *known == name).ok_or_else(|| Error::UnknownCapability(text.clone()))
    };
    written.iter().map(known).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn changes_apply_to_the_default_set() {
        let words = |text: &str| text.split_whitespace().map(String::from).collect();
        for (add, drop, expected) in [
            ("", "", "CHOWN DAC_OVERRIDE FOWNER FSETID KILL SETGID SETUID SETPCAP NET_BIND_SERVICE"),
            ("net_raw", "CAP_CHOWN DAC_OVERRIDE FOWNER FSETID KILL SETPCAP", "SETGID SETUID NET_BIND_SERVICE NET_RAW"),
            ("NET_ADMIN", "ALL", "NET_ADMIN"),
            ("SYS_RESOURCE MKNOD", "ALL", "MKNOD"),
            ("FLY", "", r#""FLY" is not a capability"#),
        ] {
            let security =
                Security { add_capabilities: words(add), drop_capabilities: words(drop), ..Security::default() };
            let found = granted(&security, |number| number != 24).map_or_else(|e| e.to_string(), |all| all.join(" "));
            assert_eq!(found, expected);
        }
    }
}
