//! A real PostgreSQL.

use anyhow::Result;
use evenkeel_e2e::platform::evenkeel;
use evenkeel_e2e::process::Run;
use evenkeel_e2e::wait;
use serde_json::json;

use crate::cluster::{Cluster, same, with_evenkeel};

fn sql(cluster: &Cluster, statement: &str) -> Result<String> {
    cluster
        .command("oc exec db-0 -- psql --host=127.0.0.1 --tuples-only --no-align --command")
        .arg(statement)
        .succeeds()
}

#[test]
fn postgresql_keeps_its_rows_without_its_pod_and_without_the_platform() -> Result<()> {
    with_evenkeel(|cluster| {
        let container = json!({
            "name": "postgres", "image": "127.0.0.1:5000/postgres:1",
            "volumeMounts": [{"name": "data", "mountPath": "/var/lib/postgresql"}],
            "readinessProbe": {"exec": {"command": ["psql", "--host=127.0.0.1", "--command=select 1"]}, "timeoutSeconds": 30},
        });
        let labels = json!({"app": "db"});
        let claim = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
        let spec = json!({
            "serviceName": "db", "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}, "spec": {"containers": [container]}},
            "volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": claim}],
        });
        cluster
            .apply(json!({"apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": {"name": "db"}, "spec": spec}))?;
        cluster.run("oc rollout status statefulset/db")?;
        sql(cluster, "create table numbers as select generate_series(1, 1000) as n")?;
        let has = |cluster: &Cluster, sum: &str| {
            same(wait::until("the database", || sql(cluster, "select sum(n) from numbers"))?, sum)
        };

        let before = cluster.field("pod/db-0", ".metadata.uid")?;
        cluster.run("oc delete pod db-0")?;
        has(cluster, "500500")?;
        same(cluster.field("pod/db-0", ".metadata.uid")? == before, false)?;

        sql(cluster, "insert into numbers values (7)")?;
        evenkeel("down")?.succeeds()?;
        has(&Cluster::up()?, "500507")
    })
}
