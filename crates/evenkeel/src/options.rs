//! What the user asked of `up` or `join`. A flag wins over its variable, and that over the configuration file.

use std::net::Ipv4Addr;
use std::num::NonZero;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use clap::builder::BoolishValueParser;
use evenkeel_schema::codec::sole_yaml_document;
use ipnet::Ipv4Net;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::parts::Part;

#[derive(Clone, Debug, Default, PartialEq, clap::Args, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub(crate) struct Options {
    /// Deploy a small sample application
    #[arg(long, env = "EVENKEEL_DEMO", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    #[arg(value_parser = BoolishValueParser::new(), value_name = "BOOL", hide_possible_values = true)]
    pub(crate) demo: Option<bool>,
    /// The node's name [default: the host name at the first start]
    #[arg(long, env = "EVENKEEL_NODE_NAME", value_name = "NAME")]
    pub(crate) node_name: Option<String>,
    /// The node's address [default: the one that the default route uses]
    #[arg(long, env = "EVENKEEL_NODE_IP", value_name = "IP")]
    pub(crate) node_ip: Option<Ipv4Addr>,
    /// Run only these parts
    #[arg(long, env = "EVENKEEL_ONLY", value_name = "PART,...", value_delimiter = ',')]
    pub(crate) only: Option<Vec<Part>>,
    /// Run all parts but these
    #[arg(long, env = "EVENKEEL_WITHOUT", value_name = "PART,...", value_delimiter = ',')]
    pub(crate) without: Option<Vec<Part>>,
    /// The address that the API, the node and the router listen on [default: 0.0.0.0]
    #[arg(long, env = "EVENKEEL_BIND_ADDRESS", value_name = "IP")]
    pub(crate) bind_address: Option<Ipv4Addr>,
    /// The API's port; 0 takes a free one [default: 6443]
    #[arg(long, env = "EVENKEEL_API_PORT", value_name = "PORT")]
    pub(crate) api_port: Option<u16>,
    /// The node's port; 0 takes a free one [default: 10250]
    #[arg(long, env = "EVENKEEL_NODE_PORT", value_name = "PORT")]
    pub(crate) node_port: Option<u16>,
    /// The router's port for HTTP [default: 80]
    #[arg(long, env = "EVENKEEL_HTTP_PORT", value_name = "PORT")]
    pub(crate) http_port: Option<u16>,
    /// The router's port for HTTPS [default: 443]
    #[arg(long, env = "EVENKEEL_HTTPS_PORT", value_name = "PORT")]
    pub(crate) https_port: Option<u16>,
    /// Pods' addresses, fixed at the first start [default: 10.128.0.0/14]
    #[arg(long, env = "EVENKEEL_POD_RANGE", value_name = "CIDR")]
    pub(crate) pod_range: Option<Ipv4Net>,
    /// Services' addresses, fixed at the first start [default: 172.30.0.0/16]
    #[arg(long, env = "EVENKEEL_SERVICE_RANGE", value_name = "CIDR")]
    pub(crate) service_range: Option<Ipv4Net>,
    /// The domain of Routes' hosts [default: the last one set, or else apps.localhost]
    #[arg(long, env = "EVENKEEL_ROUTE_DOMAIN", value_name = "DOMAIN")]
    pub(crate) route_domain: Option<String>,
    /// Further names and addresses for the API's certificate, such as a load balancer's
    #[arg(long, env = "EVENKEEL_API_NAMES", value_name = "HOST,...", value_delimiter = ',')]
    pub(crate) api_names: Option<Vec<String>>,
    /// The most pods on this node [default: 250]
    #[arg(long, env = "EVENKEEL_MAX_PODS", value_name = "COUNT")]
    pub(crate) max_pods: Option<u32>,
    /// Evict pods when less is left, as in `memory.available<500Mi,nodefs.available<10%` [default: 100Mi and 1Gi]
    #[arg(long, env = "EVENKEEL_EVICTION_HARD", value_name = "SIGNAL<AMOUNT,...")]
    pub(crate) eviction_hard: Option<String>,
    /// For how long the node keeps new pods away after a shortage [default: 60]
    #[arg(long, env = "EVENKEEL_PRESSURE_SECONDS", value_name = "SECONDS")]
    pub(crate) pressure_seconds: Option<u32>,
    /// For how long a node may be silent before it counts as lost [default: 40]
    #[arg(long, env = "EVENKEEL_NODE_GRACE_SECONDS", value_name = "SECONDS")]
    pub(crate) node_grace_seconds: Option<u32>,
    /// The longest wait for nodes to confirm that they route to a pod, or no longer do; 0 waits for none [default: 5]
    #[arg(long, env = "EVENKEEL_ACKNOWLEDGE_SECONDS", value_name = "SECONDS")]
    pub(crate) acknowledge_seconds: Option<u16>,
    /// For how long the registry keeps an image that nothing refers to [default: 3600]
    #[arg(long, env = "EVENKEEL_IMAGE_KEEP_SECONDS", value_name = "SECONDS")]
    pub(crate) image_keep_seconds: Option<NonZero<u32>>,
    /// How often scheduled image stream tags are imported [default: 900]
    #[arg(long, env = "EVENKEEL_IMPORT_SECONDS", value_name = "SECONDS")]
    pub(crate) import_seconds: Option<NonZero<u32>>,
    /// For how long the platform's own certificates last; they are renewed halfway [default: a year]
    #[arg(long, env = "EVENKEEL_CERTIFICATE_SECONDS", value_name = "SECONDS")]
    pub(crate) certificate_seconds: Option<u32>,
    /// The time between scheduled backups; 0 makes none [default: a day]
    #[arg(long, env = "EVENKEEL_BACKUP_SECONDS", value_name = "SECONDS")]
    pub(crate) backup_seconds: Option<u32>,
    /// How many scheduled backups are kept [default: 7]
    #[arg(long, env = "EVENKEEL_BACKUP_KEEP", value_name = "COUNT")]
    pub(crate) backup_keep: Option<NonZero<u16>>,
    /// Where scheduled backups go [default: backups, in the data directory]
    #[arg(long, env = "EVENKEEL_BACKUP_DIR", value_name = "DIR")]
    pub(crate) backup_dir: Option<PathBuf>,
    /// Put the registry's images into scheduled backups too
    #[arg(long, env = "EVENKEEL_BACKUP_REGISTRY", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    #[arg(value_parser = BoolishValueParser::new(), value_name = "BOOL", hide_possible_values = true)]
    pub(crate) backup_registry: Option<bool>,
    /// Keep the store in this etcd, which several servers can share [default: the last one set, or else a file]
    #[arg(long, env = "EVENKEEL_ETCD", value_name = "URL,...", value_delimiter = ',')]
    pub(crate) etcd: Option<Vec<String>>,
    /// The authority of etcd's certificates
    #[arg(long, env = "EVENKEEL_ETCD_CA", value_name = "FILE")]
    pub(crate) etcd_ca: Option<PathBuf>,
    /// A certificate to show to etcd
    #[arg(long, env = "EVENKEEL_ETCD_CERT", value_name = "FILE")]
    pub(crate) etcd_cert: Option<PathBuf>,
    /// Its key
    #[arg(long, env = "EVENKEEL_ETCD_KEY", value_name = "FILE")]
    pub(crate) etcd_key: Option<PathBuf>,
    /// These four only from the file: as flags, they belong to `join`.
    #[arg(skip)]
    pub(crate) url: Option<String>,
    #[arg(skip)]
    pub(crate) token: Option<String>,
    #[arg(skip)]
    pub(crate) token_file: Option<PathBuf>,
    #[arg(skip)]
    pub(crate) server: Option<bool>,
    /// Only from the file: as a flag, it belongs to every command.
    #[arg(skip)]
    pub(crate) data_dir: Option<PathBuf>,
}

/// The settings that are the server's to choose, and that `join` refuses without `--server`.
pub(crate) const SERVERS_OWN: [&str; 21] = [
    "demo",
    "only",
    "without",
    "api-port",
    "pod-range",
    "service-range",
    "route-domain",
    "api-names",
    "node-grace-seconds",
    "acknowledge-seconds",
    "image-keep-seconds",
    "import-seconds",
    "certificate-seconds",
    "backup-seconds",
    "backup-keep",
    "backup-dir",
    "backup-registry",
    "etcd",
    "etcd-ca",
    "etcd-cert",
    "etcd-key",
];

/// Everything that reads the configuration file must come through here, and so understand it alike.
pub(crate) fn parse_file<T: DeserializeOwned>(file: &[u8]) -> Result<T> {
    let yaml = sole_yaml_document(file)?;
    let parsed = serde_saphyr::from_str_with_options(&yaml, serde_saphyr::options! { with_snippet: false });
    parsed.map_err(|error| anyhow!(error.render_with_formatter(&serde_saphyr::UserMessageFormatter)))
}

impl Options {
    /// The first of [`SERVERS_OWN`] that is set.
    pub(crate) fn servers_own(&self) -> Option<&'static str> {
        let all = serde_json::json!(self);
        SERVERS_OWN.into_iter().find(|name| !all[name].is_null())
    }

    pub(crate) fn read(path: &Path) -> Result<Self> {
        let bytes = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
        Self::parse(bytes).with_context(|| path.display().to_string())
    }

    fn parse(file: impl AsRef<[u8]>) -> Result<Self> {
        parse_file(file.as_ref()).map(Option::unwrap_or_default)
    }

    /// Fills what is unset from `file`.
    pub(crate) fn over(self, file: Self) -> Self {
        // These two are one choice.
        let chosen = self.only.is_some() || self.without.is_some();
        let (only, without) = if chosen { (self.only, self.without) } else { (file.only, file.without) };
        Self {
            demo: self.demo.or(file.demo),
            node_name: self.node_name.or(file.node_name),
            node_ip: self.node_ip.or(file.node_ip),
            only,
            without,
            bind_address: self.bind_address.or(file.bind_address),
            api_port: self.api_port.or(file.api_port),
            node_port: self.node_port.or(file.node_port),
            http_port: self.http_port.or(file.http_port),
            https_port: self.https_port.or(file.https_port),
            pod_range: self.pod_range.or(file.pod_range),
            service_range: self.service_range.or(file.service_range),
            api_names: self.api_names.or(file.api_names),
            route_domain: self.route_domain.or(file.route_domain),
            max_pods: self.max_pods.or(file.max_pods),
            eviction_hard: self.eviction_hard.or(file.eviction_hard),
            pressure_seconds: self.pressure_seconds.or(file.pressure_seconds),
            node_grace_seconds: self.node_grace_seconds.or(file.node_grace_seconds),
            url: file.url,
            token: file.token,
            token_file: file.token_file,
            acknowledge_seconds: self.acknowledge_seconds.or(file.acknowledge_seconds),
            image_keep_seconds: self.image_keep_seconds.or(file.image_keep_seconds),
            import_seconds: self.import_seconds.or(file.import_seconds),
            server: file.server,
            certificate_seconds: self.certificate_seconds.or(file.certificate_seconds),
            backup_seconds: self.backup_seconds.or(file.backup_seconds),
            backup_keep: self.backup_keep.or(file.backup_keep),
            backup_dir: self.backup_dir.or(file.backup_dir),
            backup_registry: self.backup_registry.or(file.backup_registry),
            etcd: self.etcd.or(file.etcd),
            etcd_ca: self.etcd_ca.or(file.etcd_ca),
            etcd_cert: self.etcd_cert.or(file.etcd_cert),
            etcd_key: self.etcd_key.or(file.etcd_key),
            data_dir: self.data_dir.or(file.data_dir),
        }
    }
}

#[cfg(test)]
mod tests {
    use clap::{Args, FromArgMatches};

    use super::*;

    fn command() -> clap::Command {
        Options::augment_args(clap::Command::new("up").no_binary_name(true))
    }

    fn flags(line: &str) -> Options {
        let command = command().mut_args(|flag| flag.env(None));
        Options::from_arg_matches(&command.get_matches_from(line.split_whitespace())).unwrap()
    }

    #[test]
    fn every_flag_is_a_variable_and_a_key() {
        for flag in command().get_arguments() {
            let name = flag.get_long().unwrap();
            assert_eq!(flag.get_env().unwrap(), &*format!("EVENKEEL_{}", name.to_uppercase().replace('-', "_")));
            assert_eq!(Options::parse(format!("{name}: null")).unwrap(), Options::default());
        }
    }

    #[test]
    fn flags_win_over_the_file() {
        let file = Options::parse("demo: true\napi-port: 1\nonly: [api]\npod-range: 10.0.0.0/16").unwrap();
        assert_eq!(flags("").over(file.clone()), flags("--demo --api-port 1 --only api --pod-range 10.0.0.0/16"));
        let given = "--demo=false --api-port 2 --without node,router";
        assert_eq!(flags(given).over(file), flags(&format!("{given} --pod-range 10.0.0.0/16")));
    }

    #[test]
    fn a_bad_file_is_refused_in_one_line_and_an_empty_one_is_fine() {
        for (yaml, named) in [
            ("api_port: 1", "api_port"),
            ("\napi-port: 70000", "line 2"),
            ("only: [apy]", "apy"),
            ("demo: true\ndemo: false", "`demo` is not allowed here at line 2"),
        ] {
            let message = Options::parse(yaml).unwrap_err().to_string();
            assert!(message.contains(named) && !message.contains('\n'), "{message}");
        }
        assert_eq!(Options::parse("# nothing\n").unwrap(), Options::default());
        let saved = "\u{feff}---\r\n# a note\r\n---\r\n\r\napi-port: 1 # another\r\n---\r\n";
        assert_eq!(Options::parse(saved).unwrap(), flags("--api-port 1"));
        assert!(Options::parse(saved.replace(": 1", ": x")).unwrap_err().to_string().contains("line 5"));
    }
}
