//! What a failed call means, whichever cloud it went to.

/// A provider derives it from its own error code first: GCP throttles with the HTTP status 403.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FailureKind {
    NoCredentials,
    BadCredentials,
    /// The credentials are good, and may not do this.
    Denied,
    /// The code does not say whether the credentials or the permission is at fault.
    DeniedOrBadCredentials,
    Throttled,
    /// The peer set has no room for another peer.
    PeerQuota,
    OtherQuota,
    NotFound,
    /// The resource exists, but is being created or deleted.
    WrongState,
    /// The route server is attached to no network.
    NotAttached,
    Timeout,
    Unreachable,
    Other,
}
