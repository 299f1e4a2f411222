//! Logs, counters, the audit log and traces.

pub(crate) mod audit;
pub(crate) mod audit_file;
pub(crate) mod logs;
pub(crate) mod traces;
pub(crate) mod traffic;
