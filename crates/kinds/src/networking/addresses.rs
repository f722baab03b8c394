//! IPAddress and ServiceCIDR.

use std::net::IpAddr;

use ipnet::IpNet;
use serde_json::Value;

use crate::Rules;
use crate::check::{At, names};
use crate::json::Json;
use crate::table::{Column, join};

pub(super) struct IpAddress;

impl Rules for IpAddress {
    fn name(&self, name: &str) -> names::Verdict {
        let canonical = name.parse::<IpAddr>().is_ok_and(|address| address.to_canonical().to_string() == name);
        names::require(canonical, "must be an IP address in its canonical form, such as 10.9.8.7 or 2001:db8::ffff")
    }

    fn validate(&self, address: &At) {
        let Some(parent) = address.some("spec.parentRef") else { return address.get("spec.parentRef").required("") };
        parent.get("group").check(names::subdomain);
        ["resource", "name"].iter().for_each(|field| parent.get(field).must(names::path_segment));
        parent.get("namespace").check(names::path_segment);
    }

    fn validate_update(&self, address: &At, old: &Value) {
        address.immutable(old, &["spec.parentRef"]);
    }

    fn columns(&self) -> Vec<Column> {
        let parent = |address: &Value| {
            let parent = &address["spec"]["parentRef"];
            let present =
                |fields: [&str; 2]| fields.into_iter().filter_map(|it| parent[it].as_str()).collect::<Vec<_>>();
            format!(
                "{}/{}",
                present(["resource", "group"]).join(".").to_lowercase(),
                present(["namespace", "name"]).join("/")
            )
        };
        vec![Column::text("ParentRef", parent)]
    }
}

pub(super) struct ServiceCidr;

impl Rules for ServiceCidr {
    fn validate_create(&self, range: &At) {
        validate_ranges(&range.get("spec.cidrs"));
    }

    fn validate_update(&self, range: &At, old: &Value) {
        let (ranges, before) = (range.get("spec.cidrs"), old["spec"]["cidrs"].items());
        if ranges.items().len() < before.len() {
            return ranges.invalid("a range can be added, but not removed");
        }
        match ranges.clone().list().zip(before).find(|(range, before)| range.value() != *before) {
            Some((changed, _)) => changed.invalid("field is immutable"),
            None => validate_ranges(&ranges),
        }
    }

    fn prepare_status(&self, range: &mut Value, old: &Value) {
        crate::meta::keep(range, old);
    }

    fn columns(&self) -> Vec<Column> {
        vec![Column::text("CIDRs", |range| join(range["spec"]["cidrs"].texts())), Column::age()]
    }
}

fn validate_ranges(ranges: &At) {
    ranges.need();
    let families: Vec<bool> = ranges.texts().map(|range| range.contains(':')).collect();
    if !matches!(families[..], [] | [_] | [true, false] | [false, true]) {
        return ranges.invalid("may have only one range for each IP family");
    }
    for range in ranges.clone().list() {
        range.check(|text| {
            let canonical = text.parse::<IpNet>().is_ok_and(|range| range.trunc().to_string() == text);
            names::require(canonical, "must be a range in its canonical form, such as 10.9.8.0/24 or 2001:db8::/64")
        });
    }
}
