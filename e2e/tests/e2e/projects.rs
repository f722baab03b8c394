//! Projects, and what keeps their users apart.

use anyhow::{Context, Result};
use evenkeel_e2e::process::{Run, Running};
use evenkeel_e2e::wait;
use serde_json::{Value, json};

use crate::cluster::{Cluster, SHELL, STAY, file, holds, pod, same, with_evenkeel, with_spec};
use crate::people::{Person, with_control_plane};

/// Makes a project, and exposes an application in it.
fn set_up(person: &Person, project: &str) -> Result<()> {
    holds(&person.run(&format!("oc new-project {project}"))?, &[&format!("Now using project \"{project}\"")])?;
    person.run(&format!("oc create deployment web --image={SHELL} --port=8080"))?;
    person.run("oc expose deployment web")?;
    person.run("oc create route edge web --service=web")?;
    person.run("oc create secret generic till --from-literal=code=1234")?;
    person.run("oc rollout status deployment/web").map(drop)
}

/// The owner's pod answers at their host by HTTPS, even after the rival has asked for that host, or for a path of it.
fn check_host(cluster: &Cluster, owner: &Person, rival: &Person) -> Result<()> {
    let host = owner.run("oc get route web -o jsonpath={.spec.host}")?;
    let published = "oc extract configmap/default-ingress-cert -n openshift-ingress --to=-";
    let authority = file("router.crt", &wait::until("the router's certificate", || owner.run(published))?)?;
    let pod = owner.run("oc get pods -o jsonpath={.items[0].metadata.name}")?;
    let ask = |path: &str| format!("curl -sS --cacert {authority} --connect-to ::127.0.0.1: https://{host}{path}");
    cluster.await_output(&ask("/"), &[&pod])?;
    for (name, more) in [("whole", ""), ("part", "--path=/pay")] {
        rival.run(&format!("oc create route edge {name} --service=web --hostname={host} {more}"))?;
        let verdict = format!("oc get route {name} -o jsonpath={{.status.ingress[0].conditions[0].reason}}");
        wait::until("the Route to be refused", || same(rival.run(&verdict)?, "HostAlreadyClaimed"))?;
    }
    ["/", "/pay"].into_iter().try_for_each(|path| holds(&cluster.run(&ask(path))?, &[&pod]))
}

#[test]
fn two_users_run_applications_and_neither_reaches_the_others() -> Result<()> {
    with_evenkeel(|cluster| {
        let (ada, bo) = (cluster.person("ada", "")?, cluster.person("bo", "")?);
        set_up(&ada, "shop")?;
        set_up(&bo, "bank")?;
        check_host(cluster, &ada, &bo)?;
        check_host(cluster, &bo, &ada)?;
        for (person, own, other) in [(&ada, "shop", "bank"), (&bo, "bank", "shop")] {
            same(person.run("oc projects -q")?, own)?;
            let range =
                cluster.field(&format!("project/{own}"), r".metadata.annotations.openshift\.io/sa\.scc\.uid-range")?;
            let status = person.run("oc exec deployment/web -- cat /proc/1/status")?;
            let user = format!("Uid:\t{}\t", range.split('/').next().unwrap_or_default());
            holds(&status, &[&user, "CapEff:\t0000000000000000", "CapBnd:\t0000000000000000", "Seccomp:\t2"])?;

            let theirs = cluster.field(&format!("-n {other} pods"), ".items[0].metadata.name")?;
            for attempt in [
                format!("get pods -n {other}"),
                format!("get secret till -n {other}"),
                format!("get project {other}"),
                format!("logs {theirs} -n {other}"),
                format!("exec {theirs} -n {other} -- id"),
                format!("get --raw /api/v1/namespaces/{other}/pods/{theirs}/exec?command=id&stdout=1"),
                format!("delete project {other}"),
                "get pods -A".into(),
                format!("label namespace {own} openshift.io/run-level=0"),
                format!("adm policy add-scc-to-user privileged -z default -n {own}"),
            ] {
                holds(&person.refused(&format!("oc {attempt}"))?, &["forbidden"])?;
            }
            let privileged = pod("bad", STAY, json!({"securityContext": {"privileged": true}}));
            let volumes = json!({"volumes": [{"name": "host", "hostPath": {"path": "/"}}]});
            for (pod, field) in
                [(privileged, "privileged"), (with_spec(pod("bad", STAY, json!({})), volumes), "hostPath")]
            {
                let refusal = person.command("oc create -f -").input(&pod.to_string())?.fails()?;
                holds(&refusal, &["security context constraint", "restricted-v2", field])?;
            }
        }

        let script = "echo inside; sleep 1000";
        let mut shell = Running::start(ada.command("oc exec deployment/web -- sh -c").arg(script))?;
        shell.prints("inside")?;
        ada.run("oc logout")?;
        shell.finish().map(drop)
    })
}

#[test]
fn roles_and_groups_share_a_project() -> Result<()> {
    with_control_plane(|cluster| {
        let (ada, bo) = (cluster.person("ada", "")?, cluster.person("bo", "")?);
        let mut watch = Running::start(&mut bo.command("oc get projects --watch --output-watch-events"))?;
        ada.run("oc new-project shop --display-name=Shop")?;
        holds(&ada.run("oc status")?, &["In project Shop (shop)"])?;
        holds(&ada.run("oc get projects")?, &["DISPLAY NAME", "shop", "Shop", "Active"])?;
        holds(&ada.run("oc describe project shop")?, &["openshift.io/requester=ada"])?;
        wait::until("the accounts", || {
            same(ada.run("oc get sa -o jsonpath={.items[*].metadata.name}")?, "builder default deployer")
        })?;
        holds(&bo.refused("oc new-project shop")?, &["already exists"])?;
        holds(&bo.refused("oc new-project openshift-shop")?, &["forbidden"])?;
        holds(&bo.refused("oc project shop")?, &["not a member"])?;

        ada.run("oc adm policy add-role-to-user view bo")?;
        bo.run("oc project shop")?;
        watch.prints("ADDED")?;
        holds(&bo.refused("oc create configmap note")?, &["forbidden"])?;
        holds(&ada.refused("oc adm policy add-role-to-user cluster-admin bo")?, &["forbidden"])?;
        ada.run("oc adm policy remove-user bo")?;
        watch.prints("DELETED")?;

        cluster.run("oc adm groups new staff")?;
        cluster.run("oc adm groups add-users staff bo")?;
        ada.run("oc adm policy add-role-to-group edit staff")?;
        bo.run("oc create configmap note")?;
        holds(&ada.run("oc adm policy who-can create configmaps")?, &["ada", "staff"])?;
        holds(&ada.run("oc get rolebindings.authorization.openshift.io")?, &["/edit", "staff", "shop/deployer"])?;
        cluster.run("oc adm groups remove-users staff bo")?;
        holds(&bo.refused("oc get configmaps")?, &["Forbidden"])?;

        cluster.run("oc adm policy add-cluster-role-to-user cluster-reader bo")?;
        holds(&bo.run("oc get projects,nodes,users")?, &["kube-system", "shop", "ada"])?;
        holds(&bo.refused("oc get secrets")?, &["Forbidden"])?;
        ada.run("oc delete project shop")?;
        cluster.await_none("namespace/shop")?;

        // The collector never saw these owners, so it must look them up.
        for (group, kind) in [("project", "Project"), ("authorization", "ClusterRole")] {
            let owner = |name: &str, uid: &str| json!({"apiVersion": format!("{group}.openshift.io/v1"), "kind": kind, "name": name, "uid": uid});
            let name = if kind == "Project" { "default" } else { "view" };
            let uid = cluster.field(&format!("{kind}/{name}"), ".metadata.uid")?;
            let metadata = json!({"name": group, "ownerReferences": [owner("gone", "1"), owner(name, &uid)]});
            cluster.apply(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata}))?;
            wait::until("the owner that is gone to be dropped", || {
                same(cluster.field(&format!("configmap/{group}"), ".metadata.ownerReferences[*].name")?, name)
            })?;
        }
        Ok(())
    })
}

#[test]
fn an_administrator_decides_what_projects_have_and_who_may_ask() -> Result<()> {
    with_control_plane(|cluster| {
        let ada = cluster.person("ada", "")?;
        let mut template: Value =
            serde_json::from_str(&cluster.run("oc adm create-bootstrap-project-template -o json")?)?;
        let quota =
            serde_json::from_str(&cluster.run("oc create quota small --hard=pods=2 --dry-run=client -o json")?)?;
        template["objects"].as_array_mut().context("no objects")?.push(quota);
        cluster.command("oc create -n openshift-config -f -").input(&template.to_string())?.succeeds()?;
        let spec = json!({"projectRequestTemplate": {"name": "project-request"}, "projectRequestMessage": "Ask-us"});
        cluster
            .run(&format!("oc patch project.config.openshift.io/cluster --type=merge -p {}", json!({"spec": spec})))?;
        ada.run("oc new-project shop --description=Sells")?;
        holds(&ada.run("oc describe project shop")?, &["Sells", "small"])?;
        holds(&ada.refused("oc delete quota small")?, &["Forbidden"])?;

        let keep = "rbac.authorization.kubernetes.io/autoupdate=false";
        cluster.run(&format!("oc annotate clusterrolebinding self-provisioners --overwrite {keep}"))?;
        cluster.run(r#"oc patch clusterrolebinding self-provisioners -p {"subjects":null}"#)?;
        cluster.platform.stop()?;
        cluster.platform.resume("--only api,controllers")?;
        holds(&ada.refused("oc new-project bank")?, &["Ask-us"])
    })
}
