//! Revisioned keys with compare-and-swap, snapshots and watch.
