//! Classes of service, a pod's own resources, and resizing in place.

use anyhow::Result;
use evenkeel_e2e::process::Run;
use evenkeel_e2e::wait;
use serde_json::{Value, json};

use crate::cluster::{Cluster, STAY, container, holds, pod, same, with_cluster, with_spec};

/// Prints the memory limit in MiB and the CPU limit in thousandths, on cgroup v2 and v1.
const LIMITS: &str = "cd /sys/fs/cgroup; set -- $(cat memory.max cpu.max memory/memory.limit_in_bytes cpu/cpu.cfs_quota_us); \
    echo $(($1 >> 20)) $(($2 / 100))";
const PENDING: &str = r#".status.conditions[?(@.type=="PodResizePending")].reason"#;

fn sized(requests: Value, limits: Value) -> Value {
    json!({"resources": {"requests": requests, "limits": limits}})
}

#[test]
fn requests_decide_the_class_the_weight_and_who_is_killed_first() -> Result<()> {
    with_cluster(|cluster| {
        let read = "cd /sys/fs/cgroup; echo $(cat /proc/1/oom_score_adj cpu.weight cpu/cpu.shares)";
        let (both, mut seen) = (json!({"cpu": "500m", "memory": "256Mi"}), Vec::new());
        for (name, fields, class) in [
            ("spare", json!({}), "BestEffort"),
            ("some", sized(json!({"cpu": "250m", "memory": "256Mi"}), json!({})), "Burstable"),
            ("sure", sized(both.clone(), both), "Guaranteed"),
        ] {
            cluster.start(&pod(name, STAY, fields))?;
            same(cluster.field(&format!("pod/{name}"), ".status.qosClass")?, class)?;
            let numbers = cluster.shell(name, read).succeeds()?;
            seen.push(numbers.split(' ').map(str::parse).collect::<Result<Vec<i32>, _>>()?);
        }
        assert!(seen[0][0] == 1000 && seen[2][0] <= 0, "{seen:?}");
        assert!(seen.is_sorted_by(|one, next| one[0] > next[0] && one[1] < next[1]), "{seen:?}");

        // Either container alone stays within the pod's limit.
        let hold = "dd if=/dev/zero bs=60M count=1 | sleep 999 & wait";
        let hogs = [container("a", hold, json!({})), container("b", hold, json!({}))];
        let limits = json!({"limits": {"memory": "100Mi", "cpu": "300m"}, "requests": {"cpu": "10m"}});
        cluster.start(&with_spec(pod("one", STAY, json!({})), json!({"resources": limits})))?;
        same(cluster.shell("one", LIMITS).succeeds()?, "100 300")?;
        cluster.apply(with_spec(pod("two", "", json!({})), json!({"resources": limits, "containers": hogs})))?;
        let kills = "cat /sys/fs/cgroup/memory/memory.oom_control | grep -x 'oom_kill [1-9]'";
        wait::until("a kill", || {
            // On v2 the kernel kills the whole container, and on v1 only a process.
            let whole = holds(&cluster.field("pod/two", ".status.containerStatuses")?, &["OOMKilled"]);
            whole.or_else(|_| {
                cluster
                    .shell("two -c a", kills)
                    .succeeds()
                    .or_else(|_| cluster.shell("two -c b", kills).succeeds())
                    .map(drop)
            })
        })
    })
}

fn resize(cluster: &Cluster, name: &str, mut fields: Value) -> Result<()> {
    fields["name"] = json!("main");
    cluster
        .run(&format!("kubectl patch pod {name} --subresource=resize -p {}", json!({"spec": {"containers": [fields]}})))
        .map(drop)
}

#[test]
fn a_running_pod_is_resized_when_there_is_room() -> Result<()> {
    with_cluster(|cluster| {
        let size = |cpu: &str, memory: &str| {
            sized(json!({"cpu": cpu, "memory": "16Mi"}), json!({"cpu": cpu, "memory": memory}))
        };
        let await_size = |cpu: &str, limits: &str, restarts: &str| {
            let status = ".status.containerStatuses[0]";
            cluster.await_field("pod/web", &format!("{status}.resources.limits.cpu"), cpu)?;
            cluster.await_field("pod/web", &format!("{status}.allocatedResources.cpu"), cpu)?;
            wait::until("the limits", || same(cluster.shell("web", LIMITS).succeeds()?, limits))?;
            cluster.await_field("pod/web", &format!("{status}.restartCount"), restarts)
        };
        cluster.start(&pod("web", STAY, size("100m", "64Mi")))?;
        for (cpu, memory, limits) in [("300m", "128Mi", "128 300"), ("200m", "96Mi", "96 200")] {
            resize(cluster, "web", size(cpu, memory))?;
            await_size(cpu, limits, "0")?;
        }
        resize(cluster, "web", size("9999", "96Mi"))?;
        cluster.await_field("pod/web", PENDING, "Infeasible")?;
        await_size("200m", "96 200", "0")?;

        let cores = cluster.field("node/node1", ".status.allocatable.cpu")?.parse::<u32>()?;
        let mut greedy = sized(json!({"cpu": format!("{}m", cores * 1000 - 300)}), json!({}));
        greedy["resizePolicy"] = json!([{"resourceName": "cpu", "restartPolicy": "RestartContainer"}]);
        cluster.start(&pod("greedy", STAY, greedy))?;
        resize(cluster, "web", size("500m", "96Mi"))?;
        cluster.await_field("pod/web", PENDING, "Deferred")?;
        resize(cluster, "greedy", sized(json!({"cpu": "100m"}), json!({})))?;
        cluster.await_field("pod/greedy", ".status.containerStatuses[0].restartCount", "1")?;
        await_size("500m", "96 500", "0")?;
        cluster.await_field("pod/web", PENDING, "")
    })
}
