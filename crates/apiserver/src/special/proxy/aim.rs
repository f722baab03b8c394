//! Where a proxied request goes. It is always an address that a node has reported: its own, or one of its pods'.

use std::net::{IpAddr, SocketAddr};

use evenkeel_kinds::check::names;
use evenkeel_kinds::json::Json;
use serde_json::Value;

use crate::call::Call;
use crate::failure::Failure;
use crate::special::node;
use crate::stored;

pub(super) enum Aim<'c> {
    /// A node's own port.
    Node {
        name: &'c str,
        address: SocketAddr,
    },
    Other {
        address: SocketAddr,
        secure: bool,
    },
}

impl<'c> Aim<'c> {
    /// The call's name is `NAME`, `NAME:PORT` or `SCHEME:NAME:PORT`, where the port may be empty.
    pub(super) fn of(call: &'c Call) -> Result<Self, Failure> {
        let (secure, name, port) = match call.name.split(':').collect::<Vec<_>>()[..] {
            [name] => (false, name, ""),
            [name, port] | ["http", name, port] => (false, name, port),
            ["https", name, port] => (true, name, port),
            _ => return Err(Failure::BadRequest(format!("{:?} is not of the form [SCHEME:]NAME[:PORT]", call.name))),
        };
        let object = call.server.object(&call.resource.collection, &call.namespace, name)?;
        let object = object.ok_or_else(|| Failure::NotFound(call.subject(name)))?;
        let address = match &*call.resource.collection {
            "pods" => of_pod(&object, port)?,
            "services" => of_service(call, &object, port)?,
            _ => match node::address(&call.server, name)? {
                address if port.is_empty() || port == address.port().to_string() => {
                    return Ok(Self::Node { name, address });
                }
                address => SocketAddr::new(address.ip(), port.parse().map_err(|_| no_port(port))?),
            },
        };
        let refused = |why| Failure::BadRequest(format!("the address {} {why}", address.ip()));
        names::routable_ip(&address.ip().to_string()).map_err(refused)?;
        Ok(Self::Other { address, secure })
    }
}

fn no_port(port: &str) -> Failure {
    Failure::BadRequest(format!("there is no port {port:?}"))
}

fn number(port: &Value) -> Option<u16> {
    port.as_u64()?.try_into().ok()
}

/// The address of a pod that has ended may be another's by now.
fn address_of(pod: &Value) -> Option<IpAddr> {
    let has_ended = evenkeel_kinds::object::has_ended(pod);
    pod["status"]["podIP"].text().parse().ok().filter(|_| !has_ended)
}

fn of_pod(pod: &Value, port: &str) -> Result<SocketAddr, Failure> {
    let mut declared = pod["spec"]["containers"].items().iter().flat_map(|container| container["ports"].items());
    let declared =
        declared.find(|it| port.is_empty() || it["name"] == port).and_then(|it| number(&it["containerPort"]));
    let port = declared.or(port.parse().ok()).or(port.is_empty().then_some(80)).ok_or_else(|| no_port(port))?;
    let ip = address_of(pod).ok_or_else(|| Failure::bad_request("the pod has no address, since it is not running"))?;
    Ok(SocketAddr::new(ip, port))
}

/// A ready endpoint. Users can write endpoints, so one counts only if it is a pod of the Service's namespace.
fn of_service(call: &Call, service: &Value, port: &str) -> Result<SocketAddr, Failure> {
    let (name, ports) = (service["metadata"]["name"].text(), service["spec"]["ports"].items());
    let is_asked = |it: &&Value| it["name"].text() == port || number(&it["port"]) == port.parse().ok();
    let served = ports.iter().find(is_asked).or(ports.first().filter(|_| port.is_empty() && ports.len() == 1));
    let no_port = || Failure::Unavailable(format!("no service port {port:?} found for service {name:?}"));
    let port_name = served.ok_or_else(no_port)?["name"].text();

    let slices = call.server.summaries("endpointslices.discovery.k8s.io", &call.namespace);
    let slices = slices.filter(|slice| slice.label("kubernetes.io/service-name") == Some(name));
    let slices = slices.map(|slice| stored::decode(&slice.entry)).collect::<Result<Vec<_>, _>>()?;
    let mut endpoints: Vec<_> =
        slices.iter().flat_map(|slice| slice["endpoints"].items().iter().map(move |it| (slice, it))).collect();
    fastrand::shuffle(&mut endpoints);
    let usable = |(slice, endpoint): (&Value, &Value)| {
        let port = number(&slice["ports"].items().iter().find(|it| it["name"].text() == port_name)?["port"])?;
        let ip = address_of(&call.server.object("pods", &call.namespace, endpoint["targetRef"]["name"].text()).ok()??)?;
        let is_usable = endpoint["conditions"]["ready"] != false && endpoint["addresses"][0] == ip.to_string();
        is_usable.then_some(SocketAddr::new(ip, port))
    };
    let none = || Failure::Unavailable(format!("no endpoints available for service {name:?}"));
    endpoints.into_iter().find_map(usable).ok_or_else(none)
}
