//! `cargo xtask test`: runs every test that this machine can, and names the rest.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, anyhow, ensure};
use evenkeel_e2e::platform::BUILT;
use evenkeel_e2e::{soak, upstream};

use crate::cargo::{self, Executable};
use crate::privilege::Root;
use crate::{parity, tools};

const E2E_PROGRAMS: &[&str] = &[
    "oc",
    "kubectl",
    "chromedriver",
    "dbus-daemon",
    "etcd",
    "git",
    "iptables-nft",
    "nft",
    "openssl",
    "pgrep",
    "script",
    "strace",
    "strip",
];

/// Tests that read files from beside the checkout: the start of their names, and what they read.
const SAMPLE_TESTS: &[(&str, &str)] = &[
    ("schema::codec::protobuf::tests::upstream_samples", "../shared/samples/protobuf"),
    ("e2e::published_templates::", "../shared/samples/templates"),
];

/// What a test needs of the machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Needs {
    Nothing,
    /// A folder of samples that isn't there.
    Absent(&'static str),
    Root,
    /// A real one, on a loopback of its own.
    Etcd,
    Sandbox,
}

fn needs(name: &str, checkout: &Path) -> Needs {
    let samples = SAMPLE_TESTS.iter().find(|(start, _)| name.starts_with(start));
    if let Some((_, folder)) = samples.filter(|(_, folder)| !checkout.join(folder).exists()) {
        Needs::Absent(folder)
    } else if name.starts_with("e2e::") {
        Needs::Sandbox
    } else if name.contains("::in_etcd") {
        Needs::Etcd
    } else if name.contains("::privileged::") {
        Needs::Root
    } else {
        Needs::Nothing
    }
}

#[derive(Default)]
struct Report {
    ran: usize,
    failed: Vec<String>,
    /// Left out for want of a tool or a privilege.
    unable: Vec<String>,
    /// Left out because their input, which isn't part of the project, is absent.
    without_input: Vec<String>,
}

struct Runner<'a> {
    filter: &'a str,
    root: Result<Root>,
    report: Report,
}

pub(crate) fn run(filter: &str) -> Result<()> {
    let root = Root::find();
    let e2e = [tools::SANDBOX, E2E_PROGRAMS].concat();
    tools::install(&[&e2e, parity::PROGRAMS].concat(), root.as_ref().ok().copied());
    let mut built = cargo::build(&["--all-targets"])?;
    built.sort_by_key(|executable| (executable.folder.ends_with("e2e"), executable.folder.clone()));

    let root = root.and_then(|root| root.check_namespaces().map(|()| root));
    let mut runner = Runner { filter, root, report: Report::default() };
    // First, so that their many empty reports don't push a failure out of the log's tail.
    if filter.is_empty() {
        runner.suite("examples in doc comments", Ok(cargo::command("test").args(["--doc", "--quiet"])))?;
    }
    for executable in built.iter().filter(|executable| executable.is_test) {
        runner.tests_of(executable, &e2e)?;
    }
    runner.parity(
        &cargo::platform(&built)?,
        if filter.is_empty() { &parity::BACKENDS[..1] } else { &parity::BACKENDS },
    )?;
    runner.report.conclude(std::env::var("CI").is_ok_and(|value| value == "true"))
}

/// Shows that the tests expect what Kubernetes does. Those of Evenkeel's own behaviour say that they are left out.
pub(crate) fn against_upstream(filters: &[&str]) -> Result<()> {
    let passed = end_to_end(upstream::PROGRAMS, &[&format!("{}=1", upstream::WANTED)], filters)?;
    ensure!(passed, "upstream doesn't behave as the tests expect");
    Ok(())
}

/// The tests that take too long for every run. They print their figures.
pub(crate) fn long() -> Result<()> {
    ensure!(end_to_end(&[], &[], &["::long_", "--ignored", "--nocapture"])?, "a long test failed");
    run("parity::etcd::")
}

/// Seeded trouble for that long, against the release build, whose memory is the one that users get.
pub(crate) fn soak(minutes: &str, seed: Option<&str>) -> Result<()> {
    let (minutes, seed) = (minutes.parse::<u64>().context("the minutes must be a number")?, seed_or_new(seed)?);
    let binary = cargo::platform(&cargo::build(cargo::RELEASE)?)?;
    let variables =
        [(BUILT, binary.display().to_string()), (soak::MINUTES, minutes.to_string()), (soak::SEED, seed.to_string())];
    let variables = variables.map(|(name, value)| format!("{name}={value}"));
    let passed = end_to_end(&[], &variables.each_ref().map(String::as_str), &["soak::", "--ignored", "--nocapture"])?;
    ensure!(passed, "to repeat this: cargo xtask soak {minutes} {seed}");
    Ok(())
}

fn seed_or_new(seed: Option<&str>) -> Result<u64> {
    seed.map_or(Ok(std::process::id().into()), str::parse).context("the seed must be a number")
}

/// The tests named `fuzzed_…`, for longer and from another seed.
pub(crate) fn fuzz(seconds: &str, seed: Option<&str>) -> Result<()> {
    let seconds: u64 = seconds.parse().context("the seconds must be a number")?;
    let seed = seed_or_new(seed)?;
    for tests in cargo::build(&["--all-targets"])?.iter().filter(|it| it.is_test) {
        if list(&tests.path)?.iter().any(|name| name.contains("fuzzed_")) {
            let mut command = Command::new(&tests.path);
            command.env(fuzz::SECONDS, seconds.to_string()).env(fuzz::SEED, seed.to_string());
            let status = command.args(["fuzzed_", "--quiet", "--nocapture"]).status()?;
            ensure!(status.success(), "to repeat this: cargo xtask fuzz {seconds} {seed}");
        }
    }
    Ok(())
}

fn end_to_end(more_programs: &[&str], variables: &[&str], arguments: &[&str]) -> Result<bool> {
    let (root, programs) = (Root::find()?, [tools::SANDBOX, E2E_PROGRAMS, more_programs].concat());
    tools::install(&programs, Some(root));
    tools::require(&programs)?;
    let tests = cargo::e2e_tests(&cargo::build(cargo::E2E)?)?;
    Ok(root.command("env").args(variables).arg(tests).args(arguments).status()?.success())
}

impl Runner<'_> {
    fn tests_of(&mut self, executable: &Executable, e2e: &[&str]) -> Result<()> {
        let package = executable.folder.file_name().unwrap_or_default().to_string_lossy();
        let mut groups: BTreeMap<Needs, Vec<String>> = BTreeMap::new();
        for test in list(&executable.path)? {
            let name = format!("{package}::{test}");
            if name.contains(self.filter) {
                groups.entry(needs(&name, evenkeel_e2e::root())).or_default().push(test);
            }
        }
        for (needs, tests) in groups {
            let (label, mut command) = match needs {
                Needs::Nothing => ("", Ok(Command::new(&executable.path))),
                Needs::Absent(folder) => {
                    self.report.without_input.push(format!("{package}, samples: {folder} is absent"));
                    continue;
                }
                Needs::Root => (", privileged", self.as_root(&executable.path, &[])),
                Needs::Etcd => {
                    (", with etcd", self.as_root(&evenkeel_e2e::root().join("e2e/sandbox"), &["etcd", "ip", "setpriv"]))
                }
                Needs::Sandbox => ("", self.as_root(&executable.path, e2e)),
            };
            let format = if needs == Needs::Sandbox { "--format=pretty" } else { "--format=terse" };
            if let Ok(command) = &mut command {
                command.args((needs == Needs::Etcd).then_some(&executable.path));
                // These spend a good part of their time waiting.
                let threads = std::thread::available_parallelism().map_or(1, usize::from) * 3 / 2;
                command.args((needs == Needs::Sandbox).then(|| format!("--test-threads={threads}")));
                command.current_dir(&executable.folder).args([format, "--exact"]).args(&tests);
            }
            self.suite(&format!("{package}{label}"), command.as_mut().map_err(|reason| anyhow!("{reason:#}")))?;
        }
        Ok(())
    }

    fn parity(&mut self, binary: &Path, backends: &[&str]) -> Result<()> {
        for (suite, backend) in
            parity::SUITES.iter().flat_map(|(suite, _)| backends.iter().map(|backend| (*suite, *backend)))
        {
            let name = format!("parity::{backend}::{suite}");
            if !name.contains(self.filter) {
                continue;
            }
            if !parity::checker().exists() {
                self.report.without_input.push(format!("{name}: ../shared/parity is absent"));
                continue;
            }
            match self.as_root(crate::this_program()?, parity::PROGRAMS) {
                Ok(mut step) => self.suite(&name, Ok(step.arg(parity::STEP).arg(binary).args([suite, backend])))?,
                Err(reason) => self.suite(&name, Err(reason))?,
            }
        }
        Ok(())
    }

    fn as_root(&self, program: &Path, needed: &[&str]) -> Result<Command> {
        let root = self.root.as_ref().map_err(|reason| anyhow!("{reason:#}"))?;
        tools::require(needed)?;
        Ok(root.command(program))
    }

    /// Runs a suite, or notes why it can't be run.
    fn suite(&mut self, name: &str, command: Result<&mut Command>) -> Result<()> {
        match command {
            Ok(command) => {
                println!("== {name}");
                self.report.ran += 1;
                if !command.status()?.success() {
                    self.report.failed.push(name.to_owned());
                }
            }
            Err(reason) => self.report.unable.push(format!("{name}: {reason:#}")),
        }
        Ok(())
    }
}

fn list(executable: &Path) -> Result<Vec<String>> {
    let output = Command::new(executable).args(["--list", "--format=terse"]).output()?;
    ensure!(output.status.success(), "can't list the tests of {}", executable.display());
    let lines = String::from_utf8(output.stdout)?;
    Ok(lines.lines().filter_map(|line| line.strip_suffix(": test")).map(str::to_owned).collect())
}

impl Report {
    fn conclude(&self, in_ci: bool) -> Result<()> {
        for suite in self.unable.iter().chain(&self.without_input) {
            println!("left out: {suite}");
        }
        println!("suites: {} passed, {} failed", self.ran - self.failed.len(), self.failed.len());
        ensure!(self.failed.is_empty(), "these suites failed: {}", self.failed.join("; "));
        ensure!(!in_ci || self.unable.is_empty(), "in CI, no suite may be left out for want of a tool or a privilege");
        ensure!(self.ran > 0, "no test ran");
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_tells_what_its_test_needs() {
        for (name, expected) in [
            ("store::tests::reopens", Needs::Nothing),
            ("node::tests::refuses_privileged_pods", Needs::Nothing),
            ("netfilter::tests::privileged::routes", Needs::Root),
            ("e2e::pods::logs", Needs::Sandbox),
            ("e2e::published_templates::run", Needs::Absent("../shared/samples/templates")),
        ] {
            assert_eq!(needs(name, Path::new("/nowhere/checkout")), expected, "{name}");
        }
    }

    #[test]
    fn only_a_missing_input_may_leave_a_suite_out_of_ci() {
        let one = || vec!["suite".to_owned()];
        for (report, passes_locally, passes_in_ci) in [
            (Report { ran: 1, ..Report::default() }, true, true),
            (Report { ran: 1, without_input: one(), ..Report::default() }, true, true),
            (Report { ran: 1, unable: one(), ..Report::default() }, true, false),
            (Report { ran: 1, failed: one(), ..Report::default() }, false, false),
            (Report::default(), false, false),
        ] {
            assert_eq!((report.conclude(false).is_ok(), report.conclude(true).is_ok()), (passes_locally, passes_in_ci));
        }
    }
}
