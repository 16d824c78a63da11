//! Whether JetStream's acknowledgement of a message with a `Nats-Msg-Id` means that it is stored.

use async_nats::jetstream::{
    context::{PublishError, PublishErrorKind},
    publish::PublishAck,
};

/// Turns an acknowledgement without a sequence number into a timeout, so that the caller sends the message again.
///
/// A NATS 2.10 leader records a message's id before the other servers have agreed to store it, and answers a retry with
/// "duplicate" and the sequence 0. If it loses its leadership then, the message is never stored.
pub(crate) fn require_stored(ack: Result<PublishAck, PublishError>) -> Result<(), PublishError> {
    if ack?.sequence == 0 { Err(PublishErrorKind::TimedOut.into()) } else { Ok(()) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_duplicate_counts_as_stored_only_with_a_sequence() {
        let is_stored =
            |sequence| require_stored(Ok(PublishAck { sequence, duplicate: true, ..PublishAck::default() })).is_ok();
        assert_eq!([0, 7].map(is_stored), [false, true]);
    }
}
