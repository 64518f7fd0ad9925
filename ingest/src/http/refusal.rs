//! Why a request is refused. Mobile SDKs act on these texts, so they are RudderStack's.

use hyper::StatusCode;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Refusal(pub StatusCode, pub &'static str);

impl Refusal {
    pub const INVALID_JSON: Self = Self(StatusCode::BAD_REQUEST, "invalid json");
    pub const INVALID_GZIP: Self = Self(StatusCode::BAD_REQUEST, "invalid gzip");
    pub const CUT_SHORT: Self = Self(StatusCode::BAD_REQUEST, "failed to read body from request");
    pub const EMPTY_BATCH: Self = Self(StatusCode::BAD_REQUEST, "empty batch payload");
    pub const NOT_AN_EVENT: Self = Self(StatusCode::BAD_REQUEST, "event is not a valid rudder event");
    pub const NO_IDENTITY: Self = Self(StatusCode::BAD_REQUEST, "request neither has anonymousId nor userId");
    pub const NO_KEY_IN_HEADER: Self = Self(StatusCode::UNAUTHORIZED, "failed to read writekey from header");
    pub const NO_KEY_IN_QUERY: Self = Self(StatusCode::UNAUTHORIZED, "failed to read writekey from query params");
    pub const WRONG_KEY: Self = Self(StatusCode::UNAUTHORIZED, "invalid write key");
    pub const NOT_FOUND: Self = Self(StatusCode::NOT_FOUND, "not found");
    pub const WRONG_METHOD: Self = Self(StatusCode::METHOD_NOT_ALLOWED, "method not allowed");
    pub const TOO_SLOW: Self = Self(StatusCode::REQUEST_TIMEOUT, "the request body came too slowly");
    pub const TOO_LARGE: Self = Self(StatusCode::PAYLOAD_TOO_LARGE, "request size exceeds max limit");
    pub const WRONG_ENCODING: Self =
        Self(StatusCode::UNSUPPORTED_MEDIA_TYPE, "the only content encoding taken is gzip");
    pub const RATE_LIMITED: Self = Self(StatusCode::TOO_MANY_REQUESTS, "max requests limit reached");
    pub const OVERLOADED: Self =
        Self(StatusCode::SERVICE_UNAVAILABLE, "too many requests are under way; send it again");
    pub const NOT_STORED: Self =
        Self(StatusCode::SERVICE_UNAVAILABLE, "the events could not be stored; send them again");

    /// The seconds for `Retry-After`.
    pub fn retry_after(self) -> Option<&'static str> {
        match self.0 {
            StatusCode::TOO_MANY_REQUESTS => Some("1"),
            StatusCode::SERVICE_UNAVAILABLE => Some("5"),
            _ => None,
        }
    }
}
