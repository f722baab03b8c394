//! ClusterServiceBroker and ServiceBroker.

use std::time::Duration;

use serde_json::Value;

use super::Scope;
use crate::check::{At, names};
use crate::json::Json;
use crate::selector::Selector;
use crate::table::Column;
use crate::{Context, Rules};

const USUAL_RELIST: Duration = Duration::from_secs(20 * 60);

/// How often a broker with this spec is asked for its catalog unbidden.
pub fn relist_period(spec: &Value) -> Option<Duration> {
    (spec["relistBehavior"] != "Manual").then(|| period(spec["relistDuration"].text()).unwrap_or(USUAL_RELIST))
}

fn period(text: &str) -> Option<Duration> {
    crate::batch::schedule::duration(text).map(|it| it.unsigned_abs()).filter(|it| it.as_secs() > 0)
}

/// `basic` or `bearer`, with the namespace and the name of the Secret that holds the credentials.
pub fn credentials<'b>(spec: &'b Value, namespace: &'b str) -> Option<(&'static str, &'b str, &'b str)> {
    let scheme = ["basic", "bearer"].into_iter().find(|scheme| !spec["authInfo"][scheme].is_null())?;
    let secret = &spec["authInfo"][scheme]["secretRef"];
    Some((scheme, secret["namespace"].as_str().unwrap_or(namespace), secret["name"].text()))
}

fn url(text: &str) -> names::Verdict {
    let rest = ["https://", "http://"].iter().find_map(|scheme| text.strip_prefix(scheme));
    let rest = rest.filter(|it| !it.is_empty() && !it.starts_with(['/', ':']));
    names::require(rest.is_some(), "must begin with https:// or http://, and a host")?;
    names::require(!text.contains('@'), "must hold no credentials: put them in the Secret of spec.authInfo")?;
    let is_plain = |it: char| it.is_ascii_graphic() && !"?#\"<>\\`".contains(it);
    names::require(text.chars().all(is_plain), "must have no query, fragment or space")
}

pub(super) struct Broker(pub(super) Scope);

impl Rules for Broker {
    fn defaults(&self, broker: &mut Value) {
        if broker["spec"]["relistBehavior"].is_blank() {
            broker["spec"].set("relistBehavior", "Duration");
        }
    }

    fn prepare(&self, broker: &mut Value, old: Option<&Value>, _: &mut Context) {
        super::hold(broker, old);
    }

    fn validate(&self, broker: &At) {
        let spec = broker.get("spec");
        spec.get("url").must(url);
        spec.get("relistBehavior").one_of(&["Duration", "Manual"]);
        let rule = |text: &str| names::require(period(text).is_some(), "must be a second or more, such as 15m");
        spec.get("relistDuration").check(rule);
        spec.non_negative(&["relistRequests"]);
        if spec["insecureSkipTLSVerify"] == true {
            spec.get("caBundle").absent("may not be set together with insecureSkipTLSVerify");
        }
        match spec.some("authInfo").map(|info| (info.choice(&["basic", "bearer"]), info)) {
            Some((Some((_, scheme)), _)) => {
                scheme.get("secretRef.name").must(names::subdomain);
                if self.0 == Scope::Cluster {
                    scheme.get("secretRef.namespace").must(names::label);
                }
            }
            Some((None, info)) => info.required("must have basic or bearer"),
            None => {}
        }
        for (list, fields) in [("serviceClass", &[][..]), ("servicePlan", &["spec.free", &self.class_field()])] {
            let known = [&["name", "spec.externalName", "spec.externalID"], fields].concat();
            for restriction in spec.each(&format!("catalogRestrictions.{list}")) {
                match Selector::labels(restriction.str()) {
                    Ok(selector) if selector.keys().all(|key| known.contains(&key)) => {}
                    Ok(_) => restriction.invalid(format!("may test only {}", known.join(", "))),
                    Err(cause) => restriction.invalid(cause.to_string()),
                }
            }
        }
    }

    fn columns(&self) -> Vec<Column> {
        vec![Column::field("URL", "/spec/url", ""), super::status_column(), Column::age()]
    }
}

impl Broker {
    fn class_field(&self) -> String {
        format!("spec.{}.name", self.0.field("Class"))
    }
}
