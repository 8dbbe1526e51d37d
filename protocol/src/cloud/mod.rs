//! What the operator knows of any cloud: peers, routes, failures, and what to read.
//!
//! Whatever differs between clouds is an enum with a variant for each [`Provider`], so the compiler
//! lists what a new cloud lacks. The AWS variants are untagged, because journals hold them so.
#![deny(clippy::wildcard_enum_match_arm)]

pub mod aws;
pub mod azure;
mod failure;
mod failure_kind;
pub mod gcp;
mod ids;
mod instance;
mod location;
mod operation;
mod peer;
mod peer_set;
mod provider;
pub mod rest;
mod route;
mod router;
mod survey;
mod write;

pub use failure::{Action, CloudError, Failure, Purpose};
pub use failure_kind::FailureKind;
pub use ids::*;
pub use instance::{Instance, InstanceDetails, Instances, Interface};
pub use location::Location;
pub use operation::{Operation, Operations, Progress};
pub use peer::{OwnerTag, Ownership, Peer, PeerOptions, State, preferred_peer};
pub use peer_set::{Capabilities, PeerSet, SessionSource, SetState};
pub use provider::{CredentialSource, CredentialsRequest, Federation, Provider};
pub use route::{Announcements, ROUTES_PER_SERVER, Route, Routes};
pub use router::{Defect, Router, Speaker};
pub use survey::{Peers, SetDetails, SurveyPlan, SurveyResult, Topology};
pub use write::{Receipt, Write, Written};
