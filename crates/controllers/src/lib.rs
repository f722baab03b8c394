//! The controllers that move the cluster toward what was asked.
