//! The annotations that tune a Route.

use std::net::IpAddr;
use std::time::Duration;

use ipnet::IpNet;

use crate::check::names::require;

const TIMEOUT: &str = "haproxy.router.openshift.io/timeout";
const TUNNEL_TIMEOUT: &str = "haproxy.router.openshift.io/timeout-tunnel";
const BALANCE: &str = "haproxy.router.openshift.io/balance";
const REWRITE: &str = "haproxy.router.openshift.io/rewrite-target";
const ALLOW_LIST: &str = "haproxy.router.openshift.io/ip_allowlist";
const OLD_ALLOW_LIST: &str = "haproxy.router.openshift.io/ip_whitelist";
const NO_COOKIES: &str = "haproxy.router.openshift.io/disable_cookies";
const HSTS: &str = "haproxy.router.openshift.io/hsts_header";
const FORWARDED: &str = "haproxy.router.openshift.io/set-forwarded-headers";
const COOKIE_NAME: &str = "router.openshift.io/cookie_name";
const SAME_SITE: &str = "router.openshift.io/cookie-same-site";
/// The path matches only itself, as an Ingress's of the type `Exact` does.
pub const EXACT_PATH: &str = "evenkeel.io/exact-path";

const HONOURED: [&str; 11] = [
    TIMEOUT,
    TUNNEL_TIMEOUT,
    BALANCE,
    REWRITE,
    ALLOW_LIST,
    OLD_ALLOW_LIST,
    NO_COOKIES,
    HSTS,
    FORWARDED,
    COOKIE_NAME,
    SAME_SITE,
];

/// HAProxy's own bound, to which longer ones are cut.
const LONGEST: Duration = Duration::from_millis(i32::MAX as u64);

#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    /// For how long an exchange with a pod may stand still.
    pub timeout: Duration,
    /// The same, for a WebSocket or a connection that is passed through.
    pub tunnel_timeout: Duration,
    pub balance: Option<Balance>,
    pub rewrite: Option<String>,
    pub allowed: Option<Vec<IpNet>>,
    pub is_sticky: bool,
    pub cookie_name: Option<String>,
    pub same_site: Option<&'static str>,
    pub hsts: Option<String>,
    pub forwarded: Forwarded,
    pub is_exact: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Balance {
    Random,
    RoundRobin,
    LeastConnections,
    Source,
}

/// What becomes of the `Forwarded` and `X-Forwarded-` headers that a client sent.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Forwarded {
    Append,
    Replace,
    Never,
    IfNone,
}

/// An annotation, and what its value must be.
pub type Misread = (&'static str, &'static str);
type Parsed<T> = Result<T, &'static str>;

/// Whether an annotation is meant for a router, and does nothing in this one.
pub fn is_ignored(key: &str) -> bool {
    let domain = key.split_once('/').unwrap_or_default().0;
    (domain.ends_with("router.openshift.io") || domain.ends_with("ingress.kubernetes.io")) && !HONOURED.contains(&key)
}

/// [`Settings::is_exact`] alone.
pub fn is_exact<'a>(annotation: impl Fn(&str) -> Option<&'a str>) -> bool {
    Reader { annotation, faults: Vec::new() }.is_exact()
}

impl Settings {
    pub fn parse<'a>(annotation: impl Fn(&str) -> Option<&'a str>) -> Result<Self, Vec<Misread>> {
        let mut all = Reader { annotation, faults: Vec::new() };
        let settings = Self {
            timeout: all.read(TIMEOUT, duration).unwrap_or(Duration::from_secs(30)),
            tunnel_timeout: all.read(TUNNEL_TIMEOUT, duration).unwrap_or(Duration::from_secs(3600)),
            balance: all.read(BALANCE, balance),
            rewrite: all.read(REWRITE, |text| super::path(text).map(|()| text.into())),
            allowed: all.read(ALLOW_LIST, ranges).or_else(|| all.read(OLD_ALLOW_LIST, ranges)),
            is_sticky: all.read(NO_COOKIES, flag) != Some(true),
            cookie_name: all.read(COOKIE_NAME, cookie_name),
            same_site: all.read(SAME_SITE, same_site),
            hsts: all.read(HSTS, hsts),
            forwarded: all.read(FORWARDED, forwarded).unwrap_or(Forwarded::Append),
            is_exact: all.is_exact(),
        };
        if all.faults.is_empty() { Ok(settings) } else { Err(all.faults) }
    }
}

struct Reader<F> {
    annotation: F,
    faults: Vec<Misread>,
}

impl<'a, F: Fn(&str) -> Option<&'a str>> Reader<F> {
    /// An empty value, as a template's unset parameter leaves, counts as none.
    fn read<T>(&mut self, key: &'static str, parse: impl Fn(&str) -> Parsed<T>) -> Option<T> {
        let text = (self.annotation)(key).map(str::trim).filter(|text| !text.is_empty())?;
        parse(text).inspect_err(|why| self.faults.push((key, *why))).ok()
    }

    fn is_exact(&mut self) -> bool {
        self.read(EXACT_PATH, flag) == Some(true)
    }
}

fn duration(text: &str) -> Parsed<Duration> {
    const FORM: &str = "must be a positive number with one of the units us, ms, s, m, h and d, as in 90s";
    let (number, unit) = text.split_at(text.find(|it: char| !it.is_ascii_digit()).unwrap_or(text.len()));
    let micros: u64 = match unit {
        "us" => 1,
        "ms" | "" => 1000,
        "s" => 1_000_000,
        "m" => 60_000_000,
        "h" => 3_600_000_000,
        "d" => 86_400_000_000,
        _ => return Err(FORM),
    };
    let number = number.parse::<u64>().ok().filter(|number| *number > 0).ok_or(FORM)?;
    Ok(Duration::from_micros(number.saturating_mul(micros)).min(LONGEST))
}

fn balance(text: &str) -> Parsed<Balance> {
    match text {
        "random" => Ok(Balance::Random),
        "roundrobin" => Ok(Balance::RoundRobin),
        "leastconn" => Ok(Balance::LeastConnections),
        "source" => Ok(Balance::Source),
        _ => Err("must be random, roundrobin, leastconn or source"),
    }
}

fn ranges(text: &str) -> Parsed<Vec<IpNet>> {
    let range = |word: &str| word.parse().ok().or_else(|| word.parse::<IpAddr>().ok().map(IpNet::from));
    let all = text.split_whitespace().map(range).collect::<Option<_>>();
    all.ok_or("must be IP addresses and ranges, separated by spaces")
}

fn flag(text: &str) -> Parsed<bool> {
    text.to_ascii_lowercase().parse().map_err(|_| "must be true or false")
}

fn cookie_name(text: &str) -> Parsed<String> {
    let is_plain = text.len() <= 255 && text.bytes().all(|it| it.is_ascii_alphanumeric() || b"-_.".contains(&it));
    require(is_plain, "must be at most 255 letters, digits, '-', '_' and '.'").map(|()| text.into())
}

fn same_site(text: &str) -> Parsed<&'static str> {
    ["Lax", "Strict", "None"].into_iter().find(|it| *it == text).ok_or("must be Lax, Strict or None")
}

fn hsts(text: &str) -> Parsed<String> {
    let is_plain = text.len() <= 255 && text.bytes().all(|byte| byte == b' ' || byte.is_ascii_graphic());
    let has_age = text.to_ascii_lowercase().contains("max-age=");
    require(is_plain && has_age, "must have the form max-age=31536000;includeSubDomains").map(|()| text.into())
}

fn forwarded(text: &str) -> Parsed<Forwarded> {
    match text {
        "append" => Ok(Forwarded::Append),
        "replace" => Ok(Forwarded::Replace),
        "never" => Ok(Forwarded::Never),
        "if-none" => Ok(Forwarded::IfNone),
        _ => Err("must be append, replace, never or if-none"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_have_haproxys_units() {
        for (text, millis) in [("250", 250), ("2000us", 2), ("90s", 90_000), ("2m", 120_000), ("1d", 86_400_000)] {
            assert_eq!(duration(text), Ok(Duration::from_millis(millis)), "{text}");
        }
        assert_eq!(duration("18446744073709551615d"), Ok(LONGEST));
        for text in ["0", "s", "-1s", "1.5s", "1m30s", "5é"] {
            assert!(duration(text).is_err(), "{text}");
        }
    }

    #[test]
    fn each_bad_value_is_named_and_an_empty_one_is_none() {
        let faults = Settings::parse(|_| Some("a b")).unwrap_err();
        assert_eq!(faults.len(), HONOURED.len() + 1);
        assert_eq!(Settings::parse(|_| Some(" ")), Settings::parse(|_| None));
    }
}
