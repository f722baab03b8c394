//! The cluster that a command calls.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use evenkeel_cluster::Cluster;
use kube::config::{KubeConfigOptions, Kubeconfig};

use crate::access;
use crate::data_dir::{DataDir, Found};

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
        Ok(Cluster::new(kube::Config::from_custom_kubeconfig(kubeconfig, &choice).await?.try_into()?))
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
