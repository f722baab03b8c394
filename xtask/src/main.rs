//! The project's own tasks: `cargo xtask TASK`.

mod bench;
mod cargo;
mod dist;
mod licences;
mod parity;
mod privilege;
mod schema;
mod test;
mod tools;
mod up;
mod vm;

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::LazyLock;

use anyhow::{Context, Result, bail};
use evenkeel_e2e::root;

const USAGE: &str = "usage: cargo xtask TASK
  up [FLAG...]          build, then start a cluster with the sample application
  test [FILTER]         install what the tests need, then run those whose names hold FILTER
  long                  run the tests that take too long for `test`
  upstream [FILTER...]  run the end-to-end tests of Kubernetes' own behaviour against upstream Kubernetes
  vm [--kvm] [FILTER...]
                        run the container tests, and a reboot, in QEMU with cgroup v2 and systemd
  bench [--rounds N] [GROUP...]
                        measure Evenkeel beside upstream Kubernetes; the groups are start, idle, pod, pods, why,
                        api, rollout, routing, router, upgrade, console and growth
  soak [MINUTES [SEED]] roll, drain, build, kill and cut three nodes under load, and look for leaks (default: 30)
  fuzz [SECONDS [SEED]] mutate the input of each parser for that long (default: 30)
  licences              check the dependencies' licences
  dist [--try [WAY...]] make a tarball and a Debian package; then install as tarball, debian and cargo, and run the demo
  schema CHECKOUT...    generate the type table from checkouts of the Go types";

/// Read before any task runs: once a build has replaced the file, the kernel calls this program "deleted".
static THIS_PROGRAM: LazyLock<Option<PathBuf>> = LazyLock::new(|| std::env::current_exe().ok());

fn this_program() -> Result<&'static Path> {
    THIS_PROGRAM.as_deref().context("xtask can't find its own file")
}

fn main() -> ExitCode {
    LazyLock::force(&THIS_PROGRAM);
    let Err(error) = run() else { return ExitCode::SUCCESS };
    eprintln!("{error:#}");
    ExitCode::FAILURE
}

fn run() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let arguments: Vec<&str> = arguments.iter().map(String::as_str).collect();
    match arguments.as_slice() {
        ["up", flags @ ..] => up::run(flags),
        ["test"] => test::run(""),
        ["test", filter] => test::run(filter),
        ["long"] => test::long(),
        ["upstream", filters @ ..] => test::against_upstream(filters),
        ["vm", options @ ..] => vm::run(options),
        ["bench", options @ ..] => bench::run(options),
        ["soak"] => test::soak("30", None),
        ["soak", minutes] => test::soak(minutes, None),
        ["soak", minutes, seed] => test::soak(minutes, Some(seed)),
        ["fuzz"] => test::fuzz("30", None),
        ["fuzz", seconds] => test::fuzz(seconds, None),
        ["fuzz", seconds, seed] => test::fuzz(seconds, Some(seed)),
        ["licences"] => licences::check(),
        ["dist"] => dist::run().map(drop),
        ["dist", "--try"] => dist::trial::run(dist::run()?, dist::trial::WAYS),
        ["dist", "--try", ways @ ..] => dist::trial::run(dist::run()?, ways),
        ["schema", checkouts @ ..] => {
            let checkouts: Vec<PathBuf> = checkouts.iter().map(PathBuf::from).collect();
            schema::generate(&checkouts, &root().join("crates/schema/types.txt"))
        }
        // Steps of the tasks above, for which this program runs itself as root.
        [vm::IMAGES_STEP] => evenkeel_e2e::registry::build_images(),
        [parity::STEP, binary, suite, backend] => parity::step(binary.as_ref(), suite, backend),
        [bench::STEP, binary, subject, groups @ ..] => bench::step(binary.as_ref(), subject, groups),
        [dist::trial::STEP, way, file] => dist::trial::step(way, file.as_ref()),
        _ => bail!(USAGE),
    }
}
