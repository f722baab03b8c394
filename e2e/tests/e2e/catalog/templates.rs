//! The Templates that a cluster comes with, in the hands of an ordinary user.

use anyhow::{Result, ensure};
use evenkeel_e2e::process::{Run, words};
use evenkeel_e2e::wait;
use serde_json::json;

use super::{binding, instance};
use crate::builds::PYTHON;
use crate::cluster::{Cluster, STAY, holds, pod, same, with_evenkeel};
use crate::git::{self, Repository};
use crate::why::object;

const POSTGRESQL: &str = "127.0.0.1:5000/postgresql:1";

fn inventory(cluster: &Cluster) -> Result<String> {
    cluster.run("oc get all,svcat,secrets,configmaps,pvc,pv,templateinstances,brokertemplateinstances -o name")
}

#[test]
fn a_user_gets_postgresql_from_the_catalog_and_leaves_nothing_behind() -> Result<()> {
    with_evenkeel(|cluster| {
        let ada = cluster.open_shop()?;
        cluster.await_state("clusterservicebroker/template-service-broker", "Ready", &[])?;
        holds(&ada.run("oc get clusterserviceclasses")?, &["postgresql-database", "redis-cache", "web-application"])?;
        cluster.await_output("oc get configmaps", &["kube-root-ca.crt", "openshift-service-ca.crt"])?;
        let before = inventory(cluster)?;

        let parameters = json!({"IMAGE": POSTGRESQL, "DATABASE": "orders"});
        ada.apply(&instance("db", "postgresql-database", json!({"parameters": parameters})))?;
        ada.apply(&binding("db", "db", json!({})))?;
        let from = json!([{"secretRef": {"name": "db"}}]);
        ada.apply(&pod("client", STAY, json!({"image": POSTGRESQL, "envFrom": from})))?;
        ada.run("oc wait --for=condition=Ready --timeout=110s servicebinding/db pod/client")?;
        let query = "PGPASSWORD=$password psql -h $host -p $port -U $username -At -c 'select current_database(), 6 * 7' $database";
        same(ada.command("oc exec client -- sh -c").arg(query).succeeds()?, "orders|42")?;
        cluster.await_healthy("servicebinding/db")?;
        same(cluster.field("templateinstances", ".items[*].spec.requester.username")?, "ada")?;

        ada.run(r#"oc patch serviceinstance/db --type=merge -p {"spec":{"parameters":{"STORAGE":"2Gi"}}}"#)?;
        cluster.await_state("serviceinstance/db", "Failed", &["can't be changed"])?;
        ada.run(r#"oc patch serviceinstance/db --type=merge -p {"spec":{"parameters":{"STORAGE":null}}}"#)?;
        cluster.await_state("serviceinstance/db", "Ready", &[])?;

        ada.run("oc delete pod/client servicebinding/db serviceinstance/db")?;
        wait::until("all to go", || same(inventory(cluster)?, before.as_str()))
    })
}

#[test]
fn nobody_provisions_what_they_could_not_create() -> Result<()> {
    with_evenkeel(|cluster| {
        let ada = cluster.open_shop()?;
        let role = json!({"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "cluster-admin"});
        let crown = json!({"roleRef": role, "subjects": [{"kind": "User", "name": "ada"}]});
        for (name, object, says) in [
            (
                "crown",
                object("rbac.authorization.k8s.io/v1/ClusterRoleBinding", "crown", crown),
                "may not create clusterrolebindings",
            ),
            (
                "root",
                pod("root", STAY, json!({"securityContext": {"privileged": true}})),
                "security context constraint",
            ),
        ] {
            let fields = json!({"metadata": {"namespace": "openshift"}, "objects": [object]});
            cluster.apply(crate::why::object("template.openshift.io/v1/Template", name, fields))?;
            ada.apply(&instance(
                name,
                name,
                json!({"userInfo": {"username": "system:admin", "groups": ["system:masters"]}}),
            ))?;
            cluster.await_state(&format!("serviceinstance/{name}"), "Failed", &[says])?;
        }
        cluster.await_none("clusterrolebinding/crown pod/root")?;

        ada.run("oc create role shopper --verb=create,get,patch --resource=serviceinstances")?;
        ada.run("oc create rolebinding bob --role=shopper --user=bob")?;
        let cache = instance("cache", "redis-cache", json!({"parameters": {"IMAGE": "127.0.0.1:5000/absent:1"}}));
        cluster.command("oc apply --as=bob -f -").input(&cache.to_string())?.succeeds()?;
        cluster.await_state("serviceinstance/cache", "Failed", &["bob may not create templateinstances in shop"])?;
        cluster.await_none("templateinstances,brokertemplateinstances,deployments")?;

        // The next request is another user's, and goes as far as the image.
        ada.run(r#"oc patch serviceinstance/cache --type=merge -p {"spec":{"updateRequests":1}}"#)?;
        ada.apply(&binding("cache", "cache", json!({})))?;
        ada.apply(&pod("client", STAY, json!({"envFrom": [{"secretRef": {"name": "cache"}}]})))?;
        cluster.blames("pod/client", "image-not-found", &["absent"])?;
        ada.run("oc delete project shop")?;
        cluster.await_none("namespace/shop")?;
        cluster.await_none("brokertemplateinstances")
    })
}

#[test]
fn a_repository_becomes_a_web_application() -> Result<()> {
    with_evenkeel(|cluster| {
        let (_server, repository, ada) = (git::serve()?, Repository::new("site")?, cluster.open_shop()?);
        let server =
            "import http.server\nhttp.server.test(http.server.SimpleHTTPRequestHandler, port=8080, bind='0.0.0.0')\n";
        repository.commit(&[("app.py", server), ("index.html", "welcome")])?;
        cluster.run("oc adm policy add-role-to-user system:evenkeel:build-from-loopback ada")?;
        ada.apply(&instance("site", "web-application", json!({})))?;
        cluster.await_state("serviceinstance/site", "ErrorWithParameters", &["GIT_URL is required"])?;
        let parameters = json!({"GIT_URL": repository.url(), "BUILDER_IMAGE": PYTHON});
        ada.apply(&instance("site", "web-application", json!({"parameters": parameters})))?;
        ada.apply(&binding("site", "site", json!({})))?;
        cluster.await_state("servicebinding/site", "Ready", &[])?;
        let uri = ada.run("oc extract secret/site --keys=uri --to=-")?;
        ensure!(uri.starts_with("https://web-shop."), "{uri}");
        same(words(&format!("curl -sSk --connect-to ::127.0.0.1: {uri}")).succeeds()?, "welcome")
    })
}
