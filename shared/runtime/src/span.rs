//! OpenTelemetry spans.

use std::{
    fmt::Display,
    time::{SystemTime, UNIX_EPOCH},
};

use berth_model::{Key, trace::TraceContext};

use crate::{
    otlp,
    otlp_format::{self, KeyValue, Status},
};

/// A span that ends when it is dropped. If no collector is configured, it records nothing and only passes its parent's
/// context on.
pub struct Span {
    context: Option<TraceContext>,
    /// `None` if it is not recorded.
    record: Option<otlp_format::Span>,
}

fn now() -> String {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos().to_string()
}

impl Span {
    /// Starts a child span for an action on an object. Without a parent, nothing is recorded.
    pub fn start(parent: Option<TraceContext>, action: &str, key: &Key) -> Self {
        let Some(parent) = parent.filter(|_| otlp::is_enabled()) else { return Self { context: parent, record: None } };
        let mut span = Self::recorded(TraceContext { span: fastrand::u64(1..), ..parent }, action, key);
        span.record.iter_mut().for_each(|record| record.parent_span_id = Some(format!("{:016x}", parent.span)));
        span
    }

    /// Records the first span of an object's own trace.
    pub fn root(context: TraceContext, action: &str, key: &Key) {
        if otlp::is_enabled() {
            drop(Self::recorded(context, action, key));
        }
    }

    fn recorded(context: TraceContext, action: &str, key: &Key) -> Self {
        let attributes = [
            ("berth.plane", &**key.plane()),
            ("berth.kind", key.kind().name()),
            ("berth.namespace", key.namespace()),
            ("berth.name", key.name()),
        ];
        let record = otlp_format::Span {
            trace_id: format!("{:032x}", context.trace),
            span_id: format!("{:016x}", context.span),
            name: format!("{action} {}", key.kind().name()),
            kind: otlp_format::INTERNAL,
            start_time_unix_nano: now(),
            attributes: attributes.map(|(key, value)| KeyValue::new(key, value)).into(),
            ..Default::default()
        };
        Self { context: Some(context), record: Some(record) }
    }

    /// The context to give to child spans.
    pub fn context(&self) -> Option<TraceContext> {
        self.context
    }

    /// Marks the span as failed. The cause is sent to the collector, so it must hold no credential.
    pub fn fail(&mut self, cause: impl Display) {
        if let Some(record) = &mut self.record {
            record.status = Some(Status { code: otlp_format::ERROR, message: format!("{:.500}", cause.to_string()) });
        }
    }
}

impl Drop for Span {
    fn drop(&mut self) {
        if let Some(mut record) = self.record.take() {
            record.end_time_unix_nano = now();
            otlp::export(record);
        }
    }
}
