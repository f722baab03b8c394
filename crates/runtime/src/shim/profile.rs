//! Compiles a user's seccomp profile. seccompiler can't: its filters have one action, and a profile has many.

use seccompiler::{BpfProgram, sock_filter};
use serde::Deserialize;
use syscalls::Sysno;

const RELEASE: &str = "/proc/sys/kernel/osrelease";
const MAX_INSTRUCTIONS: usize = 4096;
/// Which keeps every jump within a byte.
const MAX_CONDITIONS: usize = 32;
/// As the kernel's audit numbers and as profiles name it.
const ARCHITECTURE: (u32, &str) =
    if cfg!(target_arch = "aarch64") { (0xc000_00b7, "arm64") } else { (0xc000_003e, "amd64") };

const LOAD: u16 = 0x20;
const AND: u16 = 0x54;
const IF_EQUAL: u16 = 0x15;
const IF_ABOVE: u16 = 0x25;
const IF_AT_LEAST: u16 = 0x35;
const ANSWER: u16 = 0x06;
/// Offsets in `struct seccomp_data`.
const NUMBER: u32 = 0;
const CALLERS_ARCHITECTURE: u32 = 4;
const ARGUMENTS: u32 = 16;
const LAST_NATIVE_CALL: u32 = 0x3fff_ffff;

#[derive(Debug, thiserror::Error)]
pub enum ProfileError {
    #[error(transparent)]
    Syntax(#[from] serde_json::Error),
    #[error("the {0} {1:?} is not supported")]
    Unknown(&'static str, String),
    #[error("it has more rules than the kernel takes")]
    TooLong,
    #[error("the kernel's version can't be read: {0}")]
    Release(#[source] std::io::Error),
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Profile {
    default_action: String,
    default_errno_ret: Option<u16>,
    syscalls: Option<Vec<Rule>>,
    flags: Option<Vec<String>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Rule {
    name: Option<String>,
    names: Option<Vec<String>>,
    action: String,
    errno_ret: Option<u16>,
    args: Option<Vec<Condition>>,
    includes: Option<Scope>,
    excludes: Option<Scope>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Scope {
    arches: Option<Vec<String>>,
    caps: Option<Vec<String>>,
    min_kernel: Option<Version>,
}

/// A kernel's major and minor numbers.
#[derive(Clone, Copy, Deserialize, PartialEq, PartialOrd)]
#[serde(try_from = "String")]
struct Version(u32, u32);

impl TryFrom<String> for Version {
    type Error = ProfileError;

    fn try_from(text: String) -> Result<Self, ProfileError> {
        let mut numbers = text.split(|it: char| !it.is_ascii_digit()).map(|it| it.parse().ok());
        let version = numbers.next().flatten().zip(numbers.next().flatten());
        version
            .map(|(major, minor)| Self(major, minor))
            .ok_or_else(|| ProfileError::Unknown("kernel version", text.clone()))
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Condition {
    index: u8,
    #[serde(default)]
    value: u64,
    #[serde(default)]
    value_two: u64,
    op: String,
}

/// Says whether a container could be started with this as its [`seccomp_profile`](crate::Security::seccomp_profile).
pub fn check_seccomp_profile(text: &str) -> Result<(), crate::Error> {
    Ok(compile(text, &[]).map(drop)?)
}

/// The program, and the flags to load it with.
pub(super) fn compile(text: &str, capabilities: &[&str]) -> Result<(BpfProgram, libc::c_ulong), ProfileError> {
    let profile: Profile = serde_json::from_str(text)?;
    let kernel = std::fs::read_to_string(RELEASE).map_err(ProfileError::Release)?.try_into()?;
    let flags = profile.flags.iter().flatten().try_fold(0, |all, name| flag(name).map(|flag| all | flag))?;
    Ok((program(&profile, capabilities, kernel)?, flags))
}

/// The first rule that matches a call decides. Names that this architecture lacks are passed over.
fn program(profile: &Profile, capabilities: &[&str], kernel: Version) -> Result<BpfProgram, ProfileError> {
    let mut program = vec![
        plain(LOAD, CALLERS_ARCHITECTURE),
        jump(IF_EQUAL, ARCHITECTURE.0, 1, 0),
        plain(ANSWER, libc::SECCOMP_RET_KILL_PROCESS),
        plain(LOAD, NUMBER),
    ];
    let mut newest = 0;
    for rule in profile.syscalls.iter().flatten().filter(|rule| rule.applies(capabilities, kernel)) {
        let bodies = rule.bodies()?;
        let calls = rule.names.iter().flatten().chain(&rule.name).filter_map(|name| name.parse::<Sysno>().ok());
        for number in calls.map(|call| call.id().unsigned_abs()) {
            newest = newest.max(number);
            for body in &bodies {
                program.push(jump(IF_EQUAL, number, 0, body.len()));
                program.extend_from_slice(body);
            }
            if program.len() + 3 > MAX_INSTRUCTIONS {
                return Err(ProfileError::TooLong);
            }
        }
    }
    // A call that is newer than a list of allowed ones appears not to exist, so that programs fall back to older ones.
    let otherwise = action(&profile.default_action, profile.default_errno_ret)?;
    let refuses = otherwise & libc::SECCOMP_RET_ACTION_FULL == libc::SECCOMP_RET_ERRNO;
    program.extend([
        jump(IF_ABOVE, if refuses { newest } else { LAST_NATIVE_CALL }, 0, 1),
        plain(ANSWER, libc::SECCOMP_RET_ERRNO | libc::ENOSYS.unsigned_abs()),
        plain(ANSWER, otherwise),
    ]);
    Ok(program)
}

impl Rule {
    fn applies(&self, capabilities: &[&str], kernel: Version) -> bool {
        let held = |name: &String| capabilities.contains(&name.trim_start_matches("CAP_"));
        let here = |names: &Vec<String>| names.iter().any(|name| name == ARCHITECTURE.1);
        let reached = |version: &Version| kernel >= *version;
        let included = |it: &Scope| {
            it.caps.iter().flatten().all(held)
                && it.arches.iter().all(|all| all.is_empty() || here(all))
                && it.min_kernel.iter().all(reached)
        };
        let excluded = |it: &Scope| {
            it.caps.iter().flatten().any(held) || it.arches.iter().any(here) || it.min_kernel.iter().any(reached)
        };
        self.includes.iter().all(included) && !self.excludes.iter().any(excluded)
    }

    /// What follows a match of the call's number. Conditions on one argument are alternatives, as other runtimes have it.
    fn bodies(&self) -> Result<Vec<BpfProgram>, ProfileError> {
        let (answer, all) =
            (plain(ANSWER, action(&self.action, self.errno_ret)?), self.args.as_deref().unwrap_or_default());
        if all.is_empty() {
            return Ok(vec![vec![answer]]);
        }
        if all.len() > MAX_CONDITIONS {
            return Err(ProfileError::TooLong);
        }
        let repeats = all.iter().enumerate().any(|(at, one)| all[..at].iter().any(|other| other.index == one.index));
        let body = |conditions: &[Condition]| {
            let mut body = vec![answer.clone(), plain(LOAD, NUMBER)];
            for condition in conditions {
                body = [condition.test(body.len() - 1)?, body].concat();
            }
            Ok(body)
        };
        all.chunks(if repeats { 1 } else { all.len() }).map(body).collect()
    }
}

impl Condition {
    /// Goes on if the condition holds, and skips `rest` instructions if not. Arguments are compared in two halves.
    fn test(&self, rest: usize) -> Result<BpfProgram, ProfileError> {
        if self.index > 5 {
            return Err(ProfileError::Unknown("argument", self.index.to_string()));
        }
        let low = ARGUMENTS + 8 * u32::from(self.index);
        let (load_high, load_low) = (plain(LOAD, low + 4), plain(LOAD, low));
        let ([high, low], [wanted_high, wanted_low]) = (halves(self.value), halves(self.value_two));
        let (comparison, [yes, no]) = match &*self.op {
            "SCMP_CMP_EQ" => (IF_EQUAL, [0, rest]),
            "SCMP_CMP_NE" => (IF_EQUAL, [rest, 0]),
            "SCMP_CMP_GT" => (IF_ABOVE, [0, rest]),
            "SCMP_CMP_LE" => (IF_ABOVE, [rest, 0]),
            "SCMP_CMP_GE" => (IF_AT_LEAST, [0, rest]),
            "SCMP_CMP_LT" => (IF_AT_LEAST, [rest, 0]),
            "SCMP_CMP_MASKED_EQ" => {
                let upper = [load_high, plain(AND, high), jump(IF_EQUAL, wanted_high & high, 0, rest + 3)];
                return Ok([upper, [load_low, plain(AND, low), jump(IF_EQUAL, wanted_low & low, 0, rest)]].concat());
            }
            other => return Err(ProfileError::Unknown("operator", other.into())),
        };
        Ok(vec![
            load_high,
            jump(IF_ABOVE, high, 3 + if comparison == IF_EQUAL { no } else { yes }, 0),
            jump(IF_EQUAL, high, 0, 2 + no),
            load_low,
            jump(comparison, low, yes, no),
        ])
    }
}

fn action(name: &str, errno: Option<u16>) -> Result<u32, ProfileError> {
    let errno = errno.map_or(libc::EPERM.unsigned_abs(), u32::from);
    Ok(match name {
        "SCMP_ACT_ALLOW" => libc::SECCOMP_RET_ALLOW,
        "SCMP_ACT_LOG" => libc::SECCOMP_RET_LOG,
        "SCMP_ACT_ERRNO" => libc::SECCOMP_RET_ERRNO | errno,
        "SCMP_ACT_TRACE" => libc::SECCOMP_RET_TRACE | errno,
        "SCMP_ACT_TRAP" => libc::SECCOMP_RET_TRAP,
        "SCMP_ACT_KILL" | "SCMP_ACT_KILL_THREAD" => libc::SECCOMP_RET_KILL_THREAD,
        "SCMP_ACT_KILL_PROCESS" => libc::SECCOMP_RET_KILL_PROCESS,
        other => return Err(ProfileError::Unknown("action", other.into())),
    })
}

fn flag(name: &str) -> Result<libc::c_ulong, ProfileError> {
    match name {
        "SECCOMP_FILTER_FLAG_LOG" => Ok(libc::SECCOMP_FILTER_FLAG_LOG),
        "SECCOMP_FILTER_FLAG_SPEC_ALLOW" => Ok(libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW),
        "SECCOMP_FILTER_FLAG_TSYNC" => Ok(libc::SECCOMP_FILTER_FLAG_TSYNC),
        other => Err(ProfileError::Unknown("flag", other.into())),
    }
}

fn halves(value: u64) -> [u32; 2] {
    [value >> 32, value & 0xffff_ffff].map(|half| u32::try_from(half).unwrap_or_default())
}

fn plain(code: u16, k: u32) -> sock_filter {
    jump(code, k, 0, 0)
}

fn jump(code: u16, k: u32, yes: usize, no: usize) -> sock_filter {
    let [jt, jf] = [yes, no].map(|count| u8::try_from(count).unwrap_or(u8::MAX));
    sock_filter { code, jt, jf, k }
}

#[cfg(test)]
mod tests {
    use nix::unistd::{Whence, lseek};
    use serde_json::{Value, json};

    use super::*;

    const BIG: i64 = 5 << 32 | 5;

    /// Which of six offsets the kernel refuses to seek to, on a thread that has loaded these rules.
    fn refused(rules: &Value) -> String {
        let flags = ["SECCOMP_FILTER_FLAG_LOG", "SECCOMP_FILTER_FLAG_SPEC_ALLOW"];
        let profile = json!({"defaultAction": "SCMP_ACT_ALLOW", "syscalls": rules, "flags": flags});
        let (program, flags) = compile(&profile.to_string(), &["KILL"]).unwrap();
        assert_eq!(flags, 0b110);
        let filtered = std::thread::spawn(move || {
            let file = std::fs::File::open("/dev/null").unwrap();
            nix::sys::prctl::set_no_new_privs().unwrap();
            crate::sys::load_seccomp(&program, flags).unwrap();
            let is_refused = |offset| lseek(&file, offset, Whence::SeekSet) == Err(nix::Error::EACCES);
            [5, 9, BIG - 1, BIG, BIG + 1, 6 << 32].map(|offset| if is_refused(offset) { 'x' } else { '.' })
        });
        filtered.join().unwrap().iter().collect()
    }

    #[test]
    fn the_kernel_does_as_the_rules_say() {
        let offset =
            |op: &str, value: i64| json!({"index": 1, "op": format!("SCMP_CMP_{op}"), "value": value, "valueTwo": 5});
        let whence = |value: u8| json!({"index": 2, "op": "SCMP_CMP_EQ", "value": value});
        for (mut rule, expected) in [
            (json!({}), "xxxxxx"),
            (json!({"args": [offset("EQ", BIG)]}), "...x.."),
            (json!({"args": [offset("NE", BIG)]}), "xxx.xx"),
            (json!({"args": [offset("GT", BIG)]}), "....xx"),
            (json!({"args": [offset("GE", BIG)]}), "...xxx"),
            (json!({"args": [offset("LT", BIG)]}), "xxx..."),
            (json!({"args": [offset("LE", BIG)]}), "xxxx.."),
            (json!({"args": [offset("MASKED_EQ", 15)]}), "x..x.."),
            (json!({"args": [offset("EQ", 9), offset("EQ", BIG)]}), ".x.x.."),
            (json!({"args": [offset("EQ", 9), whence(0)]}), ".x...."),
            (json!({"args": [whence(1), offset("EQ", 9)]}), "......"),
            (json!({"includes": {"caps": ["CAP_KILL"], "arches": ["amd64", "arm64"]}}), "xxxxxx"),
            (json!({"includes": {"arches": ["s390x"]}}), "......"),
            (json!({"includes": {"minKernel": "4.80"}}), "xxxxxx"),
            (json!({"includes": {"minKernel": "100.1"}}), "......"),
            (json!({"excludes": {"minKernel": "4.8"}}), "......"),
            (json!({"excludes": {"minKernel": "100.1"}}), "xxxxxx"),
            (json!({"excludes": {"caps": ["CAP_KILL"]}}), "......"),
        ] {
            rule["names"] = json!(["no_such_call", "lseek"]);
            (rule["action"], rule["errnoRet"]) = (json!("SCMP_ACT_ERRNO"), json!(libc::EACCES));
            assert_eq!(refused(&json!([rule])), expected, "{rule}");
        }
    }

    #[test]
    fn a_profile_that_cannot_be_enforced_is_refused() {
        let long = json!({"defaultAction": "SCMP_ACT_LOG", "syscalls": [{"names": vec!["read"; 3000], "action": "SCMP_ACT_LOG"}]});
        for (text, expected) in [
            ("{}", "missing field `defaultAction`"),
            (r#"{"defaultAction": "SCMP_ACT_NOTIFY"}"#, r#"the action "SCMP_ACT_NOTIFY" is not supported"#),
            (r#"{"defaultAction": "SCMP_ACT_LOG", "flags": ["FAST"]}"#, r#"the flag "FAST" is not supported"#),
            (r#"{"syscalls": [{"includes": {"minKernel": "new"}}]}"#, r#"the kernel version "new" is not supported"#),
            (&long.to_string(), "more rules than the kernel takes"),
        ] {
            assert!(check_seccomp_profile(text).unwrap_err().to_string().contains(expected), "{expected}");
        }
    }
}
