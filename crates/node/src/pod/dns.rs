//! A pod's host name, `/etc/hosts` and `/etc/resolv.conf`.

use std::net::Ipv4Addr;

use k8s_openapi::api::core::v1::Pod;

use super::PodExt;
use crate::Config;

const MAX_NAMESERVERS: usize = 3;
const MAX_SEARCH_DOMAINS: usize = 32;

fn given(text: Option<&String>) -> Option<&str> {
    text.map(String::as_str).filter(|text| !text.is_empty())
}

fn short_name(pod: &Pod) -> &str {
    let name = given(pod.spec().hostname.as_ref()).unwrap_or(pod.name());
    given(pod.spec().hostname_override.as_ref()).unwrap_or(name.get(..63).unwrap_or(name).trim_end_matches(['-', '.']))
}

fn full_name(pod: &Pod, config: &Config) -> Option<String> {
    let subdomain = given(pod.spec().subdomain.as_ref()).filter(|_| pod.spec().hostname_override.is_none())?;
    Some(format!("{}.{subdomain}.{}.svc.{}", short_name(pod), pod.namespace(), config.cluster_domain))
}

pub(crate) fn hostname(pod: &Pod, config: &Config) -> String {
    if pod.on_host_network() {
        return nix::unistd::gethostname().map_or(config.name.clone(), |name| name.to_string_lossy().into_owned());
    }
    let full = full_name(pod, config).filter(|_| pod.spec().set_hostname_as_fqdn == Some(true));
    full.unwrap_or_else(|| short_name(pod).to_owned())
}

/// `machine` is the text of the machine's own file, for a pod on its network.
pub(super) fn hosts(pod: &Pod, config: &Config, address: Ipv4Addr, machine: Option<&str>) -> String {
    let full = full_name(pod, config).map(|name| name + "\t").unwrap_or_default();
    let mut text = match machine {
        Some(text) => format!("# Kubernetes-managed hosts file (host network).\n{}\n", text.trim_end()),
        None => format!(
            "# Kubernetes-managed hosts file.\n127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost ip6-loopback\n\
             {address}\t{full}{}\n",
            short_name(pod)
        ),
    };
    for alias in pod.spec().host_aliases.iter().flatten() {
        text += &format!("{}\t{}\n", alias.ip, alias.hostnames.as_deref().unwrap_or_default().join("\t"));
    }
    text
}

#[derive(Default)]
struct Resolver {
    nameservers: Vec<String>,
    search: Vec<String>,
    options: Vec<String>,
}

impl Resolver {
    fn parse(text: &str) -> Self {
        let mut resolver = Self::default();
        for line in text.lines() {
            let mut words = line.split(['#', ';']).next().unwrap_or_default().split_whitespace().map(String::from);
            match words.next().as_deref() {
                Some("nameserver") => resolver.nameservers.extend(words.next()),
                Some("search") => resolver.search = words.filter(|domain| domain != ".").collect(),
                Some("options") => resolver.options.extend(words),
                _ => {}
            }
        }
        resolver
    }
}

/// `machine` is the text of the machine's own `resolv.conf`.
pub(super) fn resolv_conf(pod: &Pod, config: &Config, machine: &str) -> String {
    let (machine, domain) = (Resolver::parse(machine), &config.cluster_domain);
    let mut resolver = match pod.spec().dns_policy.as_deref() {
        Some("None") => Resolver::default(),
        Some("Default") => machine,
        Some("ClusterFirst") | None if pod.on_host_network() => machine,
        _ => {
            let own = [format!("{}.svc.{domain}", pod.namespace()), format!("svc.{domain}"), domain.clone()];
            let search = own.into_iter().chain(machine.search).collect();
            Resolver { nameservers: vec![config.dns_address.to_string()], search, options: vec!["ndots:5".into()] }
        }
    };
    if let Some(extra) = &pod.spec().dns_config {
        resolver.nameservers.extend(extra.nameservers.iter().flatten().cloned());
        resolver.search.extend(extra.searches.iter().flatten().cloned());
        for option in extra.options.iter().flatten() {
            let name = option.name.clone().unwrap_or_default();
            resolver.options.retain(|old| old.split(':').next() != Some(&name));
            resolver.options.push(option.value.as_ref().map_or(name.clone(), |value| format!("{name}:{value}")));
        }
    }
    let line = |keyword: &str, words: &[String]| match words {
        [] => String::new(),
        words => format!("{keyword} {}\n", words.join(" ").replace('\n', " ")),
    };
    let nameservers = distinct(resolver.nameservers, MAX_NAMESERVERS);
    let nameservers: String = nameservers.chunks(1).map(|address| line("nameserver", address)).collect();
    line("search", &distinct(resolver.search, MAX_SEARCH_DOMAINS)) + &nameservers + &line("options", &resolver.options)
}

fn distinct(mut words: Vec<String>, most: usize) -> Vec<String> {
    let mut seen = std::collections::HashSet::new();
    words.retain(|word| seen.insert(word.clone()));
    words.truncate(most);
    words
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::pod;

    fn config() -> Config {
        Config::new("/", "node", Ipv4Addr::LOCALHOST)
    }

    #[test]
    fn the_policy_chooses_the_resolvers() {
        let machine = "nameserver 192.0.2.1 # ours\nsearch lab cluster.local\noptions edns0\n";
        let search = "search shop.svc.cluster.local svc.cluster.local cluster.local lab\n";
        for (spec, expected) in [
            (json!({}), format!("{search}nameserver 172.30.0.10\noptions ndots:5\n")),
            (json!({"dnsPolicy": "Default"}), "search lab cluster.local\nnameserver 192.0.2.1\noptions edns0\n".into()),
            (
                json!({"dnsPolicy": "None", "dnsConfig": {"nameservers": ["192.0.2.9"]}}),
                "nameserver 192.0.2.9\n".into(),
            ),
            (
                json!({"dnsConfig": {"options": [{"name": "ndots", "value": "1"}, {"name": "rotate"}]}}),
                format!("{search}nameserver 172.30.0.10\noptions ndots:1 rotate\n"),
            ),
        ] {
            assert_eq!(resolv_conf(&pod(&spec), &config(), machine), expected);
        }
    }

    #[test]
    fn names_follow_hostname_and_subdomain() {
        let full = "db.all.shop.svc.cluster.local";
        for (spec, name, entries) in [
            (json!({}), "web", "10.0.0.2\tweb\n".to_owned()),
            (json!({"hostname": "db", "subdomain": "all"}), "db", format!("10.0.0.2\t{full}\tdb\n")),
            (json!({"hostname": "db", "subdomain": "all", "setHostnameAsFQDN": true}), full, format!("{full}\tdb\n")),
            (json!({"hostAliases": [{"ip": "192.0.2.7", "hostnames": ["a", "b"]}]}), "web", "192.0.2.7\ta\tb\n".into()),
        ] {
            assert_eq!(hostname(&pod(&spec), &config()), name);
            assert!(hosts(&pod(&spec), &config(), Ipv4Addr::new(10, 0, 0, 2), None).ends_with(&entries), "{spec}");
        }
    }
}
