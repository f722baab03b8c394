//! Jobs and CronJobs.

use anyhow::Result;
use serde_json::{Value, json};

use crate::cluster::{SHELL, STAY, holds, pod, same, with_cluster};
use crate::workloads::workload;

fn job(name: &str, script: &str, spec: Value) -> Value {
    workload("Job", &pod(name, script, json!({})), spec)
}

#[test]
fn an_indexed_job_counts_each_index_and_keeps_its_counts_without_pods() -> Result<()> {
    with_cluster(|cluster| {
        let script = r#"echo "$JOB_COMPLETION_INDEX on $(hostname)"; [ "$JOB_COMPLETION_INDEX" != 1 ]"#;
        let spec = json!({"completionMode": "Indexed", "completions": 4, "parallelism": 2, "backoffLimitPerIndex": 0});
        cluster.apply(job("shards", script, spec))?;
        cluster.await_condition("job/shards", "Failed", "True FailedIndexes")?;
        same(cluster.run("oc logs -l batch.kubernetes.io/job-completion-index=3")?, "3 on shards-3")?;
        cluster.run("oc delete pods --all")?;
        let counts = ".status['succeeded','failed','completedIndexes','failedIndexes']";
        same(cluster.field("job/shards", counts)?, "3 1 0,2,3 1")?;

        let policy = json!({"rules": [{"succeededIndexes": "0"}]});
        let spec = json!({"completionMode": "Indexed", "completions": 2, "parallelism": 2, "successPolicy": policy});
        cluster.apply(job("leader", r#"[ "$JOB_COMPLETION_INDEX" = 0 ] || exec app"#, spec))?;
        cluster.await_condition("job/leader", "Complete", "True SuccessPolicy")?;
        cluster.run(r#"oc patch job leader -p {"spec":{"ttlSecondsAfterFinished":1}}"#)?;
        cluster.await_none("job/leader")?;
        cluster.await_none("pods")
    })
}

#[test]
fn a_job_pauses_replaces_its_pods_and_fails_as_told() -> Result<()> {
    with_cluster(|cluster| {
        let fatal = json!({"rules": [{"action": "FailJob", "onExitCodes": {"operator": "In", "values": [42]}}]});
        cluster.apply(job("fatal", "exit 42", json!({"podFailurePolicy": fatal})))?;
        cluster.apply(job("late", STAY, json!({"activeDeadlineSeconds": 2})))?;
        cluster.apply(job("foreign", STAY, json!({"managedBy": "example.com/queue"})))?;
        cluster.apply(job("paused", STAY, json!({"suspend": true})))?;
        let patient = json!({"backoffLimit": 0, "podReplacementPolicy": "Failed"});
        cluster.apply(job("deleted", "exec sleep 1000", patient))?;

        let suspend = |on: bool| cluster.run(&format!(r#"oc patch job paused -p {{"spec":{{"suspend":{on}}}}}"#));
        cluster.await_condition("job/paused", "Suspended", "True JobSuspended")?;
        suspend(false)?;
        cluster.await_field("job/paused", ".status.ready", "1")?;
        suspend(true)?;
        cluster.await_none("pods -l app=paused")?;
        same(cluster.field("job/paused", ".status['succeeded','failed']")?, "")?;

        cluster.await_field("job/deleted", ".status.ready", "1")?;
        cluster.run("oc delete pods -l app=deleted")?;
        cluster.await_condition("job/deleted", "Failed", "True BackoffLimitExceeded")?;
        cluster.await_condition("job/fatal", "Failed", "True PodFailurePolicy")?;
        cluster.await_condition("job/late", "Failed", "True DeadlineExceeded")?;
        same(cluster.field("job/foreign", ".status.startTime")?, "")?;

        // No node will ever say that this one's pod has ended.
        let mut stranded = job("stranded", STAY, json!({"backoffLimit": 0, "podReplacementPolicy": "Failed"}));
        stranded["spec"]["template"]["spec"]["nodeSelector"] = json!({"no": "where"});
        cluster.apply(stranded)?;
        cluster.await_field("job/stranded", ".status.active", "1")?;
        cluster.run("oc delete pods -l app=stranded")?;
        cluster.await_condition("job/stranded", "Failed", "True BackoffLimitExceeded")?;

        suspend(false)?;
        cluster.await_field("job/paused", ".status.ready", "1")?;
        cluster.run("oc delete jobs --all")?;
        cluster.await_none("pods")
    })
}

#[test]
fn a_cron_job_runs_on_its_schedule_and_by_hand() -> Result<()> {
    with_cluster(|cluster| {
        let template = json!({"spec": job("tick", "echo tick", json!({}))["spec"]});
        let spec = json!({"schedule": "@every 2s", "timeZone": "Asia/Kolkata", "concurrencyPolicy": "Forbid", "jobTemplate": template});
        cluster
            .apply(json!({"apiVersion": "batch/v1", "kind": "CronJob", "metadata": {"name": "tick"}, "spec": spec}))?;
        cluster.run(&format!("oc create cronjob yearly --schedule=@yearly --image={SHELL} -- echo by hand"))?;
        cluster.await_output("oc get cronjob/tick -o yaml", &["lastScheduleTime", "lastSuccessfulTime"])?;
        cluster.await_output("oc logs --ignore-errors -l app=tick", &["tick"])?;
        holds(&cluster.field("jobs", ".items[*].metadata.annotations")?, &["cronjob-scheduled-timestamp", "+05:30"])?;
        cluster.await_output("oc describe cronjob/tick", &["SuccessfulCreate", "SawCompletedJob"])?;
        cluster.run(r#"oc patch cronjob tick -p {"spec":{"suspend":true,"successfulJobsHistoryLimit":0}}"#)?;
        cluster.await_none("jobs,pods")?;

        cluster.run("oc create job now --from=cronjob/yearly")?;
        cluster.await_condition("job/now", "Complete", "True CompletionsReached")?;
        same(cluster.run("oc logs job/now")?, "by hand")?;
        cluster.run("oc delete cronjobs --all --cascade=foreground")?;
        cluster.await_none("jobs,pods")
    })
}
