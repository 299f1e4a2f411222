//! Tests against a real etcd and kube-apiserver, which is also the judge of what is right.

mod attributes;
mod authorities;
mod behind;
mod clients;
mod failover;
mod identity;
mod packaging;
