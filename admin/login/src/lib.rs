//! Logs a person or a pipeline in to a plane, through an OpenID Connect issuer.
//!
//! A login is a folder with two files. `kubeconfig` leads to the plane and holds no secret: it runs `berth` for a
//! token. `session.json` says where that token comes from.
//!
//! | File | Job |
//! |---|---|
//! | `session.rs` | Keeps the login, and gives a token that is in date |
//! | `issuer.rs` | Talks to the issuer: the browser flow, the device flow and refreshing |
//! | `callback.rs` | Receives the browser on loopback |
//! | `pipeline.rs` | Takes a pipeline's own token |

mod callback;
mod issuer;
mod pipeline;
mod session;

pub use issuer::Issuer;
pub use pipeline::PipelineToken;
pub use session::{Folder, Session, expiry};
