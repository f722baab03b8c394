//! One node of upstream Kubernetes in the sandbox: etcd, containerd, runc, a CNI bridge and kube-proxy with nftables.
//! It is tuned in its favour: client rate limits are lifted, kube-proxy syncs at once, and nobody elects a leader.

use std::fs;
use std::net::TcpStream;
use std::path::PathBuf;
use std::time::Duration;

use crate::process::{Run, Running, words};
use crate::sandbox::ADDRESS;
use crate::{registry, sandbox, wait};
use anyhow::Result;
use serde_json::json;

/// Set for a run of the tests against upstream.
pub const WANTED: &str = "E2E_UPSTREAM";
pub const PROGRAMS: &[&str] = &["kubectl", "kubelet", "containerd", "conntrack", "etcd", "nft", "openssl"];

const FOLDER: &str = "/var/lib/upstream";
const PODS: &str = "10.128.0.0/23";
const RATE: u32 = 1000;
const BURST: u32 = 2000;

/// The kubelet insists on these settings of the whole machine. It is shown files of the sandbox's in their place.
const KERNEL_SETTINGS: &[(&str, u32)] = &[
    ("vm/overcommit_memory", 1),
    ("vm/panic_on_oom", 0),
    ("kernel/panic", 10),
    ("kernel/panic_on_oops", 1),
    ("kernel/keys/root_maxkeys", 1_000_000),
    ("kernel/keys/root_maxbytes", 25_000_000),
];

/// The name of each kubeconfig, and its user and groups.
const ACCOUNTS: &[(&str, &str, &str)] = &[
    ("admin", "admin", ",system:masters"),
    ("controllers", "system:kube-controller-manager", ""),
    ("scheduler", "system:kube-scheduler", ""),
    ("kubelet", "system:node:node1", ",system:nodes"),
    ("proxy", "system:kube-proxy", ""),
];

/// Starts from empty state. Returns the administrator's kubeconfig once the API is ready, and the servers.
pub fn start() -> Result<(PathBuf, Vec<Running>)> {
    // Fails outside a sandbox, before anything is changed.
    sandbox::scratch("")?;
    fs::create_dir_all(format!("{FOLDER}/cni"))?;
    std::env::set_current_dir(FOLDER)?;
    prepare_machine()?;
    write_credentials()?;
    write_settings()?;

    let serve = |line: &str| Running::server(line.split(' ').next().unwrap_or_default(), &mut words(line));
    let tick = Duration::from_millis(20);
    let etcd = "http://127.0.0.1:2379";
    let mut servers = vec![
        serve(&format!("etcd --data-dir=etcd --listen-client-urls={etcd} --advertise-client-urls={etcd}"))?,
        serve("containerd --config=containerd.toml")?,
    ];
    wait::every(tick, "etcd", || Ok(TcpStream::connect("127.0.0.1:2379")?))?;
    // Streamed lists need a newer etcd than Debian 12 has.
    servers.push(serve(&format!(
        "kube-apiserver --etcd-servers={etcd} --advertise-address={ADDRESS} --service-cluster-ip-range=172.30.0.0/16 \
         --tls-cert-file=tls.crt --tls-private-key-file=tls.key --token-auth-file=tokens.csv \
         --authorization-mode=Node,RBAC --enable-admission-plugins=NodeRestriction --allow-privileged \
         --kubelet-preferred-address-types=InternalIP \
         --service-account-issuer=https://kubernetes.default.svc --service-account-key-file=signing.key \
         --service-account-signing-key-file=signing.key --feature-gates=WatchList=false"
    ))?);
    wait::every(tick, "kube-apiserver's port", || Ok(TcpStream::connect("127.0.0.1:6443")?))?;
    wait::until("kube-apiserver", || words("curl -sf --cacert tls.crt https://127.0.0.1:6443/readyz").succeeds())?;

    let tuning = format!("--leader-elect=false --secure-port=0 --kube-api-qps={RATE} --kube-api-burst={BURST}");
    for line in [
        &format!(
            "kube-controller-manager --kubeconfig=controllers {tuning} --use-service-account-credentials \
             --service-account-private-key-file=signing.key --root-ca-file=tls.crt --flex-volume-plugin-dir=plugins"
        ),
        &format!("kube-scheduler --kubeconfig=scheduler {tuning}"),
        &format!("kubelet --kubeconfig=kubelet --config=kubelet.json --node-ip={ADDRESS}"),
        "kube-proxy --config=proxy.json",
    ] {
        servers.push(serve(line)?);
    }
    Ok((PathBuf::from(FOLDER).join("admin"), servers))
}

fn prepare_machine() -> Result<()> {
    for (setting, value) in KERNEL_SETTINGS {
        let stand_in = setting.replace('/', ".");
        fs::write(&stand_in, format!("{value}\n"))?;
        words(&format!("mount --bind {stand_in} /proc/sys/{setting}")).succeeds()?;
    }
    // These two belong to the network namespace.
    for setting in ["ipv4/ip_forward", "bridge/bridge-nf-call-iptables"] {
        let path = PathBuf::from("/proc/sys/net").join(setting);
        if path.exists() {
            fs::write(path, "1")?;
        }
    }
    // A bridge without an address of its own takes one of its ports', and pods would remember the old one.
    words("ip link add cni0 address 02:00:0a:80:00:01 type bridge").succeeds().map(drop)
}

fn write_credentials() -> Result<()> {
    words(&format!(
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=upstream -keyout tls.key \
         -out tls.crt -addext subjectAltName=IP:127.0.0.1,IP:{ADDRESS},IP:172.30.0.1"
    ))
    .succeeds()?;
    words("openssl ecparam -name prime256v1 -genkey -noout -out signing.key").succeeds()?;
    let mut tokens = String::new();
    for (name, user, groups) in ACCOUNTS {
        let token = fs::read_to_string("/proc/sys/kernel/random/uuid")?.trim().to_owned();
        tokens += &format!("{token},{user},{user}{groups}\n");
        let cluster = json!({"server": "https://127.0.0.1:6443", "certificate-authority": format!("{FOLDER}/tls.crt")});
        let kubeconfig = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "upstream", "cluster": cluster}],
            "users": [{"name": name, "user": {"token": token}}],
            "contexts": [{"name": name, "context": {"cluster": "upstream", "user": name}}],
            "current-context": name,
        });
        fs::write(name, kubeconfig.to_string())?;
    }
    Ok(fs::write("tokens.csv", tokens)?)
}

fn write_settings() -> Result<()> {
    let addresses = json!({"type": "host-local", "subnet": PODS});
    let bridge =
        json!({"type": "bridge", "bridge": "cni0", "isDefaultGateway": true, "hairpinMode": true, "ipam": addresses});
    // Host ports cost each pod's start some time, so the benchmark goes without them.
    let host_ports = json!({"type": "portmap", "backend": "nftables", "capabilities": {"portMappings": true}});
    let plugins: Vec<_> = [bridge].into_iter().chain(std::env::var_os(WANTED).map(|_| host_ports)).collect();
    let network = json!({"cniVersion": "1.0.0", "name": "pods", "plugins": plugins});
    // Lowering a process's OOM score takes a capability that a container's root may lack.
    let containerd = format!(
        r#"version = 2
        disabled_plugins = ["io.containerd.internal.v1.opt"]
        [plugins."io.containerd.grpc.v1.cri"]
        sandbox_image = "{}/pause:1"
        restrict_oom_score_adj = true
        cni = {{ bin_dir = {}, conf_dir = "{FOLDER}/cni" }}"#,
        registry::ADDRESS,
        json!(crate::tools().join("env/lib/cni")),
    );
    let kubelet = json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
        "protectKernelDefaults": true,
        "authentication": {"anonymous": {"enabled": true}},
        "authorization": {"mode": "AlwaysAllow"},
        "clusterDNS": ["172.30.0.10"],
        "clusterDomain": "cluster.local",
        "failSwapOn": false,
        "maxPods": 250,
        "oomScoreAdj": 0,
        "resolvConf": "",
        "volumePluginDir": format!("{FOLDER}/plugins"),
        "imageGCHighThresholdPercent": 100,
        "evictionHard": {"memory.available": "100Mi"},
        "kubeAPIQPS": RATE,
        "kubeAPIBurst": BURST,
    });
    let proxy = json!({
        "apiVersion": "kubeproxy.config.k8s.io/v1alpha1",
        "kind": "KubeProxyConfiguration",
        "mode": "nftables",
        "nftables": {"minSyncPeriod": "1ms"},
        "clusterCIDR": PODS,
        "oomScoreAdj": 0,
        // Otherwise it resizes a table of the whole machine.
        "conntrack": {"maxPerCore": 0},
        "clientConnection": {"kubeconfig": format!("{FOLDER}/proxy"), "qps": RATE, "burst": BURST},
    });
    fs::write("cni/pods.conflist", network.to_string())?;
    fs::write("containerd.toml", containerd)?;
    fs::write("kubelet.json", kubelet.to_string())?;
    Ok(fs::write("proxy.json", proxy.to_string())?)
}
