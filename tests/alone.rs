//! Tests that need no control plane.

mod api_services;
mod authorities;
mod bodies;
mod commands;
mod discovery;
mod doubted_proxy;
mod explain;
mod faults;
mod handshakes;
mod http2;
mod identity;
mod kubeconfigs;
mod lifecycle;
mod limits;
mod manifests;
mod openapi;
mod plugins;
mod proxying;
mod scripted_cluster;
mod shared_groups;
mod telemetry;
mod trust;
mod watches;
