//! `cargo xtask dist --try`: installs in each way that the manual names, on a machine that can't see the checkout.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, bail, ensure};
use evenkeel_e2e::process::{Run, Running, words};
use evenkeel_e2e::{root, sandbox};

use super::Packages;
use crate::privilege::Root;
use crate::{cargo, tools};

pub(crate) const STEP: &str = "dist-step";
pub(crate) const WAYS: &[&str] = &["tarball", "debian", "cargo"];
const PROGRAMS: &[&str] = &["setpriv", "ip", "curl", "git"];

pub(crate) fn run(Packages { tarball, debian }: Packages, ways: &[&str]) -> Result<()> {
    let privilege = Root::find()?;
    tools::install_debian(PROGRAMS, Some(privilege));
    tools::require(PROGRAMS)?;
    for way in ways {
        let file = match *way {
            "tarball" => tarball.clone(),
            "debian" => debian.clone(),
            "cargo" => {
                let folder = tarball.with_file_name("installed");
                let mut install = cargo::plain();
                install.args(["install", "--locked", "--git", &format!("file://{}", root().display()), "evenkeel"]);
                ensure!(
                    install.current_dir("/").arg("--root").arg(&folder).status()?.success(),
                    "cargo install failed"
                );
                folder.join("bin/evenkeel")
            }
            other => bail!("{other} is not one of {}", WAYS.join(", ")),
        };
        let status = privilege.command(crate::this_program()?).args([STEP, way]).arg(file).status()?;
        ensure!(status.success(), "{way}: the demo doesn't run");
        println!("{way}: the demo runs");
    }
    Ok(())
}

/// It needs root.
pub(crate) fn step(way: &str, file: &Path) -> Result<()> {
    if !sandbox::is_inside() {
        let status = sandbox::command(crate::this_program()?).args([STEP, way]).arg(file).status()?;
        ensure!(status.success(), "the sandbox ended with {status}");
        return Ok(());
    }
    let copy = sandbox::scratch(&file.file_name().unwrap_or_default().to_string_lossy())?;
    fs::copy(file, &copy)?;
    make_disposable()?;
    let (mut install, prefix) = match way {
        "tarball" => (words("tar --directory /usr/local --strip-components=1 -xf"), Some("/usr/local")),
        // The sandbox's `/var/lib` has no record of the C library.
        "debian" => (words("dpkg --force-depends --install"), Some("/usr")),
        _ => (words("install -D --target-directory /usr/local/bin"), None),
    };
    install.arg(copy).succeeds()?;
    prefix.into_iter().try_for_each(|prefix| check_extras(Path::new(prefix)))?;

    let data = if way == "debian" { "/var/lib/elsewhere" } else { "/var/lib/evenkeel" };
    let mut up = Running::server("evenkeel", words("evenkeel up --demo").env("EVENKEEL_DATA_DIR", data))?;
    up.prints("curl http://")?;
    let page = words("curl -sS http://hello-default.apps.localhost").succeeds()?;
    ensure!(page.contains("the pod hello-"), "the demo answered {page:?}");
    if way == "debian" {
        let settings = format!("EVENKEEL_EVICTION_HARD=memory.available<1Mi\r\nEVENKEEL_DATA_DIR=\"{data}\"\r\n");
        fs::write("/etc/default/evenkeel", settings)?;
        words("dpkg --force-depends --purge evenkeel").succeeds()?;
        ensure!(up.finish()?.status.success() && Path::new(data).join("store").exists(), "the data is gone");
    }
    Ok(())
}

/// Keeps what is installed within the sandbox, and hides the checkout.
fn make_disposable() -> Result<()> {
    let [upper, work] = [sandbox::scratch("usr")?, sandbox::scratch("usr-work")?];
    for folder in [&upper, &work, Path::new("/var/lib/dpkg")] {
        fs::create_dir_all(folder)?;
    }
    let options = format!("lowerdir=/usr,upperdir={},workdir={}", upper.display(), work.display());
    words("mount -t overlay overlay /usr -o").arg(options).succeeds()?;
    words("mount -t tmpfs tmpfs /etc/default").succeeds()?;
    words("mount -t tmpfs tmpfs").arg(root()).succeeds()?;
    Ok(std::env::set_current_dir("/")?)
}

fn check_extras(prefix: &Path) -> Result<()> {
    let script = "source share/bash-completion/completions/evenkeel; COMP_WORDS=(evenkeel up --dem) COMP_CWORD=2; \
        _evenkeel evenkeel --dem up; echo $COMPREPLY; zcat share/man/man1/evenkeel-up.1.gz; cat lib/systemd/system/*keel*";
    let seen = Command::new("bash").current_dir(prefix).args(["-c", script]).succeeds()?;
    let is_whole = seen.starts_with("--demo\n") && seen.contains(r"\-\-api\-port") && seen.contains("ExecStart=");
    ensure!(is_whole, "the completions, the manual or the unit are amiss:\n{seen}");
    Ok(())
}
