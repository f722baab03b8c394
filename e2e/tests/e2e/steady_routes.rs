//! No request through a Route is lost in a rollout, a drain, a change to other Routes or a restart of the router.

use std::time::Duration;

use anyhow::{Result, ensure};
use evenkeel_e2e::load::{Connections, Load};
use evenkeel_e2e::machine::Machine;
use evenkeel_e2e::platform::Api;
use evenkeel_e2e::visitor::Visitor;
use evenkeel_e2e::{backend, wait};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::json;

use crate::cluster::{Cluster, same, with_evenkeel, with_nodes};

/// Requests a second, to each router.
const RATE: u32 = 200;
const HOST: &str = "web-default.apps.localhost";
const ROUTES: &str = "/apis/route.openshift.io/v1/namespaces/default/routes";

fn deploy(cluster: &Cluster, replicas: u32) -> Result<()> {
    cluster.apply(backend::service("web", "web"))?;
    cluster.apply(backend::keeping_alive("web", replicas, 20))?;
    cluster.run("oc expose service web")?;
    cluster.run("oc rollout status deployment/web").map(drop)
}

fn await_route(machine: &Machine, host: &str, is_served: bool) -> Result<()> {
    let mut visitor = Visitor::new(format!("{}:80", machine.address).parse()?, host);
    let what = format!("{host} on {}", machine.name);
    wait::every(Duration::from_millis(2), &what, || match visitor.ask("", false) {
        Err(error) if !is_served && error.to_string().contains("No admitted Route") => Ok(()),
        outcome => outcome.and_then(|()| same(is_served, true)),
    })
}

/// Does `work` while each of the `routers` is under load, and fails if any request did.
fn loses_nothing(routers: &[Machine], how: Connections, what: &str, work: impl FnOnce() -> Result<()>) -> Result<()> {
    routers.iter().try_for_each(|router| await_route(router, HOST, true))?;
    let loads =
        routers.iter().map(|router| Load::through_route(router, HOST, how, RATE)).collect::<Result<Vec<_>>>()?;
    work()?;
    loads.iter().for_each(Load::stop);
    for (load, router) in loads.into_iter().zip(routers) {
        let tally = load.finish()?;
        eprintln!("{what}, through {}: {tally:.1?}", router.name);
        ensure!(tally.failed() == 0 && tally.answered > 0, "in {what}, through {}: {tally:?}", router.name);
    }
    Ok(())
}

fn await_old_pods(cluster: &Cluster) -> Result<()> {
    cluster.await_field("pods", ".items[*].metadata.deletionTimestamp", "")
}

fn roll_out(cluster: &Cluster, version: u32) -> Result<()> {
    cluster.run(&format!("oc set env deployment/web VERSION={version}"))?;
    wait::until("the rollout", || cluster.run("oc rollout status deployment/web --timeout=20s"))?;
    await_old_pods(cluster)
}

fn drain(cluster: &Cluster) -> Result<()> {
    let node = cluster.field("pods", ".items[*].spec.nodeName")?;
    cluster.run(&format!("oc adm drain {node}"))?;
    let now_on = cluster.field("pods", ".items[*].spec.nodeName")?;
    ensure!(now_on != node && !now_on.contains(' '), "after draining {node}, pods are on {now_on}");
    cluster.run(&format!("oc adm uncordon {node}")).map(drop)
}

fn add_route(api: &Api, name: &str) -> Result<()> {
    let spec = json!({"host": format!("{name}.test"), "to": {"name": "web"}});
    api.call("POST", ROUTES, Some(&json!({"metadata": {"name": name}, "spec": spec}))).map(drop)
}

/// Four changes. The routers are seen to have made each before the next.
fn change_another_route(api: &Api, routers: &[Machine], name: &str) -> Result<()> {
    let (path, everywhere) = (format!("{ROUTES}/{name}"), |host: &str, served| {
        routers.iter().try_for_each(|it| await_route(it, host, served))
    });
    add_route(api, name)?;
    everywhere(&format!("{name}.test"), true)?;
    let tls = json!({"termination": "edge", "insecureEdgeTerminationPolicy": "Allow"});
    for (host, tls) in [("moved.test", json!(null)), ("secured.test", tls)] {
        api.call("PATCH", &path, Some(&json!({"spec": {"host": host, "tls": tls}})))?;
        everywhere(host, true)?;
    }
    api.call("DELETE", &path, None)?;
    everywhere("secured.test", false)
}

/// With a `tenths` of 10: 20 rollouts, 10 drains and 1,000 changes.
fn everything(nodes: u8, tenths: u32) -> Result<()> {
    with_nodes(nodes, |cluster, workers| {
        let routers =
            Vec::from_iter([Machine::server()].into_iter().chain(workers.iter().map(|it| it.machine.clone())));
        let trial =
            |what: String, work: &dyn Fn() -> Result<()>| loses_nothing(&routers, Connections::Both, &what, work);
        cluster.run("oc label nodes --all node-role.kubernetes.io/router=")?;
        deploy(cluster, 2)?;
        trial(format!("{} rollouts", 2 * tenths), &|| (0..2 * tenths).try_for_each(|it| roll_out(cluster, it)))?;
        let api = Api::open(&cluster.platform.kubeconfig)?;
        let change = |number| change_another_route(&api, &routers, &format!("other-{number}"));
        trial(format!("{} changes", 100 * tenths), &|| (0..25 * tenths).try_for_each(change))?;
        cluster.run("oc scale deployment/web --replicas=1")?;
        cluster.await_field("deployment/web", ".status.replicas", "1")?;
        await_old_pods(cluster)?;
        cluster.run("oc create poddisruptionbudget web --selector=app=web --min-available=1")?;
        trial(format!("{tenths} drains"), &|| (0..tenths).try_for_each(|_| drain(cluster)))?;
        // Waiting out the bound would spare the requests too, and prove nothing.
        same(cluster.field("events --field-selector=reason=NotAcknowledged", ".items[*].message")?, "")
    })
}

#[test]
fn no_request_fails_through_a_route() -> Result<()> {
    everything(2, 1)
}

#[test]
#[ignore = "`cargo xtask long` runs it"]
fn long_no_request_fails_through_a_route() -> Result<()> {
    everything(3, 10)
}

#[test]
fn a_router_that_restarts_answers_nobody_before_it_has_its_table() -> Result<()> {
    with_evenkeel(|cluster| {
        let (server, api) = ([Machine::server()], Api::open(&cluster.platform.kubeconfig)?);
        (0..200).try_for_each(|number| add_route(&api, &format!("other-{number}")))?;
        deploy(cluster, 1)?;
        let process = |name| Ok::<_, anyhow::Error>(Pid::from_raw(server[0].process(name)?.cast_signed()));
        loses_nothing(&server, Connections::New, "a restart", || {
            let (control, edge) = (process("control")?, process("edge")?);
            kill(control, Signal::SIGSTOP)?;
            kill(edge, Signal::SIGTERM)?;
            let restarted = wait::until("a new edge process", || same(process("edge")? == edge, false));
            // The new router's first list is held up for this long.
            std::thread::sleep(Duration::from_secs(3));
            kill(control, Signal::SIGCONT)?;
            restarted.and_then(|()| server[0].await_ready())
        })
    })
}
