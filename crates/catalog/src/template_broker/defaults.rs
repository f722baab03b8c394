//! What a new cluster starts with: this broker's registration, and a few Templates.

use evenkeel_cluster::{Cluster, Error, Key};
use evenkeel_kinds::service_catalog::Scope;
use serde_json::json;

use super::SHARED_NAMESPACE;
use crate::item::{catalog_kind, template_kind};

const NAME: &str = "template-service-broker";
const TEMPLATES: [&str; 3] = [
    include_str!("templates/postgresql-database.json"),
    include_str!("templates/redis-cache.json"),
    include_str!("templates/web-application.json"),
];

/// The registration comes last and marks the whole as done, so that Templates which were edited or deleted stay so.
pub(crate) async fn install(cluster: &Cluster) -> Result<(), Error> {
    let brokers = cluster.api_for(catalog_kind(Scope::Cluster, "Broker"));
    if brokers.get(&Key::global(NAME)).await?.is_some() {
        return Ok(());
    }
    for template in TEMPLATES {
        match cluster
            .api_for(template_kind("Template"))
            .create(SHARED_NAMESPACE, &serde_json::from_str(template)?)
            .await
        {
            Err(error) if !error.is_conflict() => return Err(error),
            _ => {}
        }
    }
    brokers.create("", &json!({"metadata": {"name": NAME}, "spec": {"url": super::url()}})).await.map(drop)
}

#[cfg(test)]
mod tests {
    use evenkeel_kinds::json::Json;
    use evenkeel_kinds::openshift::template::process;
    use serde_json::Value;

    use super::super::offers;
    use super::*;

    #[test]
    fn each_template_is_whole_with_only_its_required_parameters() {
        for text in TEMPLATES {
            let mut template: Value = serde_json::from_str(text).unwrap();
            let schema = offers::schema(&template);
            for parameter in template["parameters"].items_mut() {
                assert!(text.contains(&format!("{{{}}}", parameter["name"].text())), "{parameter} is unused");
                if schema["required"].items().contains(&parameter["name"]) {
                    parameter.set("value", "given");
                }
            }
            process(&mut template).unwrap();
            assert!(!template["objects"].to_string().contains("${"), "{template}");
        }
    }
}
