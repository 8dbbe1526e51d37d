//! What the history says of VMs, and of the room for their host routes.

use std::{collections::BTreeMap, sync::Arc};

use super::entry::{Entry, EntryKind};
use crate::{
    cluster::{Fact, VMS, Vm},
    object::ObjectKey,
    operator::messages::{HostRoutesEvent, Room},
    runtime::Observed,
    text::few,
};

#[derive(Default)]
pub(super) struct VmHistory {
    vms: BTreeMap<ObjectKey, Arc<Vm>>,
    has_seen_room: bool,
}

impl VmHistory {
    pub fn event(&mut self, event: &HostRoutesEvent) -> Option<Entry> {
        match event {
            HostRoutesEvent::Observed(Observed::Fact(key, fact)) if key.kind() == VMS.kind => {
                self.vm(key, fact.clone().and_then(Fact::into_vm))
            }
            HostRoutesEvent::Room(Some(Room(routes))) => {
                let text =
                    format!("subnets and other speakers leave room for {routes} host routes");
                let is_first_sight = !std::mem::replace(&mut self.has_seen_room, true);
                Some(Entry::new(EntryKind::Saw, text, Vec::new()).found_if(is_first_sight))
            }
            HostRoutesEvent::Observed(_)
            | HostRoutesEvent::News(_)
            | HostRoutesEvent::Routings(_)
            | HostRoutesEvent::Speakers(_)
            | HostRoutesEvent::Room(None) => None,
        }
    }

    fn vm(&mut self, key: &ObjectKey, vm: Option<Arc<Vm>>) -> Option<Entry> {
        let before = self.vms.remove(key);
        self.vms.extend(vm.clone().map(|vm| (key.clone(), vm)));
        if before == vm {
            return None;
        }
        let name = format!("{}/{}", key.namespace().unwrap_or_default(), key.name());
        let left = before.as_ref().and_then(|before| before.node.as_ref());
        let what = match vm.as_deref() {
            None => "is gone, or no longer followed".to_owned(),
            Some(Vm {
                node: Some(node),
                is_running: true,
                addresses,
                ..
            }) => {
                let addresses = if addresses.is_empty() {
                    "no address".to_owned()
                } else {
                    few(addresses, ", ")
                };
                match left.filter(|left| *left != node) {
                    Some(left) => format!("moved from {left} to {node}, with {addresses}"),
                    None => format!("runs on {node}, with {addresses}"),
                }
            }
            Some(_) => "is not running yet".to_owned(),
        };
        let mut subjects = vec![key.name().to_owned(), format!("vm/{name}")];
        for vm in before.iter().chain(&vm) {
            subjects.extend(vm.addresses.iter().map(ToString::to_string));
            subjects.extend(vm.node.iter().map(ToString::to_string));
        }
        Some(Entry::new(
            EntryKind::Saw,
            format!("VM {name} {what}"),
            subjects,
        ))
    }
}
