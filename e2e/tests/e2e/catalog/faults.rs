//! Brokers that are down, slow or wrong, and a catalog that crashes.

use anyhow::{Result, ensure};
use evenkeel_e2e::machine::Machine;
use evenkeel_e2e::process::{Run, words};
use evenkeel_e2e::wait;
use serde_json::{Value, json};

use super::{Broker, binding, instance, small, with_catalog};
use crate::cluster::{Cluster, holds, same};
use crate::why::object;

/// The template service broker takes a Template from nothing to a binding.
fn all_else_works(cluster: &Cluster, name: &str) -> Result<()> {
    let objects = [object("v1/ConfigMap", &format!("{name}-settings"), json!({}))];
    cluster.apply(object(
        "template.openshift.io/v1/Template",
        name,
        json!({"metadata": {"namespace": "openshift"}, "objects": objects}),
    ))?;
    cluster.apply(instance(name, name, json!({})))?;
    cluster.apply(binding(name, name, json!({})))?;
    cluster.await_state(&format!("servicebinding/{name}"), "Ready", &[])?;
    let operators = "co/catalog co/template-broker";
    cluster.await_field(operators, r#".items[*].status.conditions[?(@.type=="Available")].status"#, "True True")?;
    same(cluster.field(operators, r#".items[*].status.conditions[?(@.type=="Degraded")].status"#)?, "False False")
}

/// The seconds between the next four tries that an object's messages announce.
fn announced_waits(cluster: &Cluster, object: &str) -> Result<Vec<i64>> {
    let mut times = Vec::new();
    wait::until("four tries", || {
        let message = cluster.field(object, ".status.conditions[0].message")?;
        let time = message.rsplit(' ').next().unwrap_or_default();
        times.push(words(&format!("date +%s --date={time}")).succeeds()?.parse::<i64>()?);
        times.dedup();
        same(times.len(), 4)
    })?;
    Ok(times.windows(2).map(|pair| pair[1] - pair[0]).collect())
}

/// Incident 4c.
#[test]
fn an_unreachable_broker_marks_itself_and_its_instances_and_harms_nothing_else() -> Result<()> {
    with_catalog(|cluster| {
        let (broker, ada) = (Broker::start()?, cluster.open_shop()?);
        cluster.register("queues", &Broker::url())?;
        ada.apply(&instance("idle", "quick-queue", small(json!({}))))?;
        cluster.await_state("serviceinstance/idle", "Ready", &[])?;
        drop(broker);
        for name in ["jobs", "regretted"] {
            ada.apply(&instance(name, "quick-queue", small(json!({}))))?;
        }
        ada.apply(&binding("worker", "jobs", json!({})))?;
        let says = ["The broker queues can't be reached", "refused", "The next try is at 2"];
        cluster.await_state("serviceinstance/jobs", "ErrorCallingProvision", &says)?;
        let waits = announced_waits(cluster, "serviceinstance/jobs")?;
        ensure!(waits[2] >= 8, "no back-off: {waits:?}");
        cluster.await_state("clusterservicebroker/queues", "ErrorFetchingCatalog", &says)?;
        cluster.await_state("serviceinstance/idle", "Ready", &[&["BrokerUnavailable"], &says[..]].concat())?;
        for subject in
            ["servicebinding/worker", "serviceinstance/jobs", "serviceinstance/idle", "clusterservicebroker/queues"]
        {
            cluster.blames(subject, "broker-failing clusterservicebroker/queues", &["refused"])?;
        }
        all_else_works(cluster, "meanwhile")?;
        // The broker never heard of it, so it needn't be asked.
        ada.run("oc delete serviceinstance/regretted")?;

        let broker = Broker::start()?;
        cluster.await_state("servicebinding/worker", "Ready", &[])?;
        cluster.await_healthy("servicebinding/worker")?;
        cluster.await_field("serviceinstance/idle", ".status.conditions[*].type", "Ready")?;
        drop(broker);
        ada.run("oc delete servicebinding/worker --wait=false")?;
        let cause =
            cluster.blames("servicebinding/worker", "broker-failing clusterservicebroker/queues", &["abandon"])?;
        cluster.paste(&cause)?;
        cluster.await_none("servicebinding/worker secret/worker")
    })
}

#[test]
fn a_crash_or_an_error_in_mid_operation_neither_leaks_nor_doubles() -> Result<()> {
    with_catalog(|cluster| {
        let (broker, ada) = (Broker::start()?, cluster.open_shop()?);
        cluster.register("queues", &Broker::url())?;
        let ids = || {
            Ok::<_, anyhow::Error>(Vec::from_iter(
                broker.held()?.as_object().into_iter().flatten().map(|it| it.0.clone()),
            ))
        };
        broker.set("hold", true)?;
        for (name, class) in
            [("kept", "quick"), ("changed", "quick"), ("dropped", "quick"), ("polled", "slow"), ("queued", "quick")]
        {
            ada.apply(&instance(name, &format!("{class}-queue"), small(json!({}))))?;
            if name != "queued" {
                cluster.await_state(&format!("serviceinstance/{name}"), "ProvisionRequestInFlight", &[])?;
            }
        }
        cluster.await_state("serviceinstance/queued", "WaitingForBroker", &[])?;
        wait::until("four calls", || same(ids()?.len(), 4))?;
        all_else_works(cluster, "meanwhile")?;
        ada.run("oc delete serviceinstance/dropped serviceinstance/queued --wait=false")?;
        ada.apply(&instance("changed", "quick-queue", small(json!({"parameters": {"size": 2}}))))?;
        Machine::server().kill("control")?;
        broker.set("hold", false)?;
        let mut expected = Vec::new();
        for object in ["kept", "changed", "polled"].map(|name| format!("serviceinstance/{name}")) {
            cluster.await_state(&object, "Ready", &[])?;
            expected.push(cluster.id_of(&object)?);
        }
        cluster.await_none("serviceinstance/dropped serviceinstance/queued")?;
        same(&broker.held()?[&expected[1]]["parameters"], &json!({"size": 2}))?;
        expected.sort();
        same(&ids()?, &expected)?;

        broker.set("error", true)?;
        ada.apply(&instance("unlucky", "quick-queue", small(json!({}))))?;
        let id = cluster.id_of("serviceinstance/unlucky")?;
        wait::until("an orphan to be deleted", || holds(&broker.story(&id)?, &["PUT ada, DELETE ada, PUT ada"]))?;
        cluster.blames("serviceinstance/unlucky", "broker-failing clusterservicebroker/queues", &["500"])?;
        broker.set("error", false)?;
        cluster.await_state("serviceinstance/unlucky", "Ready", &[])?;
        ada.run("oc delete serviceinstance/unlucky")?;

        for (name, class, says) in
            [("forbidden", "quick-queue", "that is forbidden"), ("doomed", "slow-queue", "out of disks")]
        {
            ada.apply(&instance(name, class, small(json!({"parameters": {name: true}}))))?;
            cluster.await_state(&format!("serviceinstance/{name}"), "Failed", &[says])?;
            cluster.blames(&format!("serviceinstance/{name}"), "broker-refuses", &[says])?;
        }
        same(ids()?, expected)
    })
}

#[test]
fn nonsense_from_a_broker_withdraws_nothing_and_is_never_shown() -> Result<()> {
    with_catalog(|cluster| {
        let (broker, ada) = (Broker::start()?, cluster.open_shop()?);
        cluster.register("queues", &Broker::url())?;
        cluster.await_state("clusterservicebroker/queues", "Ready", &[])?;
        broker.set("nonsense", true)?;
        ada.apply(&instance("jobs", "quick-queue", small(json!({}))))?;
        for (object, state) in
            [("serviceinstance/jobs", "ErrorCallingProvision"), ("clusterservicebroker/queues", "ErrorFetchingCatalog")]
        {
            cluster.await_state(object, state, &["isn't what the protocol asks for", "The next try"])?;
            ensure!(!cluster.run(&format!("oc get {object} -o json"))?.contains("private"));
        }
        let class: Value = serde_json::from_str(&cluster.run("oc get clusterserviceclass/quick -o json")?)?;
        ensure!(class["status"]["removedFromBrokerCatalog"] != true);
        broker.set("nonsense", false)?;
        cluster.await_state("serviceinstance/jobs", "Ready", &[])?;
        same(broker.held()?.as_object().map(|it| it.len()), Some(1))
    })
}
