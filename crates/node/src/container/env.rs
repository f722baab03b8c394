//! A container's environment. Pure.

use std::collections::BTreeMap;
use std::sync::Arc;

use k8s_openapi::api::core::v1::{Container, EnvFromSource, EnvVarSource, Service};

use crate::fault::Fault;
use crate::pod::downward::Downward;
use crate::references::{Objects, Source};

/// The kernel's limit for one argument or variable. It also keeps references to references from growing without end.
const MAX_VALUE_BYTES: usize = 128 << 10;
/// The most that the kernel ever accepts for a command and its environment.
const MAX_TOTAL_BYTES: usize = 6 << 20;

pub(super) type Env = BTreeMap<String, String>;

/// Counts the text made so far, since a short spec can name one large value many times.
#[derive(Default)]
pub(super) struct Budget(usize);

impl Budget {
    pub(super) fn spend(&mut self, text: String) -> Result<String, Fault> {
        self.0 += text.len();
        if self.0 > MAX_TOTAL_BYTES { Err(Fault::TooLarge("the command or its environment")) } else { Ok(text) }
    }
}

/// An object, or a key in one, and whether it may be missing.
struct Wanted<'a> {
    source: Source,
    name: &'a str,
    optional: bool,
}

fn whole(from: &EnvFromSource) -> Option<Wanted<'_>> {
    let config_map = from.config_map_ref.as_ref().map(|it| (Source::ConfigMap, &it.name, it.optional));
    let (source, name, optional) =
        config_map.or(from.secret_ref.as_ref().map(|it| (Source::Secret, &it.name, it.optional)))?;
    Some(Wanted { source, name, optional: optional == Some(true) })
}

fn one_key(from: &EnvVarSource) -> Option<(Wanted<'_>, &str)> {
    let config_map = from.config_map_key_ref.as_ref().map(|it| (Source::ConfigMap, &it.name, it.optional, &it.key));
    let secret = from.secret_key_ref.as_ref().map(|it| (Source::Secret, &it.name, it.optional, &it.key));
    let (source, name, optional, key) = config_map.or(secret)?;
    Some((Wanted { source, name, optional: optional == Some(true) }, key))
}

/// The objects that [`resolve`] reads.
pub(super) fn wanted(spec: &Container) -> Vec<(Source, String)> {
    let keys = spec.env.iter().flatten().filter_map(|variable| Some(one_key(variable.value_from.as_ref()?)?.0));
    spec.env_from.iter().flatten().filter_map(whole).chain(keys).map(|it| (it.source, it.name.to_owned())).collect()
}

/// Service links, then `envFrom`, then `env`: the later wins.
pub(super) fn resolve(
    spec: &Container,
    downward: &Downward,
    objects: &Objects,
    services: &[Arc<Service>],
) -> Result<Env, Fault> {
    let find = |wanted: &Wanted| match objects.get(&(wanted.source, wanted.name.to_owned())) {
        None if !wanted.optional => Err(wanted.source.missing(wanted.name)),
        found => Ok(found),
    };
    let text = |bytes: &Vec<u8>| String::from_utf8_lossy(bytes).into_owned();
    let mut env: Env = services.iter().filter_map(|service| links(service)).flatten().collect();
    let mut budget = Budget::default();
    for from in spec.env_from.iter().flatten() {
        let (Some(wanted), prefix) = (whole(from), from.prefix.as_deref().unwrap_or_default()) else { continue };
        for (key, value) in find(&wanted)?.into_iter().flatten() {
            env.insert(budget.spend(format!("{prefix}{key}"))?, budget.spend(text(value))?);
        }
    }
    for variable in spec.env.iter().flatten() {
        let from = variable.value_from.as_ref();
        let value = if let Some((wanted, key)) = from.and_then(one_key) {
            match find(&wanted)?.and_then(|data| data.get(key)) {
                Some(value) => text(value),
                None if wanted.optional => continue,
                None => return Err(wanted.source.missing_key(wanted.name, key)),
            }
        } else if let Some(field) = from.and_then(|from| from.field_ref.as_ref()) {
            downward.field(&field.field_path)?
        } else if let Some(resource) = from.and_then(|from| from.resource_field_ref.as_ref()) {
            downward.resource(resource, Some(spec))?
        } else {
            expand(variable.value.as_deref().unwrap_or_default(), &env)?
        };
        env.insert(variable.name.clone(), budget.spend(value)?);
    }
    Ok(env)
}

/// Replaces each `$(NAME)` that `env` has. `$$` stands for `$`.
pub(super) fn expand(text: &str, env: &Env) -> Result<String, Fault> {
    let (mut output, mut rest) = (String::new(), text);
    while let Some((before, after)) = rest.split_once('$') {
        output += before;
        let reference = after.strip_prefix('(').and_then(|inside| inside.split_once(')'));
        if let Some((name, tail)) = reference {
            output += &env.get(name).cloned().unwrap_or_else(|| format!("$({name})"));
            rest = tail;
        } else {
            output.push('$');
            rest = after.strip_prefix('$').unwrap_or(after);
        }
        if output.len() > MAX_VALUE_BYTES {
            return Err(Fault::invalid("the length, once expanded, of", text.chars().take(40).collect::<String>()));
        }
    }
    Ok(output + rest)
}

/// The variables that announce a Service, in both Kubernetes' and Docker's style.
fn links(service: &Service) -> Option<Vec<(String, String)>> {
    let shout = |name: &str| name.to_ascii_uppercase().replace('-', "_");
    let (name, spec) = (shout(service.metadata.name.as_ref()?), service.spec.as_ref()?);
    let address = spec.cluster_ip.as_ref().filter(|address| !address.is_empty() && *address != "None")?;
    let mut links = vec![(format!("{name}_SERVICE_HOST"), address.clone())];
    for (index, port) in spec.ports.iter().flatten().enumerate() {
        let (number, protocol) = (port.port.to_string(), port.protocol.as_deref().unwrap_or("TCP"));
        let (prefix, scheme) = (format!("{name}_PORT_{number}_{protocol}"), protocol.to_ascii_lowercase());
        let url = format!("{scheme}://{address}:{number}");
        if index == 0 {
            links.extend([(format!("{name}_SERVICE_PORT"), number.clone()), (format!("{name}_PORT"), url.clone())]);
        }
        let port_name = port.name.as_ref().filter(|port| !port.is_empty());
        links.extend(port_name.map(|port| (format!("{name}_SERVICE_PORT_{}", shout(port)), number.clone())));
        let parts = [("", url), ("_PROTO", scheme), ("_PORT", number), ("_ADDR", address.clone())];
        links.extend(parts.map(|(suffix, value)| (format!("{prefix}{suffix}"), value)));
    }
    Some(links)
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use serde_json::{Value, json};

    use super::*;
    use crate::host::Capacity;
    use crate::pod::PodExt;

    #[test]
    fn references_expand_once() {
        let env = Env::from([("A".into(), "1".into()), ("B".into(), "$(A)".into())]);
        for (text, expected) in [
            ("$(A)-$(A)", "1-1"),
            ("$(B)", "$(A)"),
            ("$$(A) $$$(A)", "$(A) $1"),
            ("$(C) $() $A $", "$(C) $() $A $"),
            ("$(A", "$(A"),
        ] {
            assert_eq!(expand(text, &env).unwrap(), expected);
        }
        assert!(expand(&"$(A)".repeat(200), &Env::from([("A".into(), "x".repeat(1024))])).is_err());
    }

    fn resolved(mut container: Value, services: &[Arc<Service>]) -> String {
        container["name"] = json!("a");
        container["resources"] = json!({"requests": {"cpu": "250m"}, "limits": {"memory": "10Mi"}});
        let pod = crate::testing::pod(&json!({"containers": [container]}));
        let (host_address, pod_address) = (Ipv4Addr::LOCALHOST, Some(Ipv4Addr::new(10, 0, 0, 2)));
        let downward =
            Downward { pod: &pod, host_address, pod_address, capacity: Capacity { cores: 4, ..Capacity::default() } };
        let objects = Objects::from([((Source::Secret, "s".into()), [("k".into(), b"$(X)".to_vec())].into())]);
        match resolve(&pod.spec().containers[0], &downward, &objects, services) {
            Ok(env) => env.iter().map(|(name, value)| format!("{name}={value}")).collect::<Vec<_>>().join(" "),
            Err(fault) => fault.to_string(),
        }
    }

    #[test]
    fn each_source_gives_its_value_or_a_fault() {
        for (from, expected) in [
            (json!({"secretKeyRef": {"name": "s", "key": "k"}}), "V=$(X)"),
            (json!({"secretKeyRef": {"name": "s", "key": "no"}}), r#"couldn't find key no in secret "s""#),
            (json!({"configMapKeyRef": {"name": "s", "key": "k"}}), r#"configmap "s" not found"#),
            (json!({"configMapKeyRef": {"name": "s", "key": "k", "optional": true}}), ""),
            (json!({"fieldRef": {"fieldPath": "metadata.labels['app']"}}), "V=web"),
            (json!({"fieldRef": {"fieldPath": "metadata.labels"}}), "V=app=\"web\"\nq=\"a\\\"b\\n\""),
            (json!({"fieldRef": {"fieldPath": "status.podIP"}}), "V=10.0.0.2"),
            (json!({"resourceFieldRef": {"resource": "requests.cpu", "divisor": "0"}}), "V=1"),
            (json!({"resourceFieldRef": {"resource": "limits.cpu", "divisor": "1m"}}), "V=4000"),
            (json!({"resourceFieldRef": {"resource": "limits.memory", "divisor": "1Mi"}}), "V=10"),
        ] {
            assert_eq!(resolved(json!({"env": [{"name": "V", "valueFrom": from}]}), &[]), expected);
        }
    }

    #[test]
    fn copies_of_a_large_value_are_bounded() {
        let mut env = vec![json!({"name": "A", "value": "x".repeat(100_000)})];
        env.extend((0..100).map(|index| json!({"name": format!("B{index}"), "value": "$(A)"})));
        assert_eq!(resolved(json!({"env": env}), &[]), "the command or its environment is too large");
    }

    #[test]
    fn later_sources_win_and_see_earlier_ones() {
        let spec = json!({"clusterIP": "172.30.0.5", "ports": [{"name": "sql", "port": 54}]});
        let service = serde_json::from_value(json!({"metadata": {"name": "my-db"}, "spec": spec})).unwrap();
        let container = json!({
            "envFrom": [{"prefix": "P_", "secretRef": {"name": "s"}}],
            "env": [{"name": "MY_DB_PORT", "value": "$(MY_DB_SERVICE_HOST)/$(P_k)/$(Z)"}, {"name": "Z", "value": "z"}],
        });
        let expected = "MY_DB_PORT=172.30.0.5/$(X)/$(Z) MY_DB_PORT_54_TCP=tcp://172.30.0.5:54 \
            MY_DB_PORT_54_TCP_ADDR=172.30.0.5 MY_DB_PORT_54_TCP_PORT=54 MY_DB_PORT_54_TCP_PROTO=tcp \
            MY_DB_SERVICE_HOST=172.30.0.5 MY_DB_SERVICE_PORT=54 MY_DB_SERVICE_PORT_SQL=54 P_k=$(X) Z=z";
        assert_eq!(resolved(container, &[Arc::new(service)]), expected);
    }
}
