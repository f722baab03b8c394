//! The group `networking.k8s.io`.

mod addresses;
mod ingress;
mod ingress_class;
mod network_policy;

pub use ingress_class::is_default;

use crate::Subresource::Status;
use crate::{Kind, Rules, Traits};

/// The older place for the name of an Ingress's class.
pub const CLASS_ANNOTATION: &str = "kubernetes.io/ingress.class";

fn kind(name: &str, plural: &str, rules: impl Rules + 'static) -> Kind {
    Kind::new("networking.k8s.io", &format!("networking/v1.{name}"), plural, rules)
}

pub(crate) fn kinds() -> Vec<Kind> {
    let counted = Traits { generations: true, ..Traits::default() };
    let global = Traits { cluster_scoped: true, ..Traits::default() };
    vec![
        kind("IngressClass", "ingressclasses", ingress_class::IngressClass)
            .traits(Traits { generations: true, ..global }),
        kind("Ingress", "ingresses", ingress::Ingress).short("ing").traits(counted).subresources(&[Status]),
        kind("IPAddress", "ipaddresses", addresses::IpAddress).short("ip").traits(global),
        kind("NetworkPolicy", "networkpolicies", network_policy::NetworkPolicy).short("netpol").traits(counted),
        kind("ServiceCIDR", "servicecidrs", addresses::ServiceCidr).traits(global).subresources(&[Status]),
    ]
}
