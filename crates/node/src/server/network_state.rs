//! `GET /network/rules` and `/network/routes`: the machine's network as text, for `evenkeel gather`.

use std::fmt::Write;
use std::net::Ipv4Addr;
use std::process::Stdio;
use std::time::Duration;

use evenkeel_netfilter::nftables::Nftables;
use evenkeel_netfilter::sysctl;
use tokio::process::Command;
use tokio::task::spawn_blocking;

use super::Refusal;
use crate::ReadRules;

const NFT_PATIENCE: Duration = Duration::from_secs(5);

pub(super) async fn rules(read_rules: Option<ReadRules>) -> Result<String, Refusal> {
    let mut text = spawn_blocking(move || summary(read_rules)).await??;
    let nft = Command::new("nft").args(["list", "ruleset"]).stdin(Stdio::null()).kill_on_drop(true).output();
    match tokio::time::timeout(NFT_PATIENCE, nft).await {
        Ok(Ok(output)) => text += &format!("\n# nft list ruleset\n{}", String::from_utf8_lossy(&output.stdout)),
        _ => text += "\n# The rules themselves are left out: the machine's nft is missing, or too slow.\n",
    }
    Ok(text)
}

fn summary(read_rules: Option<ReadRules>) -> Result<String, evenkeel_netfilter::Error> {
    let mut text = String::from("# Where the kernel sends each Service's address\n");
    for (address, endpoints) in read_rules.map(|read| read()).transpose()?.unwrap_or_default() {
        let _ = writeln!(text, "{address} -> {endpoints:?}");
    }
    text += "\n# Chains\n";
    for chain in Nftables::open()?.chains(|_| true)? {
        let _ =
            writeln!(text, "{chain}: {} rules{}", chain.rules, if chain.drops_any { ", and it can drop" } else { "" });
    }
    if let Some((count, most)) = sysctl::tracked_connections() {
        let _ = writeln!(text, "\n# Tracked connections\n{count} of {most}");
    }
    Ok(text)
}

pub(super) fn routes() -> String {
    let read = |file| std::fs::read_to_string(format!("/proc/thread-self/net/{file}")).unwrap_or_default();
    let routes: String = read("route").lines().filter_map(route).collect();
    format!("# Routes\n{routes}\n# Neighbours\n{}\n# Links\n{}", read("arp"), read("dev"))
}

fn route(line: &str) -> Option<String> {
    let [link, to, via, _, _, _, metric, mask, ..] = line.split_whitespace().collect::<Vec<_>>()[..] else {
        return None;
    };
    let ip = |hex| u32::from_str_radix(hex, 16).ok().map(|bits| Ipv4Addr::from(bits.to_ne_bytes()));
    let via = ip(via).filter(|via| !via.is_unspecified()).map(|via| format!(" via {via}")).unwrap_or_default();
    let way = if link == "*" { "unreachable".into() } else { format!("dev {link}") };
    Some(format!("{}/{}{via} {way} metric {metric}\n", ip(to)?, ip(mask)?.to_bits().count_ones()))
}
