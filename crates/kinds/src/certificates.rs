//! The group `certificates.k8s.io`.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use evenkeel_pki::{Request, RequestError};
use evenkeel_schema::time;
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::check::{At, Problem, Unique, names};
use crate::json::Json;
use crate::table::{self, Column, NONE};
use crate::{Context, Kind, Rules, Subresource, Traits};

pub const GROUP: &str = "certificates.k8s.io";

/// The conditions that only `approval` can add.
const DECISIONS: [&str; 2] = ["Approved", "Denied"];
/// Those that are final: they can only be true, and never be taken back.
const FINAL: [&str; 3] = ["Approved", "Denied", "Failed"];

const USAGES: &[&str] = &[
    "any",
    "cert sign",
    "client auth",
    "code signing",
    "content commitment",
    "crl sign",
    "data encipherment",
    "decipher only",
    "digital signature",
    "email protection",
    "encipher only",
    "ipsec end system",
    "ipsec tunnel",
    "ipsec user",
    "key agreement",
    "key encipherment",
    "microsoft sgc",
    "netscape sgc",
    "ocsp signing",
    "s/mime",
    "server auth",
    "signing",
    "timestamping",
];

pub(crate) fn kinds() -> Vec<Kind> {
    let kind = Kind::new(GROUP, "certificates/v1.CertificateSigningRequest", "certificatesigningrequests", Signing);
    let kind = kind.short("csr").traits(Traits { cluster_scoped: true, ..Traits::default() });
    vec![kind.subresources(&[Subresource::Approval, Subresource::Status]).selectable(&["spec.signerName"])]
}

/// What a CertificateSigningRequest asks to have signed.
pub fn request_in(object: &Value) -> Result<Request, RequestError> {
    Request::parse(&STANDARD.decode(object["spec"]["request"].text()).unwrap_or_default())
}

/// A write to `approval` changes the conditions, and nothing else outside the metadata.
pub fn prepare_approval(object: &mut Value, old: &Value) {
    let conditions = object["status"].unset("conditions");
    ["spec", "status"].iter().for_each(|field| object.copy_from(old, field));
    object["status"].set("conditions", conditions);
    stamp_conditions(object, old);
}

struct Signing;

impl Rules for Signing {
    fn name(&self, name: &str) -> names::Verdict {
        names::path_segment(name)
    }

    fn prepare(&self, object: &mut Value, old: Option<&Value>, _: &mut Context) {
        match old {
            Some(old) => object.copy_from(old, "spec"),
            None => object.set("status", json!({})),
        }
    }

    fn validate_create(&self, object: &At) {
        if let Err(why) = request_in(object) {
            object.get("spec.request").invalid(why.to_string());
        }
        let (signer, mut usages) = (object.get("spec.signerName"), Unique::default());
        if signer.str() == "kubernetes.io/legacy-unknown" {
            signer.invalid("the legacy signer can't be used through this version of the API");
        }
        signer.must(signer_name);
        signer.max_bytes(571);
        object.get("spec.usages").need();
        for usage in object.each("spec.usages") {
            usage.one_of(USAGES);
            usages.add(&usage);
        }
        object.get("spec.expirationSeconds").at_least(600);
    }

    fn validate_update(&self, object: &At, old: &Value) {
        self.validate_status(object, old);
    }

    fn prepare_status(&self, object: &mut Value, old: &Value) {
        let is_decision = |condition: &&Value| DECISIONS.contains(&condition["type"].text());
        let decisions = conditions(old).iter().filter(is_decision);
        let all: Vec<_> = decisions.chain(conditions(object).iter().filter(|it| !is_decision(it))).cloned().collect();
        object["status"].set("conditions", all);
        stamp_conditions(object, old);
    }

    fn validate_status(&self, object: &At, old: &Value) {
        let mut types = Unique::default();
        for condition in object.each("status.conditions") {
            let sort = condition.get("type");
            sort.need();
            types.add(&sort);
            let is_final = FINAL.contains(&sort.str());
            condition.get("status").must_be(if is_final { &["True"] } else { &["False", "True", "Unknown"] });
            if DECISIONS.contains(&sort.str()) && DECISIONS.iter().all(|decision| types.has(&json!(decision))) {
                sort.invalid("Approved and Denied conditions are mutually exclusive");
            }
        }
        for sort in FINAL.iter().filter(|sort| has(old, sort) && !has(object, sort)) {
            object.get("status.conditions").forbidden(format!("updates may not remove a condition of type {sort:?}"));
        }
        let (certificate, issued) = (object.get("status.certificate"), &old["status"]["certificate"]);
        if *certificate == *issued {
            return;
        }
        if !issued.is_blank() {
            certificate.forbidden("updates may not modify existing certificate content");
        } else if evenkeel_pki::expiry(&STANDARD.decode(certificate.str()).unwrap_or_default()).is_none() {
            certificate.report(Problem::Invalid("<certificate data>".into()), "must hold certificates in PEM");
        }
    }

    fn columns(&self) -> Vec<Column> {
        let duration = |it: &Value| it["spec"]["expirationSeconds"].as_i64().map_or(NONE.into(), table::duration);
        vec![
            Column::age(),
            Column::field("SignerName", "/spec/signerName", NONE),
            Column::field("Requestor", "/spec/username", ""),
            Column::text("RequestedDuration", duration),
            Column::text("Condition", |object| {
                let decision = ["Denied", "Approved"].into_iter().find(|sort| has(object, sort)).unwrap_or("Pending");
                let issued = (!object["status"]["certificate"].is_blank()).then_some("Issued");
                table::join([Some(decision), has(object, "Failed").then_some("Failed"), issued].into_iter().flatten())
            }),
        ]
    }
}

fn signer_name(text: &str) -> names::Verdict {
    let (domain, path) = text.split_once('/').unwrap_or_default();
    let is_domain = domain.contains('.') && domain.len() <= 253 && domain.split('.').all(|it| names::label(it).is_ok());
    let is_path = path.split('.').all(|part| names::subdomain(part).is_ok());
    names::require(is_domain && is_path, "must be a domain and a path in lower case, such as example.com/signer-name")
}

fn conditions(object: &Value) -> &[Value] {
    object["status"]["conditions"].items()
}

fn has(object: &Value, sort: &str) -> bool {
    conditions(object).iter().any(|condition| condition["type"] == sort)
}

fn stamp_conditions(object: &mut Value, old: &Value) {
    let now = Value::from(time::format(Timestamp::now()));
    for condition in object.pointer_mut("/status/conditions").map_or(&mut [][..], Json::items_mut) {
        let before = conditions(old).iter().find(|it| ["type", "status"].iter().all(|key| it[key] == condition[key]));
        let since = before.map(|it| &it["lastTransitionTime"]).filter(|it| !it.is_null()).unwrap_or(&now);
        condition.default_to("lastTransitionTime", since.clone());
        condition.default_to("lastUpdateTime", now.clone());
    }
}
