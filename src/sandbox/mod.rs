//! The whole product on one machine, with no cluster and no cloud account.
//!
//! A [`World`] is a real etcd and kube-apiserver ([`ControlPlane`]), simulators of EC2 ([`Ec2`])
//! and of Azure and GCP ([`Routers`]), and stand-ins for OpenShift's own controllers
//! ([`OpenShift`]), all on loopback. The real
//! operator runs against it as a child process ([`Operator`]). With a packet [`Lab`], real FRR
//! speaks BGP in network namespaces and the kernel forwards. `peerkeeper sandbox`, the tests and the
//! benches all use this code, and it calls none of the decisions of the operator that it judges.

mod assets;
mod audit;
mod bgp;
mod control_plane;
pub mod ec2;
mod frr_conf;
pub mod json;
pub mod lab;
mod maintenance;
pub mod openshift;
mod operator;
pub mod paths;
mod process;
mod rest;
pub mod routers;
mod show;
pub mod switches;
mod vms;
mod wait;
mod watchdog;
pub mod web;
pub mod world;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use audit::Request;
pub use control_plane::{Backup, ControlPlane, connect};
pub use ec2::Ec2;
pub use lab::Lab;
pub use openshift::OpenShift;
pub use operator::{Launch, Operator, Output};
pub use process::Process;
pub use rest::{Rest, refusal_code};
pub use routers::Routers;
pub use show::{Options, run};
pub use wait::{until, within};
pub use world::World;

/// How many times shorter than in a real cluster the long waits are, such as frr-k8s's polling.
const SPEED_UP: u32 = 30;

/// A test that panics while it holds a lock must not hide its cause behind a second panic.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
