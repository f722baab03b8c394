//! `cargo xtask up`: builds the binary, and starts a cluster with the sample application.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, Result, ensure};

use crate::cargo;
use crate::privilege::Root;

pub(crate) fn run(flags: &[&str]) -> Result<()> {
    let binary = cargo::platform(&cargo::build(&["--bin", "evenkeel"])?)?;
    let root = Root::find()?;
    // The greeting is adapted below, so `up` needn't know of sudo.
    let mut up = root.command("env");
    up.args(["-u", "SUDO_USER"]).arg(&binary).args(["up", "--demo"]).args(flags);
    let sudo = if root == Root::Sudo { "sudo " } else { "" };
    println!("Below, `evenkeel` stands for `{sudo}{}`.\n", binary.display());
    if root == Root::Already {
        return Err(up.exec()).context("can't run evenkeel");
    }

    // The kubeconfig is root's. When `up` names it, make the user a copy, and name that instead.
    let original = data_directory(flags).join("kubeconfig");
    let copy = evenkeel_e2e::tools().join("kubeconfig");
    let mut up = up.stdout(Stdio::piped()).spawn()?;
    for line in BufReader::new(up.stdout.take().context("evenkeel has no output")?).lines() {
        let (line, name) = (line?, original.to_string_lossy());
        if line.contains(&*name) && File::open(&original).is_err() {
            copy_from_root(root, &original, &copy)?;
            println!("{}", line.replace(&*name, &copy.to_string_lossy()));
        } else {
            println!("{line}");
        }
    }
    ensure!(up.wait()?.success(), "evenkeel failed");
    Ok(())
}

fn data_directory(flags: &[&str]) -> PathBuf {
    let separate = flags.windows(2).find(|pair| pair[0] == "--data-dir").map(|pair| pair[1]);
    let flag = separate.or_else(|| flags.iter().find_map(|flag| flag.strip_prefix("--data-dir=")));
    let chosen = flag.map(PathBuf::from).or_else(|| std::env::var_os("EVENKEEL_DATA_DIR").map(PathBuf::from));
    let directory = chosen.unwrap_or_else(|| evenkeel_e2e::platform::DATA.into());
    std::path::absolute(&directory).unwrap_or(directory)
}

fn copy_from_root(root: Root, original: &Path, copy: &Path) -> Result<()> {
    let read = root.command("cat").arg(original).stderr(Stdio::inherit()).output()?;
    ensure!(read.status.success(), "can't read {}", original.display());
    fs::create_dir_all(evenkeel_e2e::tools())?;
    Ok(File::options().write(true).create(true).truncate(true).mode(0o600).open(copy)?.write_all(&read.stdout)?)
}
