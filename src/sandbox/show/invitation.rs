//! What a sandbox that stays up tells the user to try, and the env file that makes it work.

use std::fs;
use std::path::Path;

use anyhow::Result;
use peerkeeper_protocol::cloud::Provider;

use super::screen;
use crate::sandbox::lab::{CLIENT, VM_ADDRESS};
use crate::sandbox::operator::Launch;
use crate::sandbox::world::World;

pub(super) fn print(world: &World, launch: &Launch, has_packets: bool) -> Result<()> {
    let file = world.plane.home().join("env");
    fs::write(&file, environment(world, launch)?)?;
    let names = world.api.names();
    screen::heading("Try it from another terminal");
    for command in [
        format!(". {}", file.display()),
        format!(
            "kubectl get {},{}",
            names.config_plural, names.routing_plural
        ),
        "peerkeeper status".to_owned(),
        "kubectl label node router-a bgp_router-".to_owned(),
        "peerkeeper history router-a".to_owned(),
        format!("tail -f {}", launch.log.display()),
    ] {
        screen::line(&format!("  {command}"));
    }
    if has_packets {
        screen::heading("Ping the VM from the client, and open vtysh on a node");
        screen::line(&format!(
            "  peerkeeper sandbox exec {CLIENT} ping {VM_ADDRESS}"
        ));
        screen::line("  peerkeeper sandbox exec router-b vtysh");
    }
    screen::heading("Rehearse an incident");
    screen::line("  peerkeeper sandbox kill-node router-b");
    screen::line("  peerkeeper sandbox --help");
    screen::line("\nCtrl-C stops the sandbox and removes it.");
    Ok(())
}

/// A script that points a shell at the sandbox, and away from any real cluster or account.
fn environment(world: &World, launch: &Launch) -> Result<String> {
    let admin = world.plane.admin_kubeconfig();
    let mut variables = launch
        .clone()
        .var("KUBECONFIG", admin.display())
        .var("KUBECACHEDIR", world.plane.home().join("kubectl").display())
        .var("AWS_CONFIG_FILE", "/dev/null")
        .var("AWS_SHARED_CREDENTIALS_FILE", "/dev/null")
        .var("NO_PROXY", "127.0.0.1")
        .var("no_proxy", "127.0.0.1")
        .env;
    variables.remove("HOME");
    // It would keep every other program in that shell from trusting any other server.
    if world.provider == Provider::Aws {
        variables.remove("SSL_CERT_FILE");
    }

    let mut lines = vec![
        "unset AWS_PROFILE AWS_SESSION_TOKEN AWS_ENDPOINT_URL_EC2 AWS_ENDPOINT_URL_STS".to_owned(),
        "unset AWS_IGNORE_CONFIGURED_ENDPOINT_URLS AZURE_FEDERATED_TOKEN_FILE".to_owned(),
        "unset PEERKEEPER_KUBECONFIG PEERKEEPER_CONTEXT PEERKEEPER_API".to_owned(),
    ];
    lines.extend(
        variables
            .iter()
            .map(|(name, value)| format!("export {name}={}", quote(value))),
    );
    let binary = std::env::current_exe()?;
    for directory in [
        world.plane.assets(),
        binary.parent().unwrap_or(Path::new("/")),
    ] {
        lines.push(format!(
            "export PATH={}:\"$PATH\"",
            quote(&directory.to_string_lossy())
        ));
    }
    Ok(lines.join("\n") + "\n")
}

fn quote(word: &str) -> String {
    format!("'{}'", word.replace('\'', r"'\''"))
}
