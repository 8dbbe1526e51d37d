//! Real BGP and real packets: the operator against FRR, in the sandbox's packet lab.
//!
//! On a machine that cannot run the lab, every test shows as ignored, with what is missing. With
//! `REQUIRE_PACKET_LAB=1`, that is a failure.

mod command;
#[path = "../common/mod.rs"]
mod common;
mod loss;
mod maintenance;
mod rig;
mod vms;

use std::process::ExitCode;

use anyhow::Result;
use libtest_mimic::{Arguments, Completion, Trial};
use peerkeeper::sandbox::lab::System;
use tokio::runtime::Runtime;

struct Test {
    name: &'static str,
    run: fn() -> Result<()>,
}

macro_rules! test {
    ($function:path) => {
        Test {
            name: stringify!($function),
            run: || Runtime::new()?.block_on($function()),
        }
    };
}

fn tests() -> Vec<Test> {
    vec![
        test!(command::once_tells_the_story_and_leaves_nothing),
        test!(command::the_ping_fails_without_forwarding_and_sigkill_leaves_nothing),
        test!(command::it_needs_no_privileges),
        test!(loss::the_first_packet_after_ready_is_answered),
        test!(loss::source_dest_check_drops_packets_while_every_session_is_up),
        test!(loss::a_node_is_added_and_removed_without_loss),
        test!(loss::traffic_leaves_a_node_that_dies_silently),
        test!(loss::bfd_goes_on_without_loss_after_4_22),
        test!(loss::bfd_goes_off_without_loss_after_4_22),
        test!(loss::bfd_goes_on_without_loss_up_to_4_22),
        test!(loss::bfd_goes_off_without_loss_up_to_4_22),
        test!(loss::a_new_asn_is_rolled_out_without_loss),
        test!(loss::a_new_asn_that_announces_nothing_stops_at_one_node),
        test!(loss::a_foreign_configuration_with_a_neighbor_costs_nothing),
        test!(loss::a_foreign_configuration_without_a_neighbor_costs_nothing),
        test!(maintenance::each_router_is_rebooted_during_a_rollout_without_loss),
        test!(maintenance::a_hold_time_reaches_the_sessions_that_are_up),
        test!(vms::a_vm_migrates_and_its_node_is_drained_without_loss),
        test!(vms::a_host_route_outlasts_a_new_asn_without_loss),
    ]
}

fn main() -> Result<ExitCode> {
    let mut arguments = Arguments::from_args();
    // BFD takes a machine that is too busy for a dead neighbor.
    arguments.test_threads.get_or_insert(1);
    let unavailable = match Runtime::new()?.block_on(System::check()) {
        Err(error) if std::env::var_os("REQUIRE_PACKET_LAB").is_some() => return Err(error),
        checked => checked.err().map(|error| format!("{error:#}")),
    };

    let trials = tests().into_iter().map(|test| {
        let reason_to_ignore = unavailable.clone();
        Trial::ignorable_test(test.name, move || match reason_to_ignore {
            Some(reason) => Ok(Completion::ignored_with(reason)),
            None => (test.run)()
                .map(|()| Completion::Completed)
                .map_err(|error| format!("{error:#}").into()),
        })
    });
    Ok(libtest_mimic::run(&arguments, trials.collect()).exit_code())
}
