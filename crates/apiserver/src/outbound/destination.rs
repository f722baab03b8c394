//! Whom an outbound request is for, and at which addresses they are.

use std::fmt;
use std::net::{IpAddr, SocketAddr};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use evenkeel_kinds::json::Json;
use evenkeel_kinds::openshift::hosted::service_named;
use serde_json::Value;

use super::Error;
use crate::acknowledgements::SLICES;
use crate::server::Server;
use crate::stored;

const HTTP_PORT: u16 = 80;
const HTTPS_PORT: u16 = 443;

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Destination {
    /// The namespace and name, if it is a Service.
    service: Option<(String, String)>,
    /// The name that its certificate must have.
    pub(super) host: String,
    port: u16,
    /// The PEM of the authorities to trust; empty for the system's. `None` trusts anybody.
    pub(super) authorities: Option<Vec<u8>>,
    /// Whether to show the certificate that lets the server speak for its users.
    pub(super) as_front_proxy: bool,
    /// It speaks HTTP without TLS.
    pub(super) is_plain: bool,
    /// Loopback and link-local addresses are refused.
    is_confined: bool,
}

impl Destination {
    /// From a `WebhookClientConfig`, which also gives the path.
    pub(super) fn of_webhook(config: &Value) -> Result<(Self, String), Error> {
        let destination = Self::of_service(config);
        let Some(url) = config["url"].as_str() else {
            return Ok((
                destination,
                config["service"]["path"].as_str().filter(|it| !it.is_empty()).unwrap_or("/").into(),
            ));
        };
        let url: http::Uri = url.parse().map_err(http::Error::from)?;
        Ok((Self::of_url(&url, destination.authorities.unwrap_or_default()), url.path().to_owned()))
    }

    pub(super) fn of_url(url: &http::Uri, authorities: Vec<u8>) -> Self {
        Self {
            service: None,
            host: url.host().unwrap_or_default().trim_matches(['[', ']']).to_owned(),
            port: url.port_u16().unwrap_or(HTTPS_PORT),
            authorities: Some(authorities),
            as_front_proxy: false,
            is_plain: false,
            is_confined: false,
        }
    }

    pub(super) fn of_errand(url: &http::Uri, authorities: Option<Vec<u8>>, is_confined: bool) -> Self {
        let (known, is_plain) = (Self::of_url(url, Vec::new()), url.scheme_str() == Some("http"));
        let service = service_named(&known.host).map(|(namespace, name)| (namespace.into(), name.into()));
        let port = url.port_u16().unwrap_or(if is_plain { HTTP_PORT } else { HTTPS_PORT });
        Self { service, port, authorities, is_plain, is_confined, ..known }
    }

    /// From the `spec` of an APIService.
    pub(crate) fn of_api_service(spec: &Value) -> Self {
        let destination = Self::of_service(spec);
        let authorities = destination.authorities.filter(|_| spec["insecureSkipTLSVerify"] != true);
        Self { authorities, as_front_proxy: true, ..destination }
    }

    fn of_service(config: &Value) -> Self {
        let (namespace, name) = (config["service"]["namespace"].text(), config["service"]["name"].text());
        Self {
            service: Some((namespace.into(), name.into())),
            host: format!("{name}.{namespace}.svc"),
            port: port(&config["service"]["port"]).unwrap_or(HTTPS_PORT),
            authorities: Some(STANDARD.decode(config["caBundle"].text()).unwrap_or_default()),
            as_front_proxy: false,
            is_plain: false,
            is_confined: false,
        }
    }

    pub(super) fn is_service(&self) -> bool {
        self.service.is_some()
    }

    pub(super) fn authority(&self) -> String {
        let host = if self.host.contains(':') { format!("[{}]", self.host) } else { self.host.clone() };
        // An identity provider may take its own name from this, and its URL has no default port.
        let usual = if self.is_plain { HTTP_PORT } else { HTTPS_PORT };
        if self.port == usual && !self.is_service() { host } else { format!("{host}:{}", self.port) }
    }

    /// In the order in which to try them.
    pub(super) async fn addresses(&self, server: &Server) -> Result<Vec<SocketAddr>, Error> {
        let all = self.look_up(server).await?;
        match all.iter().map(|it| it.ip().to_canonical()).find(|ip| self.is_confined && is_near(ip)) {
            Some(ip) => Err(Error::Confined(ip)),
            None => Ok(all),
        }
    }

    async fn look_up(&self, server: &Server) -> Result<Vec<SocketAddr>, Error> {
        let Some((namespace, name)) = &self.service else { return resolve(&self.host, self.port).await };
        let service = server.object("services", namespace, name).ok().flatten();
        let spec = &service.ok_or_else(|| Error::NoService(self.to_string()))?["spec"];
        if spec["type"] == "ExternalName" {
            return resolve(spec["externalName"].text(), self.port).await;
        }
        let served = spec["ports"].items().iter().find(|it| it["port"] == self.port && it["protocol"] == "TCP");
        let port_name = served.ok_or_else(|| Error::NoPort(self.to_string(), self.port))?["name"].text();
        let slices = server.summaries(SLICES, namespace);
        let slices = slices.filter(|slice| slice.label("kubernetes.io/service-name") == Some(name));
        let mut addresses: Vec<_> =
            slices.filter_map(|it| stored::decode(&it.entry).ok()).flat_map(|it| ready_in(&it, port_name)).collect();
        fastrand::shuffle(&mut addresses);
        Ok(addresses)
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.service {
            Some((namespace, name)) => write!(f, "{namespace}/{name}"),
            None => f.write_str(&self.host),
        }
    }
}

fn is_near(ip: &IpAddr) -> bool {
    let is_link_local = match ip {
        IpAddr::V4(ip) => ip.is_link_local(),
        IpAddr::V6(ip) => ip.is_unicast_link_local(),
    };
    is_link_local || ip.is_loopback() || ip.is_unspecified()
}

fn port(value: &Value) -> Option<u16> {
    u16::try_from(value.as_u64()?).ok()
}

fn ready_in(slice: &Value, port_name: &str) -> Vec<SocketAddr> {
    let named = slice["ports"].items().iter().find(|it| it["name"].text() == port_name);
    let ready = slice["endpoints"].items().iter().filter(|endpoint| endpoint["conditions"]["ready"] != false);
    ready
        .filter_map(|it| Some(SocketAddr::new(it["addresses"][0].text().parse().ok()?, port(&named?["port"])?)))
        .collect()
}

async fn resolve(host: &str, port: u16) -> Result<Vec<SocketAddr>, Error> {
    let found = tokio::net::lookup_host((host, port)).await;
    Ok(found.map_err(|cause| Error::Connect { address: host.to_owned(), cause })?.collect())
}
