//! Services for tests.

use std::sync::Arc;

use serde_json::{Value, from_value, json};

use crate::directory::Listing;

/// A Service with this spec, and a slice for each pair of ports and endpoints.
pub(crate) fn listing(spec: Value, slices: &[(Value, Value)]) -> Listing {
    let slice = |(index, (ports, endpoints)): (usize, &(Value, Value))| {
        let slice = json!({"addressType": "IPv4", "ports": ports, "endpoints": endpoints});
        (index.to_string(), Arc::new(from_value(slice).unwrap()))
    };
    let service = Arc::new(from_value(json!({"spec": spec})).unwrap());
    Listing { service: Some(service), slices: slices.iter().enumerate().map(slice).collect() }
}

/// Ready endpoints at these addresses.
pub(crate) fn ready(addresses: &[&str]) -> Value {
    addresses.iter().map(|address| json!({"addresses": [address]})).collect()
}
