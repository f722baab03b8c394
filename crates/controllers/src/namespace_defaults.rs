//! Keeps the default ServiceAccounts, their roles and the cluster's authority in every namespace.

use evenkeel_cluster::{Cache, Change, Cluster, Error, Key, Kind, Metadata, Queue, now, selector};
use evenkeel_kinds::json::Json;
use evenkeel_kinds::openshift::project::{self, ACCOUNTS, REQUESTER};
use futures::FutureExt;
use futures::future::join_all;
use k8s_openapi::api::core::v1::{ConfigMap, Namespace, ServiceAccount};
use k8s_openapi::api::rbac::v1::RoleBinding;
use serde_json::{Value, json};

use crate::ownership::is_deleting;
use crate::runner::{self, Outcome, itself, trigger};
use crate::{Config, patch};

const AUTHORITY: &str = "kube-root-ca.crt";
const REQUEST_SECONDS: i64 = 3;

struct Controller<'a> {
    cluster: &'a Cluster,
    pem: &'a str,
    namespaces: Cache<Namespace>,
    /// One for each of [`ACCOUNTS`].
    accounts: Vec<Cache<ServiceAccount>>,
    authorities: Cache<ConfigMap>,
    bindings: Cache<Metadata>,
}

pub(crate) async fn run(cluster: &Cluster, config: &Config) {
    let named = |name: &str| format!("metadata.name={name}");
    let (accounts, authority) = (ACCOUNTS.map(named), named(AUTHORITY));
    let accounts: Vec<_> = accounts.iter().map(|fields| cluster.cache_where(fields)).collect();
    let (namespaces, accounts, authorities, bindings) = tokio::join!(
        cluster.cache(),
        join_all(accounts),
        cluster.cache_where(&authority),
        cluster.metadata(Kind::of::<RoleBinding>())
    );
    let this = Controller { cluster, pem: &config.root_ca_pem, namespaces, accounts, authorities, bindings };
    let queue = Queue::default();
    let _triggers = [
        trigger(&this.namespaces, &queue, itself),
        trigger(&this.authorities, &queue, its_namespace),
        trigger(&this.bindings, &queue, |it| its_namespace(it).filter(|_| it.new.is_none())),
    ];
    let _of_accounts: Vec<_> = this.accounts.iter().map(|cache| trigger(cache, &queue, its_namespace)).collect();
    runner::work(&queue, &|key| this.reconcile(key).boxed()).await;
}

fn its_namespace<K>(change: &Change<K>) -> Option<Key> {
    Some(Key::global(&change.key.namespace))
}

impl Controller<'_> {
    async fn reconcile(&self, key: Key) -> Outcome {
        let Some(namespace) = self.namespaces.get(&key).filter(|it| !is_deleting(&it.metadata)) else {
            return Ok(None);
        };
        let accounts = ACCOUNTS.into_iter().zip(&self.accounts);
        let accounts: Vec<_> = accounts.map(|(name, cache)| self.keep_account(&key.name, name, cache)).collect();
        let (accounts, authority) = tokio::join!(join_all(accounts), self.keep_authority(&key.name));
        accounts.into_iter().collect::<Result<(), _>>().and(authority)?;
        // A request that is under way makes the bindings itself, as its template may have changed them.
        let is_requested = selector::annotation(&namespace.metadata, REQUESTER).is_some();
        let made = namespace.metadata.creation_timestamp.as_ref().filter(|_| is_requested);
        let wait = made.and_then(|made| runner::time_left(made.0, REQUEST_SECONDS, now()));
        // The platform's own namespaces build nothing.
        if wait.is_none() && (key.name == "openshift" || !project::is_reserved(&key.name)) {
            self.keep_bindings(&key.name).await?;
        }
        Ok(wait)
    }

    async fn keep_bindings(&self, namespace: &str) -> Result<(), Error> {
        let (api, all) = (self.cluster.api::<RoleBinding>(), project::account_bindings(namespace));
        let is_absent = |it: &&Value| self.bindings.get(&Key::new(namespace, it["metadata"]["name"].text())).is_none();
        let created = join_all(all.iter().filter(is_absent).map(|binding| api.create(namespace, binding))).await;
        // One that is forbidden, as by a RoleBindingRestriction, isn't wanted there.
        let failure =
            created.into_iter().filter_map(Result::err).find(|it| !it.is_conflict() && it.code() != Some(403));
        failure.map_or(Ok(()), Err)
    }

    async fn keep_account(&self, namespace: &str, name: &str, cache: &Cache<ServiceAccount>) -> Result<(), Error> {
        if cache.get(&Key::new(namespace, name)).is_some() {
            return Ok(());
        }
        let account = json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": name}});
        self.cluster.api::<ServiceAccount>().create(namespace, &account).await.map(drop)
    }

    async fn keep_authority(&self, namespace: &str) -> Result<(), Error> {
        let (api, key) = (self.cluster.api::<ConfigMap>(), Key::new(namespace, AUTHORITY));
        let Some(stored) = self.authorities.get(&key) else {
            let map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": AUTHORITY}, "data": data(self.pem)});
            return api.create(namespace, &map).await.map(drop);
        };
        match repair(&stored, self.pem) {
            Some(patch) => api.merge(&key, &patch).await.map(drop),
            None => Ok(()),
        }
    }
}

fn data(pem: &str) -> Value {
    json!({"ca.crt": pem})
}

fn repair(stored: &ConfigMap, pem: &str) -> Option<Value> {
    let (found, wanted) = (json!(stored.data), data(pem));
    (found != wanted).then(|| json!({"data": patch::between(&found, &wanted)}))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::from;

    #[test]
    fn an_edited_authority_is_put_back() {
        for (found, expected) in [
            (json!({"ca.crt": "PEM"}), None),
            (Value::Null, Some(json!({"data": {"ca.crt": "PEM"}}))),
            (json!({"ca.crt": "other", "extra": ""}), Some(json!({"data": {"ca.crt": "PEM", "extra": null}}))),
        ] {
            assert_eq!(repair(&from(json!({"data": found})), "PEM"), expected);
        }
    }
}
