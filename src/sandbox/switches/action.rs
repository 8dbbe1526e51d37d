//! An action of any cloud, as `deny` and `allow` take it.

use std::collections::BTreeSet;
use std::fmt;

use anyhow::{Result, bail};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use peerkeeper_protocol::cloud::{self, Provider, azure, gcp};
use serde::{Deserialize, Serialize};
use strum::{IntoEnumIterator, VariantNames};

use crate::sandbox::ec2;
use crate::sandbox::world::World;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Action {
    Ec2(ec2::Action),
    Rest(cloud::Action),
}

impl Action {
    pub(super) fn parser() -> impl TypedValueParser<Value = Self> {
        let names = [
            ec2::Action::VARIANTS,
            azure::Action::VARIANTS,
            gcp::Action::VARIANTS,
        ];
        PossibleValuesParser::new(names.concat()).try_map(|name| {
            let of_azure = azure::Action::iter().map(cloud::Action::from);
            let mut others = of_azure.chain(gcp::Action::iter().map(Into::into));
            match others.find(|action| action.to_string() == name) {
                Some(action) => Ok(Self::Rest(action)),
                None => name.parse().map(Self::Ec2),
            }
        })
    }

    /// Returns what to call it in a message.
    pub(super) fn set_denied(self, world: &World, is_denied: bool) -> Result<String> {
        match self {
            Self::Ec2(action) if world.provider == Provider::Aws => {
                (world.ec2).with(|region| set(&mut region.denied_actions, action, is_denied));
                Ok(format!("ec2:{action}"))
            }
            Self::Rest(action) if world.provider == action.provider() => {
                (world.routers).with(|clouds| set(&mut clouds.denied, action, is_denied));
                Ok(action.to_string())
            }
            Self::Ec2(_) | Self::Rest(_) => {
                bail!("{self} is no action of {}", world.provider.label())
            }
        }
    }
}

fn set<T: Ord>(members: &mut BTreeSet<T>, member: T, is_in: bool) {
    if is_in {
        members.insert(member);
    } else {
        members.remove(&member);
    }
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ec2(action) => action.fmt(f),
            Self::Rest(action) => action.fmt(f),
        }
    }
}
