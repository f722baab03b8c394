//! A pod's life on this machine.
