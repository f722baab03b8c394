//! `evenkeel up`: check, then create, then supervise.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use evenkeel_supervisor::{Lock, Outcome, StopSignals, Supervisor, Timing, remote};

use crate::access::Access;
use crate::data_dir::{self, DataDir, Found};
use crate::files;
use crate::host::{self, Host};
use crate::options::Options;
use crate::parts::Part;
use crate::pki::Pki;
use crate::plan::Plan;
use crate::process::{self, Sockets};
use crate::storage::Storage;
use crate::upkeep::{self, Keeping};
use crate::{console, demo, down, one_line, say};

/// For the processes of a supervisor that was killed to be gone.
pub(crate) const LOCK_PATIENCE: Duration = Duration::from_secs(3);

#[derive(clap::Args)]
pub(crate) struct Flags {
    #[command(flatten)]
    pub(crate) options: Options,
    /// Move the objects that can't be read out of the store, to start without them. It has no key or variable
    #[arg(long)]
    pub(crate) set_aside_damaged: bool,
}

pub(crate) fn run(dir: &DataDir, mut options: Options, set_aside_damaged: bool) -> Result<()> {
    let is_workers = options.url.is_some() || options.token.is_some() || options.token_file.is_some();
    ensure!(!is_workers, "the keys url, token and token-file are for `evenkeel join`, not for `up`");
    let signals = StopSignals::catch()?;
    let host = Host::survey();
    // Without root, that is the thing to say, rather than that root's directory can't be read.
    if !host::is_root() {
        host::check(&Plan::new(&options, &host, None)?, dir)?;
    }
    let found = dir.inspect()?;
    ensure!(
        !dir.membership().exists(),
        "{dir} belongs to a node that has joined a cluster: start it with `{}`",
        command("join", dir)
    );
    let lock = (found == Found::Cluster).then(|| Lock::take(dir.path(), LOCK_PATIENCE)).transpose()?;
    let earlier = dir.fixed()?;
    let mut storage = Storage::for_start(dir, &options)?;
    if earlier.as_ref().is_none_or(|fixed| fixed.node_name.is_none()) {
        options.node_name = options.node_name.or(storage.restored_node.clone());
    }
    storage.sets_aside = set_aside_damaged;
    let mut plan = Plan::new(&options, &host, earlier.as_ref())?;
    host::check(&plan, dir)?;
    let claims_network = plan.uses_machine() && !host::owns_network(dir)?;
    if claims_network {
        host::check_network_is_free(dir)?;
    }
    let sockets = Sockets::bind(&mut plan)?;

    let lock = match lock {
        Some(lock) => lock,
        None => lock_new(dir)?,
    };
    let (mut supervisor, admin) = match start(dir, &plan, &storage, &lock, signals, sockets) {
        Ok(Some(started)) => started,
        unstarted => {
            let forgotten = if found == Found::Cluster { Ok(()) } else { storage.undo(dir) };
            // A node's name that was refused must not stay fixed.
            let restored = earlier.map_or(Ok(()), |earlier| dir.prepare(&earlier));
            if let Err(error) = undo(dir, found, claims_network).and(restored).and(forgotten) {
                tracing::warn!("cannot undo the start: {}", one_line(&error));
            }
            return unstarted.map(drop);
        }
    };
    (storage.exists, storage.sets_aside) = (true, false);
    storage.write(dir)?;
    upkeep::start(dir, &plan, Keeping::Server(Box::new((storage, options))), &mut supervisor, None)?;
    let demo_failure = Arc::new(OnceLock::new());
    greet(dir, &plan);
    if plan.has(Part::Console) && plan.has(Part::Router) {
        console::announce(dir, admin.clone())?;
    }
    if plan.demo {
        start_demo(dir.clone(), &plan, admin, demo_failure.clone())?;
    }
    let outcome = supervisor.watch()?;
    drop(supervisor);
    if let Some(cause) = demo_failure.get() {
        bail!("the sample application did not start: {cause}");
    }
    say_stopped(dir, &plan, outcome);
    Ok(())
}

pub(crate) fn say_stopped(dir: &DataDir, plan: &Plan, outcome: Outcome) {
    if outcome == Outcome::Signalled && plan.has(Part::Node) {
        say(format_args!("Evenkeel has stopped. Its containers keep running until `{}`.", command("down", dir)));
    } else {
        say("Evenkeel has stopped.");
    }
}

pub(crate) fn lock_new(dir: &DataDir) -> Result<Lock> {
    files::create_private(dir.path())?;
    let lock = Lock::take(dir.path(), LOCK_PATIENCE)?;
    // The plan was made for an empty directory, and a failure would empty it again.
    ensure!(dir.inspect()? == Found::Empty, "another Evenkeel has just created {dir}: try again");
    Ok(lock)
}

/// Returns once every process is ready, with the administrator's access. `None` if told to stop before that.
fn start<'a>(
    dir: &DataDir,
    plan: &Plan,
    storage: &Storage,
    lock: &'a Lock,
    signals: StopSignals,
    sockets: Sockets,
) -> Result<Option<(Supervisor<'a>, Access)>> {
    files::remove(&dir.kubeconfig())?;
    dir.prepare(&plan.fixed)?;
    let pki = Pki::open(&dir.pki(), plan)?;
    // The keys must be on disk before they are used. But a new way to etcd replaces the old only once it has worked.
    if !storage.exists || !dir.storage().exists() {
        storage.write(dir)?;
    }
    if plan.uses_machine() {
        host::claim_network(dir)?;
    }
    host::warn_of_firewalls(plan);
    let processes =
        process::all(dir, plan, Some((&pki, storage)), &pki.node(plan)?.knowing(&upkeep::servers(dir)), sockets)?;
    let mut supervisor = Supervisor::new(lock, signals, processes, Timing::default())?;
    loop {
        match supervisor.start() {
            Err(evenkeel_supervisor::Error::Slow { .. }) if storage.awaits_etcd => {}
            Ok(None) => return Ok(Some((supervisor, pki.administrator(dir, plan)?))),
            stopped => return Ok(stopped.map(|_| None)?),
        }
    }
}

/// Takes back what this start made, and only that: containers that were running before it stay.
pub(crate) fn undo(dir: &DataDir, found: Found, claimed_network: bool) -> Result<()> {
    if claimed_network {
        down::stop_workloads(dir)?;
    }
    if found != Found::Cluster {
        dir.clear()?;
    }
    if found == Found::Nothing {
        files::remove(dir.path())?;
    }
    Ok(())
}

fn start_demo(dir: DataDir, plan: &Plan, admin: Access, failure: Arc<OnceLock<String>>) -> Result<()> {
    let router = plan.router().map(|[http, _]| (plan.local_address(), http).into());
    let deploy = move || match demo::deploy(&dir, &admin, router) {
        Ok(demo::Sample { address, url }) => {
            let browser = url.map(|url| format!("    {url}  (in a browser on this machine)\n")).unwrap_or_default();
            say(format_args!("\nThe sample application answers:\n\n{browser}    curl http://{address}"));
        }
        Err(error) => {
            failure.get_or_init(|| one_line(&error));
            if let Err(error) = remote::stop(dir.path()) {
                tracing::error!("{error}");
            }
        }
    };
    std::thread::Builder::new().name("demo".into()).spawn(deploy).map(drop).context("cannot start a thread")
}

fn greet(dir: &DataDir, plan: &Plan) {
    let kubeconfig = quoted(&dir.kubeconfig().to_string_lossy());
    say(format_args!("Evenkeel is ready at {}. In another terminal:\n", plan.api_url()));
    if through_sudo() {
        say(format_args!("    sudo install -m 600 -o \"$USER\" {kubeconfig} ~/evenkeel.kubeconfig"));
        say("    export KUBECONFIG=~/evenkeel.kubeconfig");
    } else {
        say(format_args!("    export KUBECONFIG={kubeconfig}"));
    }
    if plan.has(Part::Node) {
        say("    oc get nodes,pods\n");
        say(format_args!("Ctrl-C stops the platform. `{}` stops its containers too.", command("down", dir)));
    } else {
        say("    oc get namespaces\n\nCtrl-C stops it.");
    }
}

fn through_sudo() -> bool {
    host::is_root() && std::env::var_os("SUDO_USER").is_some_and(|user| user != "root")
}

/// A command for the user to type.
pub(crate) fn command(name: &str, dir: &DataDir) -> String {
    let (sudo, path) = (if through_sudo() { "sudo " } else { "" }, dir.to_string());
    let flag = if path == data_dir::DEFAULT { String::new() } else { format!(" --data-dir {}", quoted(&path)) };
    format!("{sudo}evenkeel {name}{flag}")
}

/// As one word for a shell.
fn quoted(text: &str) -> String {
    let plain = text.chars().all(|it| it.is_ascii_alphanumeric() || "/._-".contains(it));
    if plain { text.into() } else { format!("'{}'", text.replace('\'', r"'\''")) }
}
