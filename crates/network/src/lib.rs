//! Services and DNS on this machine.
