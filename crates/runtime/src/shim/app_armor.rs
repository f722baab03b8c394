//! The default AppArmor profile, which is loaded when a container first asks for it.

use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};

use nix::mount::{MsFlags, mount};

use crate::error::{Context, Error, Result};
use crate::spec::AppArmor;

const NAME: &str = "evenkeel-default";
const SECURITY: &str = "/sys/kernel/security";
const LOADED: &str = "/sys/kernel/security/apparmor/profiles";
/// A second fence around what the mounts and capabilities of a container already keep from it.
const PROFILE: &str = "profile evenkeel-default flags=(attach_disconnected,mediate_deleted) {
  capability,
  file,
  network,
  unix,
  umount,
  deny mount,
  signal (receive),
  signal (send) peer=evenkeel-default,
  ptrace (readby,tracedby),
  ptrace (read,trace) peer=evenkeel-default,
  deny /proc/{kcore,sysrq-trigger} rwklx,
  deny /proc/sys/{fs,kernel,vm}/** w,
  deny /sys/** wklx,
  deny /sys/{firmware,kernel/security}/** r,
}
";

/// The name by which the kernel knows the profile.
pub(super) fn profile_name(profile: &AppArmor) -> Result<&str> {
    if let AppArmor::Named(name) = profile {
        return Ok(name);
    }
    // Where the machine hasn't mounted it. This is the launcher's own mount namespace.
    if !Path::new(LOADED).exists() {
        mount(Some("securityfs"), SECURITY, Some("securityfs"), MsFlags::empty(), None::<&str>)
            .at("mount", SECURITY)?;
    }
    let loaded = std::fs::read_to_string(LOADED).unwrap_or_default();
    if !loaded.lines().any(|line| line.split(' ').next() == Some(NAME)) {
        load()?;
    }
    Ok(NAME)
}

fn load() -> Result<()> {
    let mut parser = Command::new("apparmor_parser");
    parser.args(["--replace", "--skip-cache"]).env("PATH", "/usr/sbin:/sbin:/usr/bin:/bin");
    let mut parser = parser.stdin(Stdio::piped()).stderr(Stdio::piped()).spawn().to("run apparmor_parser")?;
    parser.stdin.take().map_or(Ok(()), |mut input| input.write_all(PROFILE.as_bytes())).to("run apparmor_parser")?;
    let outcome = parser.wait_with_output().to("run apparmor_parser")?;
    if outcome.status.success() {
        Ok(())
    } else {
        Err(Error::AppArmor(String::from_utf8_lossy(&outcome.stderr).into()))
    }
}
