//! Living beside other firewalls: a way through iptables' for pods, and advice about the rest.

use std::convert::Infallible;
use std::fmt;
use std::process::{Command, Stdio};
use std::sync::OnceLock;

use evenkeel_cluster::Cluster;
use evenkeel_netfilter::nftables::iptables::Way;
use evenkeel_netfilter::nftables::{BaseChain, Hook, Nftables, iptables};
use evenkeel_netfilter::{Watcher, tunnel};
use ipnet::Ipv4Net;
use tokio::task::spawn_blocking;

use crate::Error;
use crate::surroundings::{RESTORED, Surroundings, restoration};

/// Keeps the way open until dropped, whenever Docker starts or its chains are rewritten. The rules stay afterwards.
pub async fn run(cluster: Cluster, node: String, pods: Ipv4Net) -> Result<Infallible, Error> {
    // Only events need the API, so the rules don't wait for it.
    let around = OnceLock::new();
    let listening = async { Ok(around.set(Surroundings::open(&cluster, &node).await)) };
    let (_, never) = tokio::try_join!(listening, keep(pods, &around))?;
    Ok(never)
}

async fn keep(pods: Ipv4Net, around: &OnceLock<Surroundings>) -> Result<Infallible, Error> {
    let warn = |reason, message: String| match around.get() {
        Some(around) => around.warn(reason, message),
        None => tracing::warn!("{message}"),
    };
    let mut watcher = Watcher::tables(&[iptables::TABLE])?;
    // Who has changed the table since it held our rules.
    let mut culprit = None::<String>;
    loop {
        let found = spawn_blocking(move || make_way(pods)).await?;
        match (&found, culprit) {
            (Ok(Way::Blocked), Some(culprit)) => warn(RESTORED, restoration("the pods' rules in iptables", &culprit)),
            (Ok(_), _) => {}
            (Err(error), _) => {
                warn("NetworkFailed", format!("Pods' packets may be dropped ({error}): {}", by_hand("iptables", pods)));
            }
        }
        let intrusion = watcher.changed().await;
        culprit = matches!(found, Ok(Way::Open | Way::Blocked)).then(|| intrusion.culprit());
    }
}

/// The table may change between reading and writing, so it takes three failures to give up.
fn make_way(pods: Ipv4Net) -> Result<Way, evenkeel_netfilter::Error> {
    let attempt = || Nftables::open()?.make_way(Some(pods));
    attempt().or_else(|_| attempt()).or_else(|_| attempt())
}

/// A firewall that may drop the cluster's packets, and that we can't open. It prints as one line, with its remedy.
#[derive(Debug, PartialEq, Eq)]
pub struct Obstacle {
    firewall: Firewall,
    pods: Ipv4Net,
    /// The TCP ports at which other nodes call this one.
    ports: Vec<u16>,
}

#[derive(Debug, PartialEq, Eq)]
enum Firewall {
    Firewalld,
    Ufw,
    /// With the name of its program, and the hook at which it drops.
    Legacy(&'static str, Hook),
    Chain(BaseChain),
}

/// Looks at the machine's firewalls, and changes nothing. `ports` are this node's for other nodes.
pub fn obstacles(pods: Ipv4Net, ports: &[u16]) -> Result<Vec<Obstacle>, Error> {
    let mut nftables = Nftables::open()?;
    let (mut chains, mut found) = (nftables.filtering_chains()?, legacy(pods));
    found.extend(chains.iter().any(|chain| chain.table == "firewalld").then_some(Firewall::Firewalld));
    chains.retain(|chain| chain.drops && chain.table != "firewalld" && !chain.is_iptables_forward());
    for chain in chains {
        let is_ufw = chain.table == iptables::TABLE && nftables.has_chain(iptables::TABLE, "ufw-before-input")?;
        found.push(if is_ufw { Firewall::Ufw } else { Firewall::Chain(chain) });
    }
    Ok(found.into_iter().map(|firewall| Obstacle { firewall, pods, ports: ports.into() }).collect())
}

/// Legacy iptables isn't on netlink, but where it is in use, so is its program.
fn legacy(pods: Ipv4Net) -> Vec<Firewall> {
    let tables = std::fs::read_to_string("/proc/thread-self/net/ip_tables_names").unwrap_or_default();
    let list = |program| {
        let listed = Command::new(program).args(["--wait", "2", "--list-rules"]).stdin(Stdio::null()).output().ok()?;
        Some((program, String::from_utf8_lossy(&listed.stdout).into_owned()))
    };
    let is_in_use = tables.lines().any(|table| table == iptables::TABLE);
    let listed = is_in_use.then(|| list("iptables-legacy").or_else(|| list("iptables")));
    let Some((program, rules)) = listed.flatten() else { return Vec::new() };
    dropping_hooks(&rules, pods).into_iter().map(|hook| Firewall::Legacy(program, hook)).collect()
}

/// Where the output of `--list-rules` drops by default, and lacks a rule that we advise.
fn dropping_hooks(rules: &str, pods: Ipv4Net) -> Vec<Hook> {
    let has = |start: String, word: &str| rules.lines().any(|rule| rule.starts_with(&start) && rule.contains(word));
    let is_obstacle = |chain: &str, sides: &str| {
        let drops = [("-P", "DROP"), ("-A", "-j DROP"), ("-A", "-j REJECT")];
        drops.iter().any(|(verb, rest)| has(format!("{verb} {chain} {rest}"), ""))
            && !sides.chars().all(|side| has(format!("-A {chain} -{side} {pods} "), BY_HAND))
    };
    let chains = [("FORWARD", "sd", Hook::Forward), ("INPUT", "s", Hook::Input)];
    chains.into_iter().filter(|(chain, sides, _)| is_obstacle(chain, sides)).map(|(.., hook)| hook).collect()
}

/// The comment on rules that the user is asked to add, by which the advice is known to have been followed.
const BY_HAND: &str = "for-evenkeel";

fn by_hand(program: &str, pods: Ipv4Net) -> String {
    let rule = |these| format!("`{program} -I FORWARD {these} -m comment --comment {BY_HAND} -j ACCEPT`");
    let expected = format!("-d {pods} -m conntrack --ctstate RELATED,ESTABLISHED,DNAT");
    format!("run {} and {}", rule(format!("-s {pods}")), rule(expected))
}

impl fmt::Display for Obstacle {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (pods, ports) = (self.pods, Vec::from_iter(self.ports.iter().map(u16::to_string)).join(" and "));
        let nodes = format!("and let other nodes reach TCP {ports} and UDP {}", tunnel::PORT);
        match &self.firewall {
            Firewall::Firewalld => write!(
                out,
                "firewalld may drop pods' packets: unless you have, run `firewall-cmd --permanent --zone=trusted \
                 --add-source={pods} && firewall-cmd --reload`, {nodes}"
            ),
            Firewall::Ufw => write!(
                out,
                "ufw may keep pods from DNS and the API: unless you have, run `ufw allow from {pods}`, {nodes}"
            ),
            Firewall::Legacy(program, Hook::Forward) => {
                write!(out, "legacy iptables drops forwarded packets, pods' too: {}", by_hand(program, pods))
            }
            Firewall::Legacy(program, _) => write!(
                out,
                "legacy iptables may keep pods from DNS and the API: run `{program} -I INPUT -s {pods} -m comment \
                 --comment {BY_HAND} -j ACCEPT`, {nodes}"
            ),
            Firewall::Chain(BaseChain { family, table, name, hook, .. }) => {
                write!(
                    out,
                    "the firewall chain `{family} {table} {name}` drops by default: unless it does, let it accept "
                )?;
                match hook {
                    Hook::Forward => write!(out, "packets from and to {pods}"),
                    _ => write!(out, "packets from {pods}, {nodes}"),
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn legacy_iptables_is_in_the_way_until_all_the_advice_is_followed() {
        let advised =
            |chain, side| format!("-A {chain} -{side} 10.128.0.0/14 -m comment --comment {BY_HAND} -j ACCEPT\n");
        let (from, to) = (advised("FORWARD", 's'), advised("FORWARD", 'd'));
        let rejects = "-A INPUT -j REJECT --reject-with icmp-host-prohibited\n";
        for (rules, expected) in [
            ("-P INPUT ACCEPT\n-P FORWARD ACCEPT\n-A INPUT -s 192.0.2.9/32 -j DROP".into(), &[][..]),
            ("-P INPUT DROP\n-P FORWARD DROP".into(), &[Hook::Forward, Hook::Input]),
            (format!("{rejects}-A FORWARD -j DROP"), &[Hook::Forward, Hook::Input]),
            (advised("INPUT", 's') + rejects, &[]),
            (format!("-P FORWARD DROP\n{from}"), &[Hook::Forward]),
            (format!("-P FORWARD DROP\n{from}{to}"), &[]),
            (format!("-P FORWARD DROP\n{from}{to}").replace("10.128.", "10.0."), &[Hook::Forward]),
        ] {
            assert_eq!(dropping_hooks(&rules, crate::Ranges::default().pods), expected, "{rules}");
        }
    }
}
