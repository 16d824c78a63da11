//! The signals that stop a service.

use tokio::signal::unix::{SignalKind, signal};

/// Resolves at SIGTERM or SIGINT, with the signal's number. This call installs handlers, so from then on neither signal
/// terminates the process by default.
pub fn stop_signal() -> std::io::Result<impl Future<Output = i32> + use<>> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => SignalKind::terminate().as_raw_value(),
            _ = interrupt.recv() => SignalKind::interrupt().as_raw_value(),
        }
    })
}
