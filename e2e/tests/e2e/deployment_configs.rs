//! DeploymentConfigs, driven by `oc`.

use anyhow::{Result, ensure};
use evenkeel_e2e::backend;
use evenkeel_e2e::load::Load;
use evenkeel_e2e::machine::Machine;
use evenkeel_e2e::process::{Run, Running};
use serde_json::{Value, json};

use crate::cluster::{Cluster, SHELL, holds, same, with_evenkeel, with_nodes};

/// The test server, which first says what its `WORD` is. `spec` sets more of the DeploymentConfig's own fields.
pub(crate) fn config(name: &str, mut spec: Value) -> Value {
    spec["template"] = backend::deployment(name, 0)["spec"]["template"].take();
    let container = &mut spec["template"]["spec"]["containers"][0];
    container["image"] = json!(SHELL);
    container["command"] = json!(["sh", "-c", "echo serving $WORD; exec app 20"]);
    container["env"] = json!([{"name": "WORD", "value": "one"}]);
    json!({"apiVersion": "apps.openshift.io/v1", "kind": "DeploymentConfig", "metadata": {"name": name}, "spec": spec})
}

fn hook(script: &str) -> Value {
    json!({"failurePolicy": "Abort", "execNewPod": {"command": ["sh", "-c", script]}})
}

fn history(cluster: &Cluster) -> Result<String> {
    Ok(cluster.run("oc rollout history dc/web")?.split_whitespace().skip(4).collect::<Vec<_>>().join(" "))
}

#[test]
fn rolling_out_back_and_off_a_node_fails_no_request() -> Result<()> {
    with_nodes(2, |cluster, _| {
        cluster.enter_namespace("shop")?;
        cluster.apply(backend::service("web", "web"))?;
        cluster.apply(config("web", json!({"replicas": 2})))?;
        holds(&cluster.run("oc rollout status dc/web")?, &[r#""web-1" successfully rolled out"#])?;
        let address = format!("{}:80", cluster.field("service/web", ".spec.clusterIP")?);
        let load = Load::start(&Machine::server(), &address, "/", 100)?;
        let serves = |word: &str| {
            cluster.run("oc rollout status dc/web")?;
            same(cluster.run("oc logs dc/web")?, format!("serving {word}"))
        };
        cluster.run("oc rollout pause dc/web")?;
        cluster.run("oc set env dc/web WORD=two")?;
        holds(&cluster.refused("oc rollout status dc/web")?, &["is paused"])?;
        cluster.run("oc rollout resume dc/web")?;
        serves("two")?;
        cluster.run("oc scale dc/web --replicas=1")?;
        // Without a trigger, only what is asked for is rolled out.
        cluster.run("oc set triggers dc/web --remove-all")?;
        cluster.run("oc rollout undo dc/web")?;
        serves("one")?;
        cluster.run("oc set env dc/web WORD=three")?;
        serves("one")?;
        cluster.run("oc rollout latest dc/web")?;
        serves("three")?;
        let causes =
            "1 Complete config change 2 Complete config change 3 Complete rollback to web-1 4 Complete manual change";
        same(history(cluster)?, causes)?;

        cluster.run("oc create poddisruptionbudget web --selector=app=web --min-available=100%")?;
        cluster.await_field("pdb/web", ".status.expectedPods", "1")?;
        cluster.await_field("pods", ".items[*].metadata.labels.deployment", "web-4")?;
        cluster.run(&format!("oc adm drain {}", cluster.field("pods", ".items[0].spec.nodeName")?))?;
        cluster.run("oc autoscale dc/web --min=2 --max=3")?;
        cluster.await_field("dc/web", ".status.availableReplicas", "2")?;
        load.stop();
        let tally = load.finish()?;
        ensure!(tally.failed() == 0 && tally.answered > 0, "{tally:?}");
        Ok(())
    })
}

#[test]
fn hooks_run_in_order_and_a_failed_or_cancelled_rollout_goes_back() -> Result<()> {
    with_evenkeel(|cluster| {
        cluster.enter_namespace("shop")?;
        let hooks = json!({
            "pre": hook("echo checking $WORD; [ $WORD != slow ] || exec app; [ $WORD != bad ] || exit 3"),
            "mid": hook("echo migrating for $OPENSHIFT_DEPLOYMENT_NAME"),
            "post": hook("echo done"),
        });
        let strategy = json!({"type": "Recreate", "recreateParams": hooks});
        cluster.apply(config("web", json!({"replicas": 1, "strategy": strategy})))?;
        cluster.run("oc rollout status dc/web")?;
        cluster.run("oc set env dc/web WORD=two")?;
        cluster.await_field("dc/web", ".status.latestVersion", "2")?;
        let story = [
            "--> pre: Running hook pod ...\nchecking two\n--> pre: Success\n--> Scaling web-1 down to zero",
            "--> mid: Running hook pod ...\nmigrating for web-2\n--> mid: Success\n--> Scaling web-2 to 1",
            "--> post: Running hook pod ...\ndone\n--> post: Success\n--> Success",
        ];
        same(cluster.run("oc logs --follow --version=2 dc/web")?, story.join("\n"))?;

        cluster.run("oc set env dc/web WORD=bad")?;
        let failure = "pre hook failed: pod web-3-hook-pre exited with code 3";
        holds(&cluster.refused("oc rollout status dc/web")?, &[failure])?;
        holds(&cluster.run("oc logs dc/web")?, &["checking bad", failure])?;

        cluster.run("oc set env dc/web WORD=slow")?;
        cluster.await_ready("web-4-hook-pre", "True")?;
        let mut log = Running::start(&mut cluster.command("oc logs --follow dc/web"))?;
        log.prints("checking slow")?;
        cluster.run("oc rollout cancel dc/web")?;
        holds(&log.finish()?.stdout, &["error: cancelled by the user"])?;
        cluster.await_none("pod/web-4-hook-pre")?;
        cluster.run("oc rollout retry dc/web")?;
        cluster.await_ready("web-4-hook-pre", "True")?;
        same(cluster.field("rc", ".items[*].status.availableReplicas")?, "1")?;

        cluster.run("oc delete dc web")?;
        cluster.await_none("all")
    })
}

#[test]
fn a_rollout_outlasts_a_restart_and_can_be_rolled_back() -> Result<()> {
    with_evenkeel(|cluster| {
        let gate = hook("echo checking $WORD; [ $WORD != two ] || until [ -e /tmp/go ]; do sleep 0.1; done");
        cluster.apply(config("web", json!({"replicas": 1, "strategy": {"rollingParams": {"pre": gate}}})))?;
        cluster.run("oc rollout status dc/web")?;
        cluster.run("oc set env dc/web WORD=two")?;
        cluster.await_ready("web-2-hook-pre", "True")?;
        let uid = cluster.field("pod/web-2-hook-pre", ".metadata.uid")?;
        cluster.platform.stop()?;
        cluster.platform.resume("")?;
        // The hook may end before this command has been answered.
        cluster.shell("web-2-hook-pre", "touch /tmp/go").outcome()?;
        cluster.run("oc rollout status dc/web")?;
        same(cluster.field("pod/web-2-hook-pre", ".metadata.uid")?, uid)?;
        let story = cluster.run("oc logs --version=2 dc/web")?;
        same(["Running hook", "checking two", "--> Success"].map(|line| story.matches(line).count()), [1; 3])?;

        holds(&cluster.run("oc rollback web")?, &["deployment #3 rolled back to web-1"])?;
        cluster.run("oc rollout status dc/web")?;
        same(cluster.run("oc logs dc/web")?, "serving one")
    })
}

#[test]
fn what_is_not_supported_says_so() -> Result<()> {
    with_evenkeel(|cluster| {
        let custom = config("web", json!({"strategy": {"type": "Custom", "customParams": {"image": SHELL}}}));
        holds(&cluster.command("oc create -f -").input(&custom.to_string())?.fails()?, &["doesn't support custom"])?;

        let image = json!({"automatic": true, "containerNames": ["app"], "from": {"name": "web:latest"}});
        let triggers = json!([{"type": "ConfigChange"}, {"type": "ImageChange", "imageChangeParams": image}]);
        cluster.apply(config("web", json!({"replicas": 1, "triggers": triggers})))?;
        let why = "waits for the image stream tag default/web:latest";
        cluster.await_output("oc get events", &["WaitingForImage", why])?;
        for line in ["oc rollout latest dc/web", "oc logs dc/web"] {
            holds(&cluster.refused(line)?, &[why])?;
        }
        cluster.run("oc set triggers dc/web --from-image=web:latest --remove")?;
        cluster.run("oc rollout status dc/web").map(drop)
    })
}
