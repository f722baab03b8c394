//! End-to-end tests: the real binary, real clients, a real registry and real containers. Each test has a sandbox of
//! its own. Run them with `cargo xtask test e2e`.

mod access;
mod aggregation;
mod autoscaling;
mod clients;
mod cluster;
mod commands;
mod confinement;
mod daemon_sets;
mod database;
mod deletion;
mod deployments;
mod eviction;
mod extension;
mod failures;
mod host_access;
mod images;
mod jobs;
mod joining;
mod lifecycle;
mod lost_nodes;
mod machine;
mod network;
mod nodes;
mod operations;
mod pod_files;
mod proxies;
mod restarts;
mod scheduling;
mod sizing;
mod stateful_sets;
mod static_pods;
mod storage;
mod streams;
mod volumes;
mod workloads;
