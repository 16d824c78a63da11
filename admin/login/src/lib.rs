//! Logs a person or a pipeline in to a plane, through an OpenID Connect issuer.
//!
//! A login is a folder with two files. `kubeconfig` points to the plane and holds no secret: it runs `berth` as an exec
//! plugin to get a token. `session.json` says where that token comes from.
//!
//! | File | Job |
//! |---|---|
//! | `session.rs` | Stores the login, and returns a token that has not expired |
//! | `issuer.rs` | Talks to the issuer: the browser flow, the device flow and refreshing |
//! | `callback.rs` | Serves the OAuth redirect URI on loopback |
//! | `pipeline.rs` | Reads the token that a CI system gives its job |

mod callback;
mod issuer;
mod pipeline;
mod session;

pub use issuer::Issuer;
pub use pipeline::PipelineToken;
pub use session::{Folder, Session};
