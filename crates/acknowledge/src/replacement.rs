//! The words in which an eviction asks a ReplicaSet for a pod's replacement, and hears how that is going.

/// A condition of the pod that is to be evicted. The API server adds it, and the ReplicaSet's controller keeps it.
pub const CONDITION: &str = "evenkeel.io/Replaced";
/// An annotation of the replacement: the name of the pod that it stands in for.
pub const REPLACES: &str = "evenkeel.io/replaces";

// The condition's reasons.
pub const REQUESTED: &str = "Requested";
pub const REFUSED: &str = "FailedCreate";
pub const UNSCHEDULABLE: &str = "Unschedulable";
pub const STARTING: &str = "Starting";
pub const ROUTED: &str = "Routed";
