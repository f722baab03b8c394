//! People who use a cluster: each has a kubeconfig and a browser of their own, and trusts only the cluster's authority.

use std::process::Command;

use anyhow::{Context, Result};
use evenkeel_e2e::platform::{Platform, evenkeel};
use evenkeel_e2e::process::{Run, words};
use evenkeel_e2e::sandbox;

use crate::cluster::{Cluster, file, isolated};

pub(crate) const SERVER: &str = "https://127.0.0.1:6443";
pub(crate) const PASSWORD: &str = "open-sesame";

/// Runs the calling test with a cluster that has no node.
pub(crate) fn with_control_plane(test: impl FnOnce(&mut Cluster) -> Result<()>) -> Result<()> {
    isolated(|| test(&mut Cluster { platform: Platform::up("--only api,controllers")? }))
}

pub(crate) struct Person {
    name: String,
    /// A file of the authorities that they trust.
    pub(crate) authority: String,
}

impl Cluster {
    /// Somebody whom the cluster doesn't know yet.
    pub(crate) fn stranger(&self, name: &str) -> Result<Person> {
        let pem = self.field("-n default configmap/kube-root-ca.crt", r".data.ca\.crt")?;
        Ok(Person { name: name.into(), authority: file(&format!("{name}.crt"), &(pem + "\n"))? })
    }

    /// Adds a user, who then logs in.
    pub(crate) fn person(&self, name: &str, flags: &str) -> Result<Person> {
        evenkeel(&format!("user add {name} --password-stdin {flags}"))?.input(&format!("{PASSWORD}\n"))?.succeeds()?;
        let person = self.stranger(name)?;
        person.log_in(&format!("-u {name} -p {PASSWORD}")).succeeds()?;
        Ok(person)
    }
}

impl Person {
    pub(crate) fn command(&self, line: &str) -> Command {
        let mut command = words(line);
        command.env("KUBECONFIG", format!("{}.kubeconfig", self.authority));
        command
    }

    pub(crate) fn run(&self, line: &str) -> Result<String> {
        self.command(line).succeeds()
    }

    /// All the output of a command that must fail.
    pub(crate) fn refused(&self, line: &str) -> Result<String> {
        all_of_a_failure(&mut self.command(line))
    }

    pub(crate) fn log_in(&self, flags: &str) -> Command {
        self.command(&format!("oc login {SERVER} --certificate-authority={} {flags}", self.authority))
    }

    /// Opens a page, or sends its form, and follows redirects. Returns the address that it ends at, and what is there.
    pub(crate) fn browse(&self, url: &str, form: &[(&str, &str)]) -> Result<(String, String)> {
        let jar = sandbox::scratch(&format!("{}.cookies", self.name))?.display().to_string();
        let mut curl =
            words(&format!("curl -sSL --cacert {} -b {jar} -c {jar} -w \\n%{{url_effective}}", self.authority));
        for (name, value) in form {
            curl.arg("--data-urlencode").arg(format!("{name}={value}"));
        }
        let output = curl.arg(url).succeeds()?;
        let (page, address) = output.rsplit_once('\n').unwrap_or(("", &output));
        Ok((address.into(), page.into()))
    }

    /// Fills in the login form that `url` leads to, and returns the next page.
    pub(crate) fn submit(&self, url: &str, password: &str) -> Result<String> {
        let (address, page) = self.browse(url, &[])?;
        let proof = between(&page, "name=\"csrf\" value=\"", "\"")?;
        Ok(self.browse(&address, &[("csrf", proof), ("username", &self.name), ("password", password)])?.1)
    }
}

/// `oc login` explains itself on standard output.
pub(crate) fn all_of_a_failure(command: &mut Command) -> Result<String> {
    let outcome = command.outcome()?;
    anyhow::ensure!(!outcome.status.success(), "{command:?} should have failed:\n{}", outcome.stdout);
    Ok(outcome.stdout + &outcome.stderr)
}

pub(crate) fn between<'t>(text: &'t str, before: &str, after: &str) -> Result<&'t str> {
    let found = text.split_once(before).and_then(|(_, rest)| rest.split(after).next());
    found.with_context(|| format!("no {before:?} in:\n{text}"))
}
