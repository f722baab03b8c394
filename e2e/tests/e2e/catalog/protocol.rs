//! The template service broker's answers, as another platform gets them.

use anyhow::{Context, Result};
use evenkeel_e2e::process::{Run, words};
use evenkeel_e2e::wait;
use serde_json::{Value, json};

use crate::cluster::{Cluster, file, holds, same, with_evenkeel};
use crate::why::{merged, object};

const HOST: &str = "apiserver.openshift-template-service-broker.svc";
const INSTANCE: &str = "/service_instances/11111111-1111-4111-8111-111111111111";
const BINDING: &str = "/service_bindings/22222222-2222-4222-8222-222222222222";
/// `{"username":"ada"}` and `{"username":"eve"}`, and the same without a name.
const ADA: &str = "X-Broker-API-Originating-Identity: kubernetes eyJ1c2VybmFtZSI6ImFkYSJ9";
const EVE: &str = "X-Broker-API-Originating-Identity: kubernetes eyJ1c2VybmFtZSI6ImV2ZSJ9";
const NOBODY: &str = "X-Broker-API-Originating-Identity: kubernetes eyJ1c2VybmFtZSI6IiJ9";

struct Platform {
    curl: String,
    headers: [String; 4],
    /// A request to provision that is right.
    order: Value,
}

/// The method and the path, a header in the place of the usual one, what to change in the body, the status, and a part of
/// the answer.
type Row<'r> = (&'r str, &'r str, Value, u16, &'r str);

impl Platform {
    fn new(cluster: &Cluster) -> Result<Self> {
        let exposed = json!({"template.openshift.io/expose-word": "{.data.word}"});
        let awaited = json!({"annotations": {"template.alpha.openshift.io/wait-for-ready": "true"}});
        let objects = [
            object(
                "v1/Secret",
                "made",
                json!({"metadata": {"annotations": exposed}, "stringData": {"word": "${WORD}"}}),
            ),
            merged(evenkeel_e2e::backend::deployment("made", 1), json!({"metadata": awaited})),
        ];
        let fields = json!({"metadata": {"namespace": "openshift"}, "objects": objects, "parameters": [{"name": "WORD", "required": true}]});
        cluster.apply(object("template.openshift.io/v1/Template", "word", fields))?;
        cluster.run("oc create serviceaccount platform")?;
        cluster
            .run("oc adm policy add-cluster-role-to-user system:openshift:templateservicebroker-client -z platform")?;
        let bundle = cluster.field("-n default configmap/openshift-service-ca.crt", r".data.service-ca\.crt")?;
        let address = cluster.field("-n openshift-template-service-broker service/apiserver", ".spec.clusterIP")?;
        let curl = format!(
            "curl -sS -w \\n%{{http_code}} --cacert {} --connect-to ::{address}:",
            file("ca", &(bundle + "\n"))?
        );
        let token = format!("Authorization: Bearer {}", cluster.run("oc create token platform")?);
        let headers = [&token, ADA, "X-Broker-API-Version: 2.17", "Content-Type: application/json"].map(String::from);
        let mut this = Self { curl, headers, order: json!({}) };
        let catalog: Value =
            serde_json::from_str(&wait::until("the broker", || this.check(("GET /catalog", "", json!({}), 200, "")))?)?;
        let mut services = catalog["services"].as_array().into_iter().flatten();
        let service = services.find(|it| it["name"] == "word").context("the Template isn't offered")?;
        same(service["id"].as_str(), Some(&*cluster.field("-n openshift template/word", ".metadata.uid")?))?;
        this.order = json!({
            "service_id": service["id"], "plan_id": service["plans"][0]["id"], "parameters": {"WORD": "hello"},
            "context": {"platform": "kubernetes", "namespace": "shop"},
        });
        Ok(this)
    }

    fn check(&self, (call, header, change, status, says): Row) -> Result<String> {
        let (method, path) = call.split_once(' ').context("no path")?;
        let mut curl =
            words(&format!("{} -X {method} https://{HOST}/brokers/template.openshift.io/v2{path}", self.curl));
        for usual in &self.headers {
            curl.arg("-H").arg(if usual.split(':').next() == header.split(':').next() { header } else { usual });
        }
        if ["PUT", "PATCH"].contains(&method) {
            curl.arg("--data-binary").arg(merged(self.order.clone(), change.clone()).to_string());
        }
        let output = curl.succeeds()?;
        let (body, code) = output.rsplit_once('\n').context("no status")?;
        same(code.parse(), Ok(status))
            .and(holds(body, &[says]))
            .with_context(|| format!("{call} {header} {change}: {body}"))?;
        same(serde_json::from_str::<Value>(body)?.is_object(), true).map(|()| body.into())
    }

    fn check_all(&self, rows: Vec<Row>) -> Result<()> {
        rows.into_iter().try_for_each(|row| self.check(row).map(drop))
    }
}

#[test]
fn the_template_broker_answers_each_call_as_the_specification_says() -> Result<()> {
    with_evenkeel(|cluster| {
        cluster.open_shop()?;
        cluster.run("oc adm cordon node1")?;
        let (platform, none) = (Platform::new(cluster)?, || json!({}));
        let stranger = format!("Authorization: Bearer {}", cluster.run("oc create token default")?);
        let [put, patch, delete] =
            ["PUT", "PATCH", "DELETE"].map(|it| format!("{it} {INSTANCE}?accepts_incomplete=true"));
        let [begun, ended] =
            ["provisioning", "deprovisioning"].map(|it| format!("GET {INSTANCE}/last_operation?operation={it}"));
        let [bind, unbind] = ["PUT", "DELETE"].map(|it| format!("{it} {INSTANCE}{BINDING}"));
        let bare = || json!({"parameters": null});
        platform.check_all(vec![
            ("GET /catalog", "Authorization:", none(), 401, ""),
            ("GET /catalog", "Authorization: Bearer wrong", none(), 401, ""),
            ("GET /catalog", &stranger, none(), 403, ""),
            ("GET /catalog", "X-Broker-API-Version:", none(), 412, ""),
            ("GET /catalog", "X-Broker-API-Version: 2.6", none(), 412, ""),
            ("GET /catalog", "X-Broker-API-Version: 3.7", none(), 412, ""),
            ("GET /catalog", "X-Broker-API-Version: 2.7", none(), 200, "postgresql-database"),
            ("GET /other", "", none(), 404, ""),
            (&format!("PUT {INSTANCE}"), "", none(), 422, "AsyncRequired"),
            ("PUT /service_instances/x?accepts_incomplete=true", "", none(), 400, "UUID"),
            (&put, "Content-Type: text/plain", none(), 415, ""),
            (&put, "", json!([]), 400, "service_id"),
            (&put, "", json!({"service_id": "other"}), 400, "service_id"),
            (&put, "", json!({"plan_id": "other"}), 400, "plan_id"),
            (&put, "", json!({"context": null}), 400, "context.namespace"),
            (&put, "", bare(), 400, "WORD is required"),
            (&put, "", json!({"parameters": {"OTHER": "x"}}), 400, "OTHER"),
            (&put, "X-Broker-API-Originating-Identity:", none(), 400, "Identity"),
            (&put, NOBODY, none(), 400, "Identity"),
            (&put, EVE, none(), 403, "eve may not"),
            (&begun, "", none(), 404, ""),
            (&delete, "", none(), 410, "{}"),
            (&bind, "", bare(), 400, "no such instance"),
            (&put, "", none(), 202, "provisioning"),
            (&put, "", none(), 202, "provisioning"),
            (&put, "", json!({"parameters": {"WORD": "other"}}), 409, ""),
            (&begun, "", none(), 200, "in progress"),
            (&bind, "", bare(), 422, "ConcurrencyError"),
        ])?;
        cluster.run("oc adm uncordon node1")?;
        wait::until("the instance", || platform.check((&begun, "", none(), 200, "succeeded")))?;
        platform.check_all(vec![
            (&put, "", none(), 200, "{}"),
            (&put, "", json!({"plan_id": "other"}), 409, ""),
            (&patch, "", none(), 422, "can't be changed"),
            (&bind, "", none(), 400, "no parameters"),
            (&bind, EVE, bare(), 403, ""),
            (&unbind, "", none(), 410, "{}"),
            (&bind, "", bare(), 201, r#"{"credentials":{"word":"hello"}}"#),
            (&bind, "", bare(), 200, r#"{"credentials":{"word":"hello"}}"#),
            (&bind, "", none(), 409, ""),
            (&unbind, EVE, none(), 403, ""),
            (&unbind, "", none(), 200, "{}"),
            (&unbind, "", none(), 410, "{}"),
            (&format!("DELETE {INSTANCE}"), "", none(), 422, "AsyncRequired"),
            (&delete, EVE, none(), 403, ""),
            (&delete, "", none(), 202, "deprovisioning"),
        ])?;
        wait::until("the instance to go", || platform.check((&ended, "", none(), 410, "{}")))?;
        platform.check((&delete, "", none(), 410, "{}"))?;
        cluster.await_none("secret/made deployment/made")
    })
}
