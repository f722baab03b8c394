//! Start, watch, enter and stop containers.
