//! The whole life of instances and bindings, at a broker on the library openbrokerapi.

use anyhow::{Result, ensure};
use evenkeel_e2e::process::Run;
use evenkeel_e2e::wait;
use serde_json::json;

use super::{Broker, binding, instance, of_catalog, small, with_catalog};
use crate::cluster::{Cluster, holds, same};

/// Returns the instance's ID.
fn live(cluster: &Cluster, broker: &Broker, service: &str, asked_again: &str) -> Result<String> {
    let ada = cluster.open_shop()?;
    cluster.register("queues", &Broker::url())?;
    let from = json!([{"secretKeyRef": {"name": "keys", "key": "all"}}]);
    ada.apply(&instance(
        "jobs",
        &format!("{service}-queue"),
        small(json!({"parameters": {"size": 3}, "parametersFrom": from})),
    ))?;
    cluster.await_state("serviceinstance/jobs", "ErrorWithParameters", &["The Secret keys doesn't exist"])?;
    ada.run(r#"oc create secret generic keys --from-literal=all={"key":"confidential"}"#)?;
    cluster.await_state("serviceinstance/jobs", "Ready", &[r#""key":"<redacted>""#])?;
    ensure!(!ada.run("oc get serviceinstances,events -o json")?.contains("confidential"));
    holds(
        &ada.run("oc get serviceinstances")?,
        &["CLASS", &format!("ClusterServiceClass/{service}-queue"), "small", "Ready"],
    )?;
    let id = cluster.id_of("serviceinstance/jobs")?;
    same(&broker.held()?[&id]["parameters"], &json!({"size": 3, "key": "confidential"}))?;
    holds(&broker.held()?[&id]["context"].to_string(), &[r#""namespace":"shop""#, r#""platform":"kubernetes""#])?;

    let transforms = json!([{"renameKey": {"from": "uri", "to": "URI"}}, {"addKey": {"key": "port", "jsonPathExpression": "{.ports[1]}"}}]);
    ada.apply(&binding("worker", "jobs", json!({"parameters": {"role": "reader"}, "secretTransforms": transforms})))?;
    cluster.await_state("servicebinding/worker", "Ready", &[])?;
    let bound = cluster.id_of("servicebinding/worker")?;
    let expected = [&format!("queue://{bound}"), "[1,2]", "# port\n2", r#"{"role":"reader"}"#];
    let has_credentials = || {
        let outcome = ada.command("sh -c").arg("oc extract secret/worker --to=- 2>&1").succeeds()?;
        holds(&outcome, &expected).and(holds(&outcome, &["# URI"]))
    };
    has_credentials()?;
    ada.run("oc delete secret worker")?;
    wait::until("the Secret to return", has_credentials)?;

    ada.run(r#"oc patch serviceinstance/jobs --type=merge -p {"spec":{"parameters":{"size":11}}}"#)?;
    cluster.blames("serviceinstance/jobs", "parameters-invalid serviceinstance/jobs", &["parameters.size", "10"])?;
    let change = json!({"spec": {"parameters": {"size": 4}, "clusterServicePlanExternalName": "large"}});
    cluster.run(&format!("oc patch serviceinstance/jobs --type=merge -p {change}"))?;
    cluster.await_state("serviceinstance/jobs", "Ready", &["InstanceUpdatedSuccessfully"])?;
    let held = &broker.held()?[&id];
    same((&held["plan"], &held["parameters"]["size"]), (&json!(format!("{service}_large")), &json!(4)))?;

    ada.run("oc delete serviceinstance/jobs --wait=false")?;
    let cause = cluster.blames("serviceinstance/jobs", "still-in-use serviceinstance/jobs", &["worker"])?;
    cluster.paste(&cause)?;
    cluster.await_none("serviceinstances,servicebindings")?;
    cluster.await_none("secret/worker")?;
    same(broker.held()?, json!({}))?;
    let admin = cluster.run("oc whoami")?;
    same(broker.story(&id)?, format!("PUT ada, PATCH {admin}, DELETE ada"))?;
    same(broker.story(&bound)?, format!("PUT ada, {asked_again}, DELETE {admin}"))?;
    ensure!(broker.calls("")?.iter().all(|it| it["version"] == "2.17"));
    Ok(id)
}

#[test]
fn a_broker_that_answers_at_once_provisions_binds_updates_and_deletes() -> Result<()> {
    with_catalog(|cluster| {
        let broker = Broker::start()?;
        live(cluster, &broker, "quick", "PUT ada")?;
        same(broker.calls("last_operation")?.len(), 0)
    })
}

#[test]
fn a_broker_that_takes_its_time_is_polled_as_it_asks() -> Result<()> {
    with_catalog(|cluster| {
        let broker = Broker::start()?;
        let id = live(cluster, &broker, "slow", "GET ada, GET ada")?;
        let polls = broker.calls(&format!("{id}/last_operation"))?;
        same(polls.len(), 6)?;
        let has_waited =
            |pair: &[serde_json::Value]| pair[1]["at"].as_f64() >= pair[0]["at"].as_f64().map(|at| at + 1.0);
        ensure!(polls.chunks(2).all(has_waited), "Retry-After was ignored: {polls:?}");
        Ok(())
    })
}

#[test]
fn classes_and_plans_follow_the_catalog_and_stay_while_they_are_used() -> Result<()> {
    with_catalog(|cluster| {
        let (broker, ada) = (Broker::start()?, cluster.open_shop()?);
        cluster.register("queues", &Broker::url())?;
        cluster.await_state("clusterservicebroker/queues", "Ready", &[])?;
        holds(&ada.run("oc get clusterserviceclasses")?, &["EXTERNAL-NAME", "slow-queue", "queues"])?;
        cluster.run(
            r#"oc patch clusterserviceclass/quick --type=merge -p {"spec":{"defaultProvisionParameters":{"size":7}}}"#,
        )?;
        ada.apply(&instance("jobs", "quick-quue", json!({})))?;
        cluster.paste(&cluster.blames(
            "serviceinstance/jobs",
            "offer-missing serviceinstance/jobs",
            &["quick-queue"],
        )?)?;
        cluster.await_state("serviceinstance/jobs", "ReferencesNonexistentServicePlan", &["small", "large"])?;
        ada.apply(&instance("jobs", "quick-queue", json!({"clusterServicePlanExternalName": "large"})))?;
        cluster.await_state("serviceinstance/jobs", "Ready", &["https://queues.example.com/"])?;
        let id = cluster.id_of("serviceinstance/jobs")?;
        same(&broker.held()?[&id]["parameters"], &json!({"size": 7}))?;
        let twin = instance("twin", "quick-queue", small(json!({"externalID": id})));
        holds(&ada.command("oc apply -f -").input(&twin.to_string())?.fails()?, &["Duplicate value"])?;

        cluster.register("again", &Broker::url())?;
        cluster.await_state(
            "clusterservicebroker/again",
            "ErrorSyncingCatalog",
            &["the broker queues offers already"],
        )?;
        cluster.run("oc delete clusterservicebroker/again")?;
        broker.set("withdrawn", true)?;
        cluster.run(r#"oc patch clusterservicebroker/queues --type=merge -p {"spec":{"relistRequests":1}}"#)?;
        let large = "clusterserviceplans --field-selector=spec.externalName=large";
        cluster.await_field(large, ".items[*].status.removedFromBrokerCatalog", "true")?;
        same(cluster.field("clusterserviceclass/quick", ".spec.defaultProvisionParameters.size")?, "7")?;
        ada.apply(&instance("late", "quick-queue", json!({"clusterServicePlanExternalName": "large"})))?;
        cluster.await_state("serviceinstance/late", "ReferencesDeletedServicePlan", &[])?;

        broker.set("withdrawn", false)?;
        cluster.run("oc delete clusterservicebroker/queues --wait=false")?;
        cluster.blames("clusterservicebroker/queues", "still-in-use clusterservicebroker/queues", &["shop/jobs"])?;
        ada.run("oc delete project shop")?;
        cluster.await_none("namespace/shop clusterservicebroker/queues")?;
        cluster.await_none(
            "clusterserviceclasses,clusterserviceplans --field-selector=spec.clusterServiceBrokerName=queues",
        )?;
        same(broker.held()?, json!({}))
    })
}

#[test]
fn a_projects_own_broker_serves_only_it_and_reads_only_what_its_author_may() -> Result<()> {
    with_catalog(|cluster| {
        let (broker, ada) = (Broker::start()?, cluster.open_shop()?);
        let own = |url: &str| {
            of_catalog(
                "ServiceBroker",
                "own",
                json!({"url": url, "authInfo": {"bearer": {"secretRef": {"name": "token"}}}}),
            )
        };
        ada.run("oc create secret generic token --from-literal=token=wrong")?;
        ada.apply(&own(&format!("http://127.0.0.1:{}", Broker::PORT)))?;
        cluster.await_state("servicebroker/own", "ErrorFetchingCatalog", &["the server's own machine"])?;
        ada.apply(&own(&Broker::url()))?;
        cluster.await_state("servicebroker/own", "ErrorFetchingCatalog", &["401"])?;
        ada.run("oc set data secret/token token=sesame")?;
        let spec = json!({"serviceClassExternalName": "quick-queue", "servicePlanExternalName": "small"});
        ada.apply(&of_catalog("ServiceInstance", "jobs", spec.clone()))?;
        cluster.await_state("serviceinstance/jobs", "Ready", &[])?;
        holds(&ada.run("oc get serviceclasses,serviceplans")?, &["quick-queue", "large"])?;

        ada.run("oc create secret generic taken --from-literal=a=b")?;
        ada.apply(&binding("taken", "jobs", json!({})))?;
        cluster.blames("servicebinding/taken", "binding-fails servicebinding/taken", &["isn't this binding's"])?;
        ada.apply(&binding("stray", "job", json!({})))?;
        cluster.blames("servicebinding/stray", "instance-missing servicebinding/stray", &["jobs"])?;
        let foreign =
            json!([{"addKeysFrom": {"secretRef": {"namespace": "openshift-service-ca", "name": "signing-key"}}}]);
        let greedy = binding("greedy", "jobs", json!({"secretTransforms": foreign}));
        holds(
            &ada.command("oc apply -f -").input(&greedy.to_string())?.fails()?,
            &["cannot get resource \"secrets\""],
        )?;
        ada.run("oc delete servicebindings --all")?;
        same(cluster.field("secret/taken", ".data.a")?, "Yg==")?;

        ada.run("oc new-project other")?;
        ada.apply(&of_catalog("ServiceInstance", "jobs", spec))?;
        cluster.await_state("serviceinstance/jobs -n other", "ReferencesNonexistentServiceClass", &[])?;
        same(broker.held()?.as_object().map(|it| it.len()), Some(1))?;

        // The broker's token must outlast the instance.
        ada.run("oc delete project shop")?;
        cluster.await_none("namespace/shop")?;
        same(broker.held()?, json!({}))
    })
}
