//! Installs the programs that the tests and the benchmark run.

use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use crate::privilege::Root;

/// Programs, and the Debian packages that hold them.
const DEBIAN: &[(&str, &str)] = &[
    ("busybox", "busybox-static"),
    ("chromedriver", "chromium-driver"),
    ("containerd", "containerd"),
    ("conntrack", "conntrack"),
    ("curl", "curl"),
    ("dbus-daemon", "dbus-daemon"),
    ("docker-registry", "docker-registry"),
    ("dpkg-deb", "dpkg"),
    ("etcd", "etcd-server"),
    ("git", "git"),
    ("haproxy", "haproxy"),
    ("hey", "hey"),
    ("ip", "iproute2"),
    ("iptables-nft", "iptables"),
    ("mke2fs", "e2fsprogs"),
    ("mmdebstrap", "mmdebstrap"),
    ("nft", "nftables"),
    ("openssl", "openssl"),
    ("pg_createcluster", "postgresql"),
    ("pgrep", "procps"),
    ("python3", "python3"),
    ("qemu-system-x86_64", "qemu-system-x86"),
    ("readelf", "binutils"),
    ("script", "bsdutils"),
    ("setpriv", "util-linux"),
    ("skopeo", "skopeo"),
    ("strace", "strace"),
    ("strip", "binutils"),
    ("umoci", "umoci"),
    ("wrk", "wrk"),
];

/// The clients and upstream Kubernetes, from conda-forge.
const CONDA: &[&str] = &[
    "kubernetes-client=1.34.3",
    "kubernetes-node=1.34.3",
    "kubernetes-server=1.34.3",
    "openshift-cli=4.20",
    "kubernetes-helm=4",
    "k9s",
    "python-kubernetes",
    "cni-plugins",
    "runc",
    "pip",
];

/// From PyPI, into the same environment.
const PYPI: &[&str] = &["openbrokerapi==4.7.3"];

/// What a sandbox with a registry of test images needs.
pub(crate) const SANDBOX: &[&str] =
    &["setpriv", "ip", "busybox", "curl", "docker-registry", "pg_createcluster", "python3", "skopeo", "umoci"];

/// Installs what it can of `programs`, and says why not for the rest. Ask [`require`] what is there afterwards.
pub(crate) fn install(programs: &[&str], root: Option<Root>) {
    install_debian(programs, root);
    if programs.contains(&"dbus-daemon")
        && let Err(error) = unpack_resolved(root)
    {
        eprintln!("can't unpack systemd-resolved: {error:#}");
    }
    if let Err(error) = conda(root) {
        eprintln!("can't install oc, kubectl, helm and upstream Kubernetes: {error:#}");
    }
}

pub(crate) fn install_debian(programs: &[&str], root: Option<Root>) {
    let is_wanted = |program: &str| programs.contains(&program) && !is_installed(program);
    let packages: Vec<&str> = DEBIAN.iter().filter(|(program, _)| is_wanted(program)).map(|row| row.1).collect();
    if !packages.is_empty()
        && let Err(error) = apt(&packages, root)
    {
        eprintln!("can't install {}: {error:#}", packages.join(", "));
    }
}

pub(crate) fn require(programs: &[&str]) -> Result<()> {
    let missing: Vec<&str> = programs.iter().copied().filter(|program| !is_installed(program)).collect();
    ensure!(missing.is_empty(), "not installed: {}", missing.join(", "));
    Ok(())
}

fn is_installed(program: &str) -> bool {
    evenkeel_e2e::path().split(':').any(|folder| Path::new(folder).join(program).is_file())
}

fn apt(packages: &[&str], root: Option<Root>) -> Result<()> {
    ensure!(is_installed("apt-get"), "this machine has no apt-get");
    let root = root.context("that needs root")?;
    eprintln!("installing {} with apt", packages.join(", "));
    let apt_get = |arguments: &[&str]| {
        let mut command = root.command("env");
        command.args(["DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq", "-o", "DPkg::Lock::Timeout=300"]);
        command.args(arguments).stdout(Stdio::null()).status()
    };
    // One broken source fails an update, yet the packages may be in another.
    apt_get(&["update"])?;
    let status = apt_get(&[&["install", "--yes", "--no-install-recommends", "--no-remove"], packages].concat())?;
    ensure!(status.success(), "apt-get failed");
    Ok(())
}

/// Unpacked and not installed, since that would replace this machine's `/etc/resolv.conf`.
fn unpack_resolved(root: Option<Root>) -> Result<()> {
    let folder = evenkeel_e2e::tools().join("resolved");
    if folder.exists() {
        return Ok(());
    }
    // It runs on this bus, and installing that brings apt's lists up to date.
    apt(&["dbus-daemon"], root)?;
    let partial = folder.with_extension("partial");
    std::fs::create_dir_all(&partial)?;
    let script =
        "apt-get -qq download systemd-resolved libsystemd-shared && for it in *.deb; do dpkg -x $it . || exit; done";
    ensure!(
        Command::new("sh").args(["-c", script]).current_dir(&partial).status()?.success(),
        "apt-get or dpkg failed"
    );
    Ok(std::fs::rename(partial, folder)?)
}

fn conda(root: Option<Root>) -> Result<()> {
    let tools = evenkeel_e2e::tools();
    let (prefix, wanted) = (tools.join("env"), [CONDA, PYPI].concat().join("\n"));
    // Written last, so an interrupted installation or a changed list starts over.
    let stamp = prefix.join("installed.txt");
    if std::fs::read_to_string(&stamp).is_ok_and(|installed| installed == wanted) {
        return Ok(());
    }
    let installer = conda_installer(root)?;
    eprintln!("installing the clients and upstream Kubernetes into {}", prefix.display());
    std::fs::create_dir_all(&tools)?;
    if prefix.exists() {
        std::fs::remove_dir_all(&prefix)?;
    }
    let mut create = Command::new(installer);
    create.args(["create", "--quiet", "--yes", "--override-channels", "--channel", "conda-forge", "--prefix"]);
    ensure!(create.arg(&prefix).args(CONDA).status()?.success(), "{installer} failed");
    let mut pip = Command::new(prefix.join("bin/python3"));
    ensure!(
        pip.args(["-m", "pip", "install", "--quiet", "--root-user-action=ignore"]).args(PYPI).status()?.success(),
        "pip failed"
    );
    Ok(std::fs::write(stamp, wanted)?)
}

/// Any of conda's three clients will do. Without one, the distribution may have a package.
fn conda_installer(root: Option<Root>) -> Result<&'static str> {
    if let Some(found) = ["micromamba", "mamba", "conda"].into_iter().find(|program| is_installed(program)) {
        return Ok(found);
    }
    apt(&["micromamba"], root).context(
        "micromamba, mamba or conda is needed; see \
         https://mamba.readthedocs.io/en/latest/installation/micromamba-installation.html",
    )?;
    Ok("micromamba")
}
