//! `cargo xtask vm`: the container tests on Debian's kernel, with cgroup v2 and systemd, in QEMU with no network.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use evenkeel_e2e::{platform, registry, root};

use crate::privilege::Root;
use crate::{cargo, tools};

pub(crate) const IMAGES_STEP: &str = "images-step";

const PROGRAMS: &[&str] = &["qemu-system-x86_64", "mmdebstrap", "mke2fs"];
/// The tests whose outcome depends on the kernel and its cgroups.
const TESTS: &[&str] = &["confinement::", "memory_limit", "sizing::", "privileged_container", "app_armor", "top_shows"];
const PASSED: &str = "every test in the machine passed";
const TIME_LIMIT: &str = "90m";

pub(crate) fn run(options: &[&str]) -> Result<()> {
    ensure!(std::env::consts::ARCH == "x86_64", "the virtual machine is made for x86-64 only");
    let (accelerator, filters) = options.strip_prefix(&["--kvm"]).map_or(("tcg", options), |rest| ("kvm", rest));
    let (as_root, programs) = (Root::find()?, [tools::SANDBOX, PROGRAMS].concat());
    tools::install(&programs, Some(as_root));
    tools::require(&programs)?;
    let machine = machine(as_root)?;
    ensure!(as_root.command(crate::this_program()?).arg(IMAGES_STEP).status()?.success(), "no test images");
    let payload = pack(&machine, if filters.is_empty() { TESTS } else { filters })?;

    // Neither disk is changed: what the machine writes lasts over its reboot, and no longer.
    let mut qemu = Command::new("timeout");
    qemu.args([TIME_LIMIT, PROGRAMS[0], "-accel", accelerator, "-cpu", "max", "-smp", "2", "-m", "3G", "-snapshot"]);
    qemu.args(["-nodefaults", "-nic", "none", "-display", "none", "-serial", "stdio", "-device", "virtio-rng-pci"]);
    qemu.args([
        "-kernel",
        "vmlinuz",
        "-initrd",
        "initrd.img",
        "-append",
        "root=/dev/vda rw console=ttyS0 quiet panic=-1",
    ]);
    for disk in ["disk.img", payload] {
        qemu.arg("-drive").arg(format!("file={disk},format=raw,if=virtio"));
    }
    let mut qemu = qemu.current_dir(&machine).stdin(Stdio::null()).stdout(Stdio::piped()).spawn()?;
    let mut passed = false;
    for line in BufReader::new(qemu.stdout.take().context("no console")?).split(b'\n') {
        let line = String::from_utf8_lossy(&line?).trim_end().to_owned();
        passed |= line.ends_with(PASSED);
        println!("{line}");
    }
    let status = qemu.wait()?;
    fs::remove_file(machine.join(payload))?;
    ensure!(passed, "the tests in the virtual machine failed; QEMU ended with {status}");
    Ok(())
}

/// Builds the machine unless it is built, and returns its folder.
fn machine(as_root: Root) -> Result<PathBuf> {
    let (script, mut hasher) = (root().join("e2e/vm/build"), DefaultHasher::new());
    fs::read(&script)?.hash(&mut hasher);
    let folder = evenkeel_e2e::tools().join(format!("vm-{:016x}", hasher.finish()));
    if !folder.exists() {
        eprintln!("making a Debian machine in {}", folder.display());
        ensure!(as_root.command("bash").arg(script).arg(&folder).status()?.success(), "can't make the machine");
    }
    Ok(folder)
}

/// Archives all that the tests need under the paths that it has here, and returns the archive's name in `folder`.
fn pack(folder: &Path, filters: &[&str]) -> Result<&'static str> {
    const ARCHIVE: &str = "tests.tar";
    let tests = cargo::e2e_tests(&cargo::build(cargo::E2E)?)?;
    // Emulated, an unoptimized platform takes over a minute to start.
    let platform = cargo::platform(&cargo::build(cargo::RELEASE)?)?;
    let quote = |word: &str| format!("'{}'", word.replace('\'', r"'\''"));
    let command = [root().join("e2e/vm/run"), tests.clone()].map(|path| quote(&path.to_string_lossy()));
    let filters: Vec<_> = filters.iter().map(|filter| quote(filter)).collect();
    let setting = format!("{}={}", platform::BUILT, quote(&platform.to_string_lossy()));
    fs::write(folder.join("tests"), format!("{setting} exec bash {} {} 2>&1\n", command.join(" "), filters.join(" ")))?;
    let clients = ["oc", "kubectl"].map(|name| evenkeel_e2e::tools().join("env/bin").join(name));
    let mut tar = Command::new("tar");
    tar.current_dir(folder).args(["--create", "--dereference", "--absolute-names", "--file", ARCHIVE, "tests"]);
    tar.args([&tests, &platform, &root().join("e2e"), &registry::storage()?]).args(clients);
    ensure!(tar.status()?.success(), "can't pack the tests");
    Ok(ARCHIVE)
}
