//! What resolving depends on besides the objects.

use crate::net::address::Address;

#[derive(Clone, Debug, Default)]
pub(crate) struct Settings {
    /// Whether a Service that has a cluster IP is reached by its endpoints too.
    pub endpoint_routing: bool,
    /// Where portico runs.
    pub node: Option<String>,
    pub zone: Option<String>,
    /// Where `default/kubernetes:443` leads, if there is a cluster.
    pub apiservers: Vec<Address>,
}
