//! Pods that don't start, don't stay, or are never made.

use anyhow::Result;
use serde_json::{Value, json};

use super::{app, fault, merged, object, placed, running, web};
use crate::cluster::{SHELL, with_cluster, with_evenkeel};

fn probe(action: Value) -> Value {
    merged(json!({"periodSeconds": 1, "failureThreshold": 2}), action)
}

#[test]
fn containers_that_end_or_fail_their_probes() -> Result<()> {
    let glutton = merged(
        running("exec dd if=/dev/zero of=/dev/null bs=200M"),
        json!({"resources": {"limits": {"memory": "32Mi"}}}),
    );
    let failing = json!({"exec": {"command": ["cat", "/tmp/healthy"]}});
    let migration = merged(running("echo no schema; exit 4"), json!({"name": "migrate", "image": SHELL}));
    let hook = json!({"lifecycle": {"postStart": {"exec": {"command": ["false"]}}}});
    let job = json!({"restartPolicy": "Never", "containers": [merged(running("echo bad row 7; exit 9"), json!({"name": "load", "image": SHELL}))]});
    let job = object("batch/v1/Job", "load", json!({"spec": {"backoffLimit": 0, "template": {"spec": job}}}));
    with_cluster(|cluster| {
        cluster.diagnoses(&[
            fault("crash", "deployment/web", "crash pod/web-", [web(running("echo no such setting: colour; exit 3"))])
                .saying(&["exit code 3", "no such setting: colour"]),
            fault(
                "clean",
                "deployment/web",
                "exits-cleanly pod/web-",
                [web(running("echo first; echo nothing to watch"))],
            )
            .saying(&["exits by itself", "nothing to watch"]),
            fault("memory", "deployment/web", "out-of-memory pod/web-", [web(glutton)]).saying(&["32Mi"]),
            fault("command", "deployment/web", "cannot-start pod/web-", [web(json!({"command": ["/bin/serve"]}))])
                .saying(&["/bin/serve"]),
            fault("init", "deployment/web", "crash pod/web-", [placed(json!({"initContainers": [migration]}))])
                .saying(&["init container migrate", "no schema"]),
            fault("hook", "deployment/web", "hook-failed pod/web-", [web(hook)]).mended(),
            fault("job", "job/load", "crash pod/load-", [job]).saying(&["bad row 7"]),
            fault(
                "readiness",
                "deployment/web",
                "readiness-fails pod/web-",
                [web(json!({"readinessProbe": probe(failing.clone())}))],
            )
            .saying(&["/tmp/healthy"]),
            fault(
                "liveness",
                "deployment/web",
                "liveness-fails pod/web-",
                [web(json!({"livenessProbe": probe(failing)}))],
            )
            .saying(&["killed"]),
        ])
    })
}

fn claim(spec: Value) -> Value {
    let usual = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    object("v1/PersistentVolumeClaim", "data", json!({"spec": merged(usual, spec)}))
}

fn mounting(volume: Value) -> Value {
    app(
        "web",
        json!({"volumeMounts": [{"name": "v", "mountPath": "/v"}]}),
        json!({"volumes": [merged(json!({"name": "v"}), volume)]}),
    )
}

#[test]
fn pods_that_lack_an_object_or_a_node() -> Result<()> {
    let settings = object("v1/ConfigMap", "settings", json!({"data": {"colour": "red"}}));
    let variable = |from: Value| web(json!({"env": [{"name": "X", "valueFrom": from}]}));
    let claiming = || mounting(json!({"persistentVolumeClaim": {"claimName": "data"}}));
    with_cluster(|cluster| {
        cluster.diagnoses(&[
            fault(
                "map",
                "deployment/web",
                "config-map-missing configmap/setings",
                [settings.clone(), mounting(json!({"configMap": {"name": "setings"}}))],
            )
            .saying(&["one named settings"])
            .mended(),
            fault(
                "secret",
                "deployment/web",
                "secret-missing secret/db",
                [variable(json!({"secretKeyRef": {"name": "db", "key": "password"}}))],
            )
            .mended(),
            fault(
                "key",
                "deployment/web",
                "key-missing configmap/settings",
                [settings, variable(json!({"configMapKeyRef": {"name": "settings", "key": "color"}}))],
            )
            .saying(&["colour"])
            .mended(),
            fault("claim", "deployment/web", "claim-missing persistentvolumeclaim/data", [claiming()]),
            fault(
                "class",
                "deployment/web",
                "storage-class-missing persistentvolumeclaim/data",
                [claim(json!({"storageClassName": "fast"})), claiming()],
            ),
            fault(
                "volume",
                "pvc/data",
                "no-volume persistentvolumeclaim/data",
                [claim(json!({"storageClassName": ""}))],
            ),
            fault(
                "big",
                "deployment/web",
                "no-node-fits pod/web-",
                [web(json!({"resources": {"requests": {"cpu": "900"}}}))],
            )
            .saying(&["too little cpu", "900"])
            .mended(),
            fault(
                "selector",
                "deployment/web",
                "no-node-fits pod/web-",
                [placed(json!({"nodeSelector": {"disk": "ssd"}}))],
            )
            .saying(&["disk=ssd"])
            .mended(),
            fault("scheduler", "deployment/web", "no-scheduler pod/web-", [placed(json!({"schedulerName": "other"}))])
                .mended(),
            fault(
                "gate",
                "deployment/web",
                "scheduling-gated pod/web-",
                [placed(json!({"schedulingGates": [{"name": "example.com/wait"}]}))],
            )
            .mended(),
        ])
    })
}

#[test]
fn pods_that_the_api_refuses() -> Result<()> {
    let quota = |hard: Value| object("v1/ResourceQuota", "share", json!({"spec": {"hard": hard}}));
    let range = object(
        "v1/LimitRange",
        "sizes",
        json!({"spec": {"limits": [{"type": "Container", "max": {"memory": "64Mi"}}]}}),
    );
    let three = merged(web(json!({})), json!({"spec": {"replicas": 3}}));
    with_cluster(|cluster| {
        cluster.diagnoses(&[
            fault(
                "quota",
                "deployment/web",
                "quota-exceeded resourcequota/share",
                [quota(json!({"pods": "1"})), three],
            )
            .saying(&["1 of 1"])
            .mended(),
            fault(
                "unstated",
                "deployment/web",
                "quota-exceeded resourcequota/share",
                [quota(json!({"limits.memory": "1Gi"})), web(json!({}))],
            )
            .mended(),
            fault(
                "range",
                "deployment/web",
                "limit-range-refuses limitrange/sizes",
                [range, web(json!({"resources": {"limits": {"memory": "1Gi"}}}))],
            ),
            fault(
                "account",
                "deployment/web",
                "account-missing serviceaccount/robot",
                [placed(json!({"serviceAccountName": "robot"}))],
            )
            .mended(),
        ])
    })
}

#[test]
fn what_only_a_constraint_or_a_node_can_tell() -> Result<()> {
    let writer = web(running("touch /etc/app.pid && exec app"));
    let elsewhere = web(json!({"readinessProbe": probe(json!({"tcpSocket": {"port": 8081}}))}));
    let from = json!({"type": "Docker", "dockerStrategy": {}});
    let spec = json!({"source": {"dockerfile": format!("FROM {SHELL}\nRUN echo no compiler; exit 2")}, "strategy": from, "triggers": [{"type": "ConfigChange"}]});
    with_evenkeel(|cluster| {
        cluster.diagnoses(&[
            fault("uid", "deployment/web", "permission-denied pod/web-", [writer]).saying(&[
                "restricted-v2",
                "with the UID 1",
                "/etc has the owner 0",
                "0755",
                "chgrp",
            ]),
            fault(
                "root",
                "deployment/web",
                "constraint-refuses deployment/web",
                [web(json!({"securityContext": {"runAsUser": 0}}))],
            )
            .saying(&["runAsUser"]),
            fault("probe", "deployment/web", "readiness-fails pod/web-", [elsewhere])
                .saying(&["It listens on 0.0.0.0:8080"])
                .mended(),
            fault(
                "build",
                "bc/web",
                "build-failed build/web-1",
                [object("build.openshift.io/v1/BuildConfig", "web", json!({"spec": spec}))],
            )
            .saying(&["no compiler"]),
        ])?;
        let project = json!({"metadata": {"annotations": {"openshift.io/node-selector": "zone=east"}}});
        let template = placed(json!({"nodeSelector": {"zone": "west"}}))["spec"]["template"].take();
        let set = object(
            "apps/v1/DaemonSet",
            "agent",
            json!({"spec": {"selector": {"matchLabels": {"app": "web"}}, "template": template}}),
        );
        cluster.apply(object("v1/Namespace", "east", project))?;
        cluster.apply(merged(set, json!({"metadata": {"namespace": "east"}})))?;
        cluster
            .blames("ds/agent -n east", "node-selector-conflict daemonset/agent", &["zone=east", "zone=west"])
            .map(drop)
    })
}

#[test]
fn causes_that_lie_behind_a_plain_crash() -> Result<()> {
    let script = |text: &str, mode: u32, mount: Value| {
        let container = json!({"command": ["/run/s/start"], "volumeMounts": [merged(json!({"name": "v", "mountPath": "/run/s"}), mount)]});
        let volumes = json!({"volumes": [{"name": "v", "configMap": {"name": "script", "defaultMode": mode}}]});
        [object("v1/ConfigMap", "script", json!({"data": {"start": text}})), app("web", container, volumes)]
    };
    let hiding = app(
        "web",
        json!({"volumeMounts": [{"name": "v", "mountPath": "/bin"}]}),
        json!({"volumes": [{"name": "v", "emptyDir": {}}]}),
    );
    let refusal = r#"echo 'pods is forbidden: User "system:serviceaccount:right:default" cannot list resource "pods" in API group "" in the namespace "right"'; exit 1"#;
    let settings = object("v1/ConfigMap", "settings", json!({"data": {"DB_HOST": "web"}}));
    let caller = app(
        "caller",
        merged(
            running("echo connection refused; exit 1"),
            json!({"envFrom": [{"configMapRef": {"name": "settings"}}]}),
        ),
        json!({}),
    );
    with_evenkeel(|cluster| {
        cluster.diagnoses(&[
            fault("mode", "deployment/web", "cannot-start pod/web-", script("#!/bin/sh\nexec app\n", 0o644, json!({})))
                .saying(&["0644"])
                .mended(),
            fault(
                "ends",
                "deployment/web",
                "cannot-start pod/web-",
                script("#!/bin/sh\r\nexec app\r\n", 0o755, json!({})),
            )
            .saying(&["Windows"]),
            fault(
                "sub",
                "deployment/web",
                "key-missing configmap/script",
                script("#!/bin/sh\nexec app\n", 0o755, json!({"mountPath": "/run/s/start", "subPath": "stat"})),
            )
            .mended(),
            fault("hidden", "deployment/web", "cannot-start pod/web-", [hiding]).saying(&["hides"]),
            fault(
                "unit",
                "deployment/web",
                "out-of-memory pod/web-",
                [web(json!({"resources": {"limits": {"memory": "128m"}}}))],
            )
            .mended(),
            fault(
                "warned",
                "deployment/web",
                "crash pod/web-",
                [web(running("echo WARN /etc/x: Permission denied; echo FATAL: no key; exit 1"))],
            )
            .saying(&["no key"]),
            fault("right", "deployment/web", "account-lacks-right serviceaccount/default", [web(running(refusal))])
                .saying(&["--verb=list --resource=pods"]),
            fault(
                "mapped",
                "deployment/caller",
                "selector-matches-nothing service/web",
                [settings, caller, super::service(json!({}))],
            ),
        ])
    })
}

#[test]
fn image_streams_and_stateful_sets() -> Result<()> {
    with_evenkeel(|cluster| {
        cluster.run("oc tag --source=docker 127.0.0.1:5000/absent:1 web:1")?;
        cluster.blames("is/web", "image-tag-missing imagestream/web", &["import failed"])?;

        let template = web(json!({"image": "127.0.0.1:5000/shell:7"}))["spec"]["template"].take();
        cluster.apply(object("apps/v1/StatefulSet", "db", json!({"spec": {"selector": {"matchLabels": {"app": "web"}}, "serviceName": "other", "template": template}})))?;
        cluster.blames("sts/db", "image-not-found pod/db-0", &[])?;
        cluster.run(&format!("oc set image sts/db app={SHELL}"))?;
        cluster.paste(&cluster.blames("sts/db", "rollout-stalled statefulset/db", &[])?)?;
        cluster.apply(super::service(json!({"clusterIP": "None"})))?;
        cluster.blames("db-0.web.default.svc:8080", "name-unresolved statefulset/db", &["serviceName"])?;
        cluster.blames("web:80 --from sts/db", "service-port-unknown service/web", &["headless"]).map(drop)
    })
}
