//! The questions about which constraints would admit a pod. Their names are older than the constraints' own.

use super::GROUP;
use crate::check::{At, names};
use crate::core::pod;
use crate::json::Json;
use crate::{Kind, Rules, Traits};

pub const OF_ACCOUNTS: &str = "PodSecurityPolicyReview";
pub const OF_SELF: &str = "PodSecurityPolicySelfSubjectReview";
const OF_SUBJECT: &str = "PodSecurityPolicySubjectReview";

const MAX_ACCOUNTS: usize = 100;

pub(super) fn kinds() -> [Kind; 3] {
    [OF_ACCOUNTS, OF_SELF, OF_SUBJECT].map(|name| {
        let (type_name, plural) = (format!("openshift/security/v1.{name}"), format!("{}s", name.to_lowercase()));
        let rules = Review { needs_subject: name == OF_SUBJECT };
        Kind::new(GROUP, &type_name, &plural, rules).traits(Traits { review: true, ..Traits::default() })
    })
}

struct Review {
    needs_subject: bool,
}

impl Rules for Review {
    fn validate(&self, review: &At) {
        let spec = review.get("spec");
        pod::validate_template(&spec.get("template"));
        spec.get("serviceAccountNames").max_items(MAX_ACCOUNTS);
        spec.each("serviceAccountNames").for_each(|name| name.must(names::subdomain));
        let subjects = ["user", "groups", "template.spec.serviceAccountName"];
        if self.needs_subject && subjects.iter().all(|path| spec.get(path).is_blank()) {
            spec.get("user").required("a user, a group or the template's service account must be given");
        }
    }
}
