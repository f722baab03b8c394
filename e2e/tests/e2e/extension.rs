//! Servers outside the cluster's pods that extend its API, and the credentials that they need.

use anyhow::Result;
use evenkeel_e2e::platform::DATA;
use evenkeel_e2e::process::{Run, Running, words};
use evenkeel_e2e::sandbox::{self, ADDRESS};
use serde_json::json;

use crate::cluster::Cluster;

/// The paths of a certificate and of its key.
pub(crate) struct Credential {
    pub(crate) certificate: String,
    pub(crate) key: String,
}

impl Credential {
    /// `options` are those of `openssl req`.
    fn new(name: &str, options: &str) -> Result<Self> {
        let stem = sandbox::scratch(name)?.display().to_string();
        let (certificate, key) = (format!("{stem}.crt"), format!("{stem}.key"));
        let make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes";
        words(&format!("{make} -subj /CN={name} -keyout {key} -out {certificate} {options}")).succeeds()?;
        Ok(Self { certificate, key })
    }

    /// A self-signed one, for a Service in the default namespace.
    pub(crate) fn of_service(name: &str) -> Result<Self> {
        Self::new(name, &format!("-addext subjectAltName=DNS:{name}.default.svc"))
    }

    /// From the cluster's authority.
    fn of_user(name: &str) -> Result<Self> {
        let authority = format!("{DATA}/pki/cluster.pem");
        let leaf = "-addext basicConstraints=CA:FALSE -addext extendedKeyUsage=clientAuth";
        Self::new(name, &format!("-CA {authority} -CAkey {authority} {leaf}"))
    }
}

impl Cluster {
    /// The path of a kubeconfig for a user with a certificate.
    pub(crate) fn kubeconfig_for(&self, user: &str) -> Result<String> {
        let Credential { certificate, key } = Credential::of_user(user)?;
        let path = format!("{key}.kubeconfig").replace(':', "-");
        std::fs::copy(&self.platform.kubeconfig, &path)?;
        let config = format!("kubectl config --kubeconfig={path}");
        self.run(&format!("{config} set-credentials own --client-certificate={certificate} --client-key={key}"))?;
        self.run(&format!("{config} set-context --current --user=own"))?;
        Ok(path)
    }

    /// Makes a Service on port 443 whose endpoints are these ports of the machine, all of them called ready.
    pub(crate) fn point_service_at(&self, name: &str, ports: &[u16]) -> Result<()> {
        let spec = json!({"ports": [{"port": 443}]});
        self.apply(json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": name}, "spec": spec}))?;
        for port in ports {
            self.apply(json!({
                "apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice", "addressType": "IPv4",
                "metadata": {"name": format!("{name}-{port}"), "labels": {"kubernetes.io/service-name": name}},
                "endpoints": [{"addresses": [ADDRESS], "conditions": {"ready": true}}], "ports": [{"port": port}],
            }))?;
        }
        Ok(())
    }

    /// Starts `scripts/extension.py`, which trusts what the cluster tells it to.
    pub(crate) fn start_extension(&self, port: u16, own: &Credential) -> Result<Running> {
        let trust =
            self.field("configmap/extension-apiserver-authentication -n kube-system --ignore-not-found", ".data")?;
        let mut command = words("python3");
        command.arg(evenkeel_e2e::root().join("e2e/scripts/extension.py")).arg(format!("{ADDRESS}:{port}"));
        let mut server = Running::start(command.args([&own.certificate, &own.key, &trust]))?;
        server.prints("listening")?;
        Ok(server)
    }
}
