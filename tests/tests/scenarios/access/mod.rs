//! Who gets which rights on a cluster, and how those rights end.

mod default_policy;
mod nodes;
mod oidc;
mod policies;
mod revocation_first;
mod rule_coverage;
mod tokens;
