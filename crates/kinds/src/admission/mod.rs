//! The group `admissionregistration.k8s.io`: webhooks and policies that judge other requests.

pub mod expression;
mod matching;
mod policy;
mod webhooks;

use crate::{Kind, Subresource, Traits};

pub const GROUP: &str = "admissionregistration.k8s.io";

pub(crate) fn kinds() -> Vec<Kind> {
    fn row(kind: &str, plural: &str, rules: impl crate::Rules + 'static) -> Kind {
        let traits =
            Traits { cluster_scoped: true, generations: true, update_needs_version: true, ..Traits::default() };
        Kind::new(GROUP, &format!("admissionregistration/v1.{kind}"), plural, rules)
            .traits(traits)
            .category("api-extensions")
    }
    vec![
        row("MutatingWebhookConfiguration", "mutatingwebhookconfigurations", webhooks::Webhooks { mutating: true }),
        row("ValidatingAdmissionPolicy", "validatingadmissionpolicies", policy::Policy)
            .subresources(&[Subresource::Status]),
        row("ValidatingAdmissionPolicyBinding", "validatingadmissionpolicybindings", policy::Binding),
        row(
            "ValidatingWebhookConfiguration",
            "validatingwebhookconfigurations",
            webhooks::Webhooks { mutating: false },
        ),
    ]
}
