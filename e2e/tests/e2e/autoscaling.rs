//! HorizontalPodAutoscalers.

use anyhow::Result;
use evenkeel_e2e::wait;
use serde_json::json;

use crate::cluster::{holds, pod, same, with_evenkeel};
use crate::workloads::workload;

#[test]
fn an_autoscaler_follows_real_load_up_and_down() -> Result<()> {
    with_evenkeel(|cluster| {
        let script = "mkdir -p /tmp; until [ -e /tmp/calm ]; do :; done; exec app";
        let resources = json!({"resources": {"requests": {"cpu": "20m"}, "limits": {"cpu": "100m"}}});
        cluster.apply(workload("StatefulSet", &pod("busy", script, resources), json!({})))?;
        cluster.run("oc rollout status statefulset/busy")?;
        cluster.run("oc autoscale statefulset/busy --max=2 --cpu-percent=50")?;
        // A change to its spec makes an autoscaler look at once, which saves waiting for its next turn.
        let mut period = 0;
        let mut await_size = |size: &str| {
            wait::every(std::time::Duration::from_secs(1), "the autoscaler", || {
                period += 1;
                let policies = json!([{"type": "Pods", "value": 1, "periodSeconds": period}]);
                let down = json!({"stabilizationWindowSeconds": 0, "policies": policies});
                cluster.run(&format!("oc patch hpa busy -p {}", json!({"spec": {"behavior": {"scaleDown": down}}})))?;
                same(cluster.field("statefulset/busy", ".status.readyReplicas")?, size)
            })
        };
        await_size("2")?;
        cluster.await_output("oc describe hpa busy", &["ValidMetricFound", "SuccessfulRescale", "New size: 2"])?;
        holds(&cluster.run("oc get hpa busy")?, &["%/50%"])?;

        // The one that stays is calmed last, so the other is still there to be told.
        for name in ["busy-1", "busy-0"] {
            wait::until("the load to stop", || cluster.run(&format!("oc exec {name} -- touch /tmp/calm")))?;
        }
        await_size("1")?;

        cluster.run("oc delete statefulset busy")?;
        cluster.run(r#"oc patch hpa busy -p {"spec":{"maxReplicas":3}}"#)?;
        cluster.await_condition("hpa/busy", "AbleToScale", "False FailedGetScale")
    })
}
