//! The names by which the web console is known.

pub const ROUTE: &str = "console";
/// Its OAuthClient.
pub const CLIENT: &str = "console";
/// Where a login returns to.
pub const CALLBACK: &str = "/auth/callback";

/// The ConfigMap in which everybody can find its URL.
pub const PUBLIC_NAMESPACE: &str = "openshift-config-managed";
pub const PUBLIC_MAP: &str = "console-public";
pub const PUBLIC_KEY: &str = "consoleURL";
