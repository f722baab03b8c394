//! The names by which the authority for Services' certificates is known.

pub const NAMESPACE: &str = "openshift-service-ca";
/// The Secret that holds the authority.
pub const SECRET: &str = "signing-key";
/// The ConfigMap in every namespace that holds what to trust.
pub const BUNDLE_MAP: &str = "openshift-service-ca.crt";
pub const BUNDLE_KEY: &str = "service-ca.crt";
