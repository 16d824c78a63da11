//! A failed request, as the Status that Kubernetes' clients expect.

use berth_model::kinds::VIEWS;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Status, StatusCause, StatusDetails};

use crate::kind::ViewKind;

#[derive(Debug)]
pub(crate) struct ApiError {
    pub code: u16,
    reason: &'static str,
    pub message: String,
    details: Option<Box<StatusDetails>>,
}

impl ApiError {
    pub fn new(code: u16, message: impl Into<String>) -> Self {
        let reason = match code {
            400 => "BadRequest",
            401 => "Unauthorized",
            403 => "Forbidden",
            404 => "NotFound",
            405 => "MethodNotAllowed",
            409 => "Conflict",
            410 => "Expired",
            413 => "RequestEntityTooLarge",
            415 => "UnsupportedMediaType",
            422 => "Invalid",
            429 => "TooManyRequests",
            503 => "ServiceUnavailable",
            504 => "Timeout",
            _ => "InternalError",
        };
        Self { code, reason, message: message.into(), details: None }
    }

    pub fn forbidden(message: impl std::fmt::Display) -> Self {
        Self::new(403, format!("forbidden: {message}"))
    }

    pub fn not_found(kind: ViewKind, name: &str) -> Self {
        Self::new(404, format!("{}.{VIEWS} {name:?} not found", kind.plural()))
    }

    pub fn exists(message: String) -> Self {
        Self { reason: "AlreadyExists", ..Self::new(409, message) }
    }

    /// The error for a Space with an invalid field. For status 422 kubectl prints `details.causes` and not the message,
    /// so the cause is put in both.
    pub fn invalid(name: &str, field: &str, cause: impl std::fmt::Display) -> Self {
        let details = StatusDetails {
            kind: Some(ViewKind::Spaces.name().into()),
            name: Some(name.into()),
            causes: Some(vec![StatusCause {
                field: Some(field.into()),
                message: Some(cause.to_string()),
                reason: None,
            }]),
            ..StatusDetails::default()
        };
        Self { details: Some(details.into()), ..Self::new(422, format!("Space {name:?} is invalid: {field}: {cause}")) }
    }

    pub fn into_status(self) -> Status {
        Status {
            status: Some("Failure".into()),
            code: Some(self.code.into()),
            reason: Some(self.reason.into()),
            message: Some(self.message),
            details: self.details.map(|details| *details),
            ..Status::default()
        }
    }
}

impl From<berth_kube::Error> for ApiError {
    fn from(error: berth_kube::Error) -> Self {
        match error {
            // A 401 means that the views service's own credential was rejected. Do not pass it on, or the caller would
            // conclude that theirs is wrong.
            berth_kube::Error::Status { code, message, details } if code != 401 => {
                Self { details: serde_json::from_value(details).ok(), ..Self::new(code, message) }
            }
            other => Self::new(503, format!("views cannot use the platform plane: {other}")),
        }
    }
}

impl From<serde_json::Error> for ApiError {
    fn from(error: serde_json::Error) -> Self {
        Self::new(500, format!("an object in the platform plane does not parse: {error}"))
    }
}
