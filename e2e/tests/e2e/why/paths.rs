//! Between a client and a pod that works: Routes, Services, ports and policies.

use anyhow::Result;
use evenkeel_e2e::process::{Run, words};
use serde_json::{Value, json};

use super::{app, fault, first, merged, object, route, running, service, web};
use crate::cluster::{Cluster, file, pod, same, with_cluster, with_evenkeel, with_spec};

fn healthy() -> [Value; 2] {
    [web(json!({})), service(json!({}))]
}

fn beside(more: impl IntoIterator<Item = Value>) -> Vec<Value> {
    healthy().into_iter().chain(more).collect()
}

fn policy(spec: Value) -> Value {
    object("networking.k8s.io/v1/NetworkPolicy", "guard", json!({"spec": merged(json!({"podSelector": {}}), spec)}))
}

fn ingress(port: u16, spec: Value) -> Value {
    let path =
        json!({"path": "/", "pathType": "Prefix", "backend": {"service": {"name": "web", "port": {"number": port}}}});
    let rules = json!({"rules": [{"host": format!("shop{port}.example.com"), "http": {"paths": [path]}}]});
    object("networking.k8s.io/v1/Ingress", "web", json!({"spec": merged(rules, spec)}))
}

/// A certificate that ended yesterday, and its key.
fn expired() -> Result<[String; 2]> {
    let (key, request) = (file("old.key", "")?, file("old.csr", "")?);
    words(&format!(
        "openssl req -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=old -keyout {key} -out {request}"
    ))
    .succeeds()?;
    let (index, folder) = (file("index.txt", "")?, evenkeel_e2e::sandbox::scratch("")?);
    let settings = file(
        "ca.cnf",
        &format!(
            "[ca]\ndefault_ca=own\n[own]\ndatabase={index}\nserial={index}.serial\npolicy=any\n[any]\ncommonName=supplied\n"
        ),
    )?;
    let dates = "-startdate 20200101000000Z -enddate 20210101000000Z";
    let sign = format!(
        "openssl ca -batch -notext -selfsign -create_serial -md sha256 -config {settings} -keyfile {key} -in {request} {dates} -outdir"
    );
    Ok([words(&sign).arg(folder).succeeds()?, std::fs::read_to_string(key)?])
}

#[test]
fn services_that_lead_nowhere() -> Result<()> {
    let sending_to = |target: Value| service(json!({"ports": [{"port": 80, "targetPort": target}]}));
    let declaring = || web(json!({"ports": [{"name": "http", "containerPort": 8080}]}));
    let caller = app("caller", running("wget -qO- http://web:80/ && exec app"), json!({}));
    let only_friends = json!({"ingress": [{"from": [{"podSelector": {"matchLabels": {"app": "fronted"}}}]}]});
    with_cluster(|cluster| {
        let [certificate, key] = expired()?;
        let secret = object(
            "v1/Secret",
            "old",
            json!({"type": "kubernetes.io/tls", "stringData": {"tls.crt": certificate, "tls.key": key}}),
        );
        cluster.diagnoses(&[
            fault(
                "typo",
                "service/web",
                "selector-matches-nothing service/web",
                [web(json!({})), service(json!({"selector": {"app": "wbe"}}))],
            )
            .saying(&["deployment/web", "app=web, not app=wbe"])
            .mended(),
            fault("name", "service/web", "port-name-unknown service/web", [declaring(), sending_to(json!("htp"))])
                .saying(&["8080 (http)"])
                .mended(),
            fault("port", "service/web", "port-not-listening service/web", [declaring(), sending_to(json!(9090))])
                .saying(&["9090", "8080"])
                .mended(),
            fault(
                "idle",
                "http://web.idle.svc",
                "scaled-to-zero deployment/web",
                [merged(web(json!({})), json!({"spec": {"replicas": 0}})), service(json!({}))],
            )
            .mended(),
            fault("wrong", "http://web.wrong.svc:81", "service-port-unknown service/web", healthy()),
            fault(
                "closed",
                "service/web",
                "policy-drops networkpolicy/guard",
                beside([policy(json!({"policyTypes": ["Ingress"]}))]),
            )
            .saying(&["allows nothing"])
            .mended(),
            fault("friends", "service/web", "policy-drops networkpolicy/guard", beside([policy(only_friends)]))
                .saying(&["app=fronted"]),
            fault("chain", "deployment/caller", "selector-matches-nothing service/web", [service(json!({})), caller]),
            fault("backend", "ingress/web", "service-port-unknown ingress/web", beside([ingress(8080, json!({}))])),
            fault(
                "class",
                "ingress/web",
                "ingress-class-missing ingress/web",
                beside([ingress(80, json!({"ingressClassName": "nginx"}))]),
            ),
            fault(
                "old",
                "ingress/web",
                "certificate-expired secret/old",
                beside([secret, ingress(80, json!({"tls": [{"secretName": "old"}]}))]),
            )
            .saying(&["2021-01-01"]),
        ])
    })
}

#[test]
fn routes_that_lead_nowhere() -> Result<()> {
    let loopback = web(running("echo hello >/tmp/index.html; exec httpd -f -h /tmp -p 127.0.0.1:8080"));
    let sorry = web(running(
        r"exec nc -ll -p 8080 -e sh -c 'read line; printf %b HTTP/1.0\\040500\\040No\\r\\n\\r\\n; sleep 1'",
    ));
    let host = || route(json!({"host": "shop.example.com"}));
    with_evenkeel(|cluster| {
        let [certificate, key] = expired()?;
        cluster.apply_in("first", &beside([host()]))?;
        cluster.await_healthy("http://shop.example.com")?;
        cluster.diagnoses(&[
            fault("second", "route/web", "route-rejected route/web", beside([host()])).saying(&["route/web in first"]),
            fault(
                "target",
                "route/web",
                "service-missing service/wed",
                beside([route(json!({"to": {"name": "wed"}}))]),
            )
            .saying(&["one named web"]),
            fault(
                "port",
                "route/web",
                "service-port-unknown route/web",
                beside([route(json!({"port": {"targetPort": 80}}))]),
            )
            .mended(),
            fault("weight", "route/web", "no-weight route/web", beside([route(json!({"to": {"weight": 0}}))])).mended(),
            fault("plain", "https://web-plain.apps.localhost", "tls-mismatch route/web", beside([route(json!({}))]))
                .mended(),
            fault(
                "old",
                "route/web",
                "certificate-expired route/web",
                beside([route(json!({"tls": {"termination": "edge", "certificate": certificate, "key": key}}))]),
            )
            .mended(),
            fault(
                "path",
                "http://web-path.apps.localhost/b",
                "no-route route/web",
                beside([route(json!({"path": "/a"}))]),
            ),
            fault("host", "http://web-hots.apps.localhost", "no-route host/", beside([route(json!({}))]))
                .saying(&["web-host.apps.localhost"]),
            fault(
                "loopback",
                "route/web",
                "listens-on-loopback pod/web-",
                [loopback, service(json!({})), route(json!({}))],
            )
            .saying(&["127.0.0.1:8080"]),
            fault(
                "again",
                "route/web",
                "tls-mismatch route/web",
                [
                    web(running("exec httpd -f -p 8080")),
                    service(json!({})),
                    route(json!({"tls": {"termination": "reencrypt"}})),
                ],
            ),
            fault(
                "sorry",
                "http://web-sorry.apps.localhost",
                "application-error pod/web-",
                [sorry, service(json!({})), route(json!({}))],
            )
            .saying(&["500"]),
        ])
    })
}

fn start_client(cluster: &Cluster, name: &str) -> Result<()> {
    cluster.start(&pod(name, "exec app", json!({})))
}

#[test]
fn from_a_pod_the_path_is_really_tried() -> Result<()> {
    with_evenkeel(|cluster| {
        cluster.serve("web", 1)?;
        ["friend", "stranger"].iter().try_for_each(|name| start_client(cluster, name))?;
        let only_friends = json!({"podSelector": {"matchLabels": {"app": "web"}}, "ingress": [{"from": [{"podSelector": {"matchLabels": {"app": "friend"}}}]}]});
        cluster.apply(policy(only_friends))?;
        let cause = cluster.blames(
            "service/web --from stranger",
            "policy-drops networkpolicy/guard",
            &["pod/stranger can't connect", "app=friend"],
        )?;
        ["service/web --from friend", "service/web", "--from friend"]
            .iter()
            .try_for_each(|it| cluster.await_healthy(it))?;
        cluster.paste(&cause)?;
        cluster.await_healthy("deployment/web --from pod/stranger")?;
        cluster.blames("http://wed:80 --from friend", "service-missing service/wed", &["can't resolve wed"])?;
        cluster.blames("192.0.2.2:9 --from friend", "connection-fails pod/friend", &["connection refused"])?;

        cluster.apply(policy(json!({"policyTypes": ["Egress"], "egress": [{"to": [{"podSelector": {}}]}]})))?;
        cluster.paste(&cluster.blames(
            "service/web --from stranger",
            "policy-drops networkpolicy/guard",
            &["DNS"],
        )?)?;
        cluster.await_healthy("service/web --from stranger")
    })
}

/// Incident 4d, and the report on probes that use up ports.
#[test]
fn a_client_out_of_ports_is_blamed_and_probes_use_none_up() -> Result<()> {
    let narrow =
        json!({"securityContext": {"sysctls": [{"name": "net.ipv4.ip_local_port_range", "value": "40000 40019"}]}});
    let leak = "import socket, time\nheld = []\nwhile True:\n  try: held.append(socket.create_connection(('web', 80)))\n  except OSError as error: print(error, flush=True); time.sleep(1)";
    with_evenkeel(|cluster| {
        cluster.apply(evenkeel_e2e::backend::keeping_alive("web", 1, 0))?;
        cluster.apply(service(json!({})))?;
        cluster.await_healthy("service/web")?;
        let python = json!({"image": "127.0.0.1:5000/python:1", "command": ["python3", "-c", leak]});
        cluster.start(&with_spec(pod("catalog", "", python), narrow))?;
        for subject in ["pod/catalog", "service/web", "service/web --from catalog", ""] {
            cluster.blames(subject, "ports-exhausted pod/catalog", &["20 of its 20 source ports", "service/web"])?;
        }
        same(cluster.why("deployment/web")?["healthy"].as_bool(), Some(true))?;

        // Each pod gets 24 probes from 12 ports, which would run out if each rested for its minute.
        let probe =
            json!({"tcpSocket": {"port": 8080}, "periodSeconds": 1, "timeoutSeconds": 10, "initialDelaySeconds": 2});
        let probed = app("probed", json!({"readinessProbe": probe, "livenessProbe": probe}), json!({}));
        cluster.apply(merged(probed, json!({"spec": {"replicas": 20}})))?;
        cluster.await_healthy("deployment/probed")?;
        let range = "/proc/sys/net/ipv4/ip_local_port_range";
        let usual = std::fs::read_to_string(range)?;
        std::fs::write(range, "40000 40011")?;
        std::thread::sleep(std::time::Duration::from_secs(12));
        std::fs::write(range, usual)?;
        same(cluster.field("events --field-selector reason=Unhealthy", ".items[*].message")?, "")
    })
}

#[test]
fn two_faults_at_once_are_both_found_and_shared_symptoms_are_grouped() -> Result<()> {
    with_cluster(|cluster| {
        let needing = |name| {
            merged(
                app(name, json!({"envFrom": [{"secretRef": {"name": "db"}}]}), json!({})),
                json!({"spec": {"replicas": 2}}),
            )
        };
        cluster.apply_in(
            "shop",
            &[needing("cart"), needing("till"), web(json!({})), service(json!({"selector": {"app": "wbe"}}))],
        )?;
        evenkeel_e2e::wait::until("both causes", || {
            let report = cluster.why("")?;
            first(&report, "secret-missing secret/db", &["deployment/cart", "deployment/till"])?;
            same(
                (report["causes"][1]["code"].as_str(), report["causes"][2].is_null()),
                (Some("selector-matches-nothing"), true),
            )
        })
    })
}
