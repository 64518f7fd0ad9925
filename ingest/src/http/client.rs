//! Who is calling: the write key, the source that it opens, and the caller's address.

use std::net::{IpAddr, SocketAddr};
use std::num::NonZeroU32;
use std::sync::{Mutex, PoisonError};

use base64::Engine;
use hyper::HeaderMap;
use hyper::header::AUTHORIZATION;
use transload_platform::config::Network;

/// The user name of Basic authentication. A `Bearer` token is not ours to check, and is passed over.
pub(super) fn basic_key(headers: &HeaderMap) -> Option<String> {
    let (scheme, encoded) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    let decoded = base64::engine::general_purpose::STANDARD_NO_PAD.decode(encoded.trim().trim_end_matches('=')).ok()?;
    let key = str::from_utf8(&decoded).ok()?.split(':').next()?;
    (scheme.eq_ignore_ascii_case("basic") && !key.is_empty()).then(|| key.to_owned())
}

pub(super) fn query_key(query: &str) -> Option<String> {
    let mut pairs = url::form_urlencoded::parse(query.as_bytes());
    pairs.find(|(name, key)| name == "writeKey" && !key.is_empty()).map(|(_, key)| key.into_owned())
}

/// The last address on the way here that is not one of our own proxies. Anything before it could be made up.
pub(super) fn address(peer: IpAddr, headers: &HeaderMap, proxies: &[Network]) -> IpAddr {
    let forwarded =
        headers.get_all("x-forwarded-for").iter().flat_map(|value| value.to_str().unwrap_or_default().split(','));
    let mut address = peer.to_canonical();
    for hop in forwarded.rev().map(str::trim) {
        match hop.parse().or_else(|_| hop.parse().map(|with_port: SocketAddr| with_port.ip())) {
            Ok(hop) if proxies.iter().any(|proxy| proxy.0.contains(&address)) => address = IpAddr::to_canonical(&hop),
            _ => break,
        }
    }
    address
}

/// Events a second, with a burst of one second's worth. A batch may overdraw it, or one larger than
/// the limit could never pass.
pub(super) struct RateLimit {
    per_second: NonZeroU32,
    /// When the events taken so far will have been paid for, in nanoseconds.
    paid_at: Mutex<i64>,
}

impl RateLimit {
    pub fn new(per_second: NonZeroU32) -> Self {
        Self { per_second, paid_at: Mutex::new(0) }
    }

    /// `now` is in nanoseconds, on a clock that never goes back.
    pub fn admit(&self, events: usize, now: i64) -> bool {
        const SECOND: i64 = 1_000_000_000;
        let mut paid_at = self.paid_at.lock().unwrap_or_else(PoisonError::into_inner);
        let admitted = *paid_at < now + SECOND;
        if admitted {
            *paid_at = now.max(*paid_at) + events as i64 * SECOND / i64::from(self.per_second.get());
        }
        admitted
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn forwarding_is_believed_only_from_our_proxies() {
        let proxies = [Network("10.0.0.0/8".parse().unwrap())];
        for (peer, forwarded, want) in [
            ("203.0.113.9", "198.51.100.1", "203.0.113.9"),
            ("10.0.0.1", "192.0.2.66, 198.51.100.1:4711, 10.0.0.2", "198.51.100.1"),
            ("::ffff:10.0.0.1", "2001:db8::1", "2001:db8::1"),
            ("10.0.0.1", "unknown", "10.0.0.1"),
        ] {
            let headers = HeaderMap::from_iter([("x-forwarded-for".parse().unwrap(), forwarded.parse().unwrap())]);
            assert_eq!(address(peer.parse().unwrap(), &headers, &proxies).to_string(), want);
        }
    }

    #[test]
    fn a_large_batch_passes_and_is_paid_for_afterwards() {
        let limit = RateLimit::new(NonZeroU32::new(10).unwrap());
        let answers =
            [(9, 0), (21, 0), (1, 0), (1, 2000), (1, 2001)].map(|(events, ms)| limit.admit(events, ms * 1_000_000));
        assert_eq!(answers, [true, true, false, false, true]);
    }
}
