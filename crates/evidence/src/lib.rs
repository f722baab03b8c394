//! What the platform reports of itself, as it travels between nodes, the API server and `evenkeel why`. No I/O.
//!
//! Adjacent versions must understand each other, so every reader ignores unknown fields.

pub mod examination;
pub mod health;

/// The reasons of the events on a Service between which it had no ready endpoint.
pub const ENDPOINTS_LOST: &str = "EndpointsLost";
pub const ENDPOINTS_RESTORED: &str = "EndpointsRestored";
/// The reason of the event on a Node whose rules or routes were changed by another program, and put back.
pub const NETWORK_RESTORED: &str = "NetworkRestored";
