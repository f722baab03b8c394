//! The cluster that a command calls.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use evenkeel_cluster::Cluster;
use evenkeel_pki::Verifier;
use hyper_rustls::{FixedServerNameResolver, HttpsConnectorBuilder};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use kube::client::ConfigExt;
use kube::config::{KubeConfigOptions, Kubeconfig};

use crate::access;
use crate::data_dir::{DataDir, Found};

const CONNECT_TIME: Duration = Duration::from_secs(10);

#[derive(Default, clap::Args)]
pub(crate) struct Target {
    /// The cluster to ask [default: that of --data-dir, of KUBECONFIG, or of this machine]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
}

impl Target {
    /// `named` is whether the user chose the directory.
    pub(crate) async fn connect(&self, dir: &DataDir, named: bool) -> Result<Cluster> {
        let kubeconfig = self.kubeconfig(dir, named)?;
        access::choose_cryptography();
        let choice = KubeConfigOptions { context: self.context.clone(), ..Default::default() };
        let proxies =
            Vec::from_iter(kubeconfig.clusters.iter().filter_map(|it| it.cluster.as_ref()?.proxy_url.clone()));
        let config = kube::Config::from_custom_kubeconfig(kubeconfig, &choice).await?;
        // One from the environment is meant for other places, and is passed by.
        let is_named =
            |proxy: &http::Uri| proxies.iter().any(|it| it.parse::<http::Uri>().is_ok_and(|it| it == *proxy));
        ensure!(!config.proxy_url.as_ref().is_some_and(is_named), "a kubeconfig's proxy-url is not supported");
        Ok(Cluster::new(client(&config)?))
    }

    fn kubeconfig(&self, dir: &DataDir, named: bool) -> Result<Kubeconfig> {
        if let Some(path) = &self.kubeconfig {
            return Ok(Kubeconfig::read_from(path)?);
        }
        let inherited = std::env::var_os("KUBECONFIG").is_some_and(|paths| !paths.is_empty());
        if !named && (inherited || self.context.is_some() || !dir.path().exists()) {
            return Kubeconfig::read().context("no cluster to ask: run this on the server, or set KUBECONFIG");
        }
        ensure!(dir.inspect()? == Found::Cluster, "there is no cluster in {dir}");
        ensure!(!dir.membership().exists(), "{dir} is a worker's: run this on the server, or set --kubeconfig");
        ensure!(dir.kubeconfig().exists(), "the cluster in {dir} is not running");
        Ok(Kubeconfig::read_from(dir.kubeconfig())?)
    }
}

/// By hand, because kube's own client refuses a server whose certificate is its own authority, which `oc` accepts.
fn client(config: &kube::Config) -> Result<kube::Client> {
    let (mut tls, mut tcp) = (config.rustls_client_config()?, HttpConnector::new());
    if let Some(authorities) = config.root_cert.clone().filter(|_| !config.accept_invalid_certs) {
        let trusted = authorities.into_iter().map(Into::into).collect();
        tls.dangerous().set_certificate_verifier(Arc::new(Verifier::trusting(Some(trusted))));
    }
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(Some(CONNECT_TIME));
    let mut https = HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http();
    if let Some(name) = config.tls_server_name.clone() {
        https = https.with_server_name_resolver(FixedServerNameResolver::new(name.try_into()?));
    }
    let service = tower::ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_err(tower::BoxError::from)
        .service(Client::builder(TokioExecutor::new()).build(https.enable_http1().wrap_connector(tcp)));
    Ok(kube::Client::new(service, &config.default_namespace))
}
