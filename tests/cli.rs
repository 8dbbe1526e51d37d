//! The subcommands that need no cluster.
#![allow(clippy::unwrap_used)]

use std::{
    fs,
    io::Write,
    path::Path,
    process::{Command, Stdio},
};

use serde_json::{Value, json};

const ROUTING: &str = "apiVersion: networking.openshift.io/v1alpha1\nkind: CUDNBgpRouting\nmetadata:\n  name: prod\nspec:\n  network:\n    name: prod\n    subnets: [10.100.0.0/16]\n";

struct Run {
    code: i32,
    stdout: String,
    stderr: String,
}

fn command(arguments: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_peerkeeper"));
    let environment = [
        ("AWS_EC2_METADATA_DISABLED", "true"),
        ("AWS_ACCESS_KEY_ID", "dummy"),
        ("AWS_SECRET_ACCESS_KEY", "dummy"),
        ("AWS_ENDPOINT_URL", "http://127.0.0.1:1"),
        ("KUBECONFIG", "/dev/null/none"),
    ];
    command
        .args(arguments)
        .env_clear()
        .envs(environment)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    command
}

fn run(arguments: &[&str], input: &str) -> Run {
    let mut child = command(arguments).spawn().unwrap();
    let _ = child.stdin.take().unwrap().write_all(input.as_bytes());
    let output = child.wait_with_output().unwrap();
    Run {
        code: output.status.code().unwrap(),
        stdout: String::from_utf8(output.stdout).unwrap(),
        stderr: String::from_utf8(output.stderr).unwrap(),
    }
}

fn refusal(input: &str) -> String {
    let run = run(&["convert", "-f", "-"], input);
    assert_eq!((run.code, run.stdout.as_str()), (1, ""), "{}", run.stderr);
    run.stderr
}

fn manual_config(groups: usize) -> Value {
    let group = |n| json!({"nodeSelector": {"rack": "on"}, "neighbors": [{"address": format!("192.0.2.{n}"), "remoteASN": 64512}]});
    json!({"apiVersion": "networking.openshift.io/v1alpha1", "kind": "CUDNBgpConfig", "status": {"phase": "Ready"},
        "metadata": {"name": "cluster", "uid": "u", "finalizers": ["f"], "labels": {"a": "y", "b": "010", "c": "1e3"}},
        "spec": {"routerNodeSelector": {"router": "true"}, "bgp": {"localASN": 4_200_000_000_u32, "availabilityZones": (0..groups).map(group).collect::<Vec<_>>()}}})
}

#[test]
fn the_crds_in_deploy_are_those_that_the_binary_prints() {
    for api in ["v1alpha1", "v1beta1"] {
        let file = format!("deploy/crds/{api}/crds.yaml");
        assert!(
            run(&["crds", "--api", api], "").stdout == fs::read_to_string(&file).unwrap(),
            "run `peerkeeper crds --api {api} > {file}`"
        );
    }
}

#[test]
fn convert_keeps_the_meaning_and_drops_what_the_server_added() {
    let yaml = run(&["convert", "-f", "-"], &manual_config(1).to_string()).stdout;
    // Read back as kubectl would, which takes a bare `on` or `y` for a boolean.
    let list: Value =
        serde_json::from_str(&run(&["convert", "-f", "-", "-o", "json"], &yaml).stdout).unwrap();
    let expected = json!({"apiVersion": "networking.openshift.io/v1beta1", "kind": "BGPCloudConfiguration",
        "metadata": {"name": "cluster", "labels": {"a": "y", "b": "010", "c": "1e3"}},
        "spec": {"platform": "Manual", "routerNodeSelector": {"router": "true"},
            "bgp": {"localASN": 4_200_000_000_u32, "peerGroups": manual_config(1)["spec"]["bgp"]["availabilityZones"]}}});
    assert_eq!(list["items"], json!([expected]));
}

#[test]
fn convert_names_what_it_cannot_carry_over() {
    let said = refusal(&manual_config(17).to_string());
    assert!(
        said.contains("spec.bgp.availabilityZones") && said.contains("16"),
        "{said}"
    );
}

#[test]
fn a_mistake_in_a_manifest_is_refused_with_its_line_and_field() {
    for (from, to, clues) in [
        ("subnets", "subnet", [":8:", "spec.network.subnet:"]),
        (
            "10.100.0.0/16",
            "10.300.0.0/16",
            [":8:", "spec.network.subnets[0]"],
        ),
        (
            "10.100.0.0/16",
            "10.100.0.5/16",
            [":8:", "write 10.100.0.0/16"],
        ),
        (
            "    name: prod",
            "    name: Prod",
            [":7:", "spec.network.name"],
        ),
        ("spec:", "sepc:", [":5:", "sepc"]),
        ("CUDNBgpRouting", "CUDNBgpRoutin", [":2:", "kind"]),
    ] {
        let said = refusal(&ROUTING.replace(from, to));
        assert!(clues.iter().all(|clue| said.contains(clue)), "{said}");
    }
}

#[test]
fn other_kinds_are_skipped_with_a_note_that_cannot_drive_the_terminal() {
    let run = run(
        &["convert", "-f", "-"],
        &format!(
            "apiVersion: v1\nkind: Namespace\nmetadata: {{name: \"a\\e[2J\"}}\n---\n{ROUTING}"
        ),
    );
    assert!(
        run.code == 0
            && run.stdout.contains("kind: BGPRouting")
            && run.stderr.contains("skipping Namespace"),
        "{}",
        run.stderr
    );
    assert!(!run.stderr.contains('\x1b'));
}

#[test]
fn a_closed_pipe_is_no_failure() {
    for arguments in [&["crds"][..], &["completions", "bash"], &["--help"]] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let output = command(arguments).stdout(writer).output().unwrap();
        assert!(
            output.status.success() && output.stderr.is_empty(),
            "{output:?}"
        );
    }
}

#[test]
fn every_flag_of_the_original_is_taken_in_either_spelling() {
    let flags = "--metrics-bind-address=:8443 --metrics-secure=true --metrics-cert-path=/c --metrics-cert-name=n --metrics-cert-key=k \
        --webhook-cert-path=/w --webhook-cert-name n --webhook-cert-key=k --health-probe-bind-address :8081 -leader-elect --enable-http2=false \
        --zap-devel --zap-encoder=console -zap-log-level=2 --zap-stacktrace-level=error --zap-time-encoding=iso8601";
    let run = run(&flags.split_whitespace().collect::<Vec<_>>(), "");
    assert_eq!(
        run.stderr.matches("has no meaning here").count(),
        7,
        "{}",
        run.stderr
    );
    assert!(
        run.code == 1 && run.stderr.contains("cannot read the kubeconfig"),
        "{}",
        run.stderr
    );
}

#[test]
fn a_bad_flag_is_not_mistaken_for_something_amiss() {
    assert_eq!(run(&["status", "-o", "xml"], "").code, 1);
}

/// Runs a subcommand on a copy of a journal in `tests/fixtures`. They stand for users' journals, and are never regenerated.
fn run_on_fixture(fixture: &str, arguments: &[&str]) -> Run {
    let directory = tempfile::tempdir().unwrap();
    fs::copy(
        Path::new("tests/fixtures").join(fixture),
        directory.path().join("journal.db"),
    )
    .unwrap();
    run(
        &[
            arguments,
            &["--journal", directory.path().to_str().unwrap()],
        ]
        .concat(),
        "",
    )
}

/// The first fixture is a run of the sandbox. The second holds runs of the simulation, with full snapshots of every
/// machine: both API versions, declared groups, failed calls, a rollout and a deletion.
#[test]
fn replay_accounts_for_every_step_of_a_journal_that_another_version_recorded() {
    for (fixture, steps) in [
        ("journal-format-1.db", 409),
        ("journal-format-1-snapshots.db", 1284),
    ] {
        let said = run_on_fixture(fixture, &["replay"]);
        assert!(
            said.code == 1 && said.stdout.contains("another version recorded"),
            "{fixture}: {}{}",
            said.stdout,
            said.stderr
        );
        let replay = run_on_fixture(fixture, &["replay", "-o", "json"]);
        let replay: Value = serde_json::from_str(&replay.stdout).unwrap();
        let count = |field: &str| replay[field].as_u64().unwrap();
        assert_eq!(replay["divergence"], Value::Null, "{fixture}");
        assert_eq!(
            count("replayed") + count("skipped") + count("otherVersion"),
            steps,
            "{fixture}"
        );
    }
}

#[test]
fn a_journal_of_format_1_is_still_read() {
    let history = run_on_fixture("journal-format-1-snapshots.db", &["history"]);
    assert!(
        history.code == 0 && history.stdout.contains("moves from ASN 65001 to 65002"),
        "{}",
        history.stderr
    );

    let journal = |arguments: &[&str]| run_on_fixture("journal-format-1.db", arguments);
    let story = journal(&["history", "router-b2"]).stdout;
    for told in [
        "saw      node router-b2",
        "decided  turn off SourceDestCheck",
        "result   created peer rsp-",
        "no longer has its peer",
    ] {
        assert!(story.contains(told), "{told:?} is not in {story}");
    }
    assert!(
        journal(&["history", "prod"])
            .stdout
            .contains("create ClusterUserDefinedNetwork cluster-udn-prod")
    );
    assert_eq!(journal(&["history", "--since", "1s"]).stdout, "");
}

#[test]
fn every_reason_and_condition_is_in_the_manual() {
    use peerkeeper_protocol::status::{Reason, Topic};
    use strum::IntoEnumIterator;

    let manual = fs::read_to_string(Path::new("docs/status.md")).unwrap();
    for names in peerkeeper_protocol::ApiVersion::ALL.map(|api| api.names()) {
        let words = Reason::iter()
            .map(|reason| reason.spelt(names))
            .chain(Topic::iter().map(|topic| topic.condition(names)));
        assert_eq!(
            words
                .filter(|word| !manual.contains(&format!("`{word}`")))
                .collect::<Vec<_>>(),
            [""; 0]
        );
    }
}

#[test]
fn the_iam_policies_hold_exactly_the_actions_that_can_be_called() {
    use strum::IntoEnumIterator;

    for (file, optional) in [("policy", false), ("optional", true)] {
        let policy: Value =
            serde_json::from_str(&fs::read_to_string(format!("deploy/iam/{file}.json")).unwrap())
                .unwrap();
        let statements = policy["Statement"].as_array().unwrap().iter();
        let mut allowed: Vec<_> = statements
            .flat_map(|statement| statement["Action"].as_array().unwrap())
            .map(|action| action.as_str().unwrap().to_owned())
            .collect();
        let mut called: Vec<_> = peerkeeper_protocol::cloud::aws::Action::iter()
            .filter(|action| action.is_optional() == optional)
            .map(|action| format!("ec2:{action}"))
            .collect();
        allowed.sort();
        called.sort();
        assert_eq!(allowed, called);
    }
}

#[test]
fn an_offline_plan_needs_no_cluster_and_tells_good_bad_and_empty_apart() {
    let plan = |input: &str| run(&["plan", "--offline", "--check", "-f", "-"], input);
    assert_eq!(plan(ROUTING).code, 0);
    let twin = ROUTING.replace("prod", "twin");
    let overlap = plan(&format!("{ROUTING}---\n{twin}"));
    assert!(
        overlap.code == 2 && overlap.stdout.contains("SubnetOverlap"),
        "{}",
        overlap.stdout
    );
    let empty = plan("");
    assert!(
        empty.code == 1 && empty.stderr.contains("is empty"),
        "{}",
        empty.stderr
    );
}

#[test]
fn a_bundle_is_written_even_when_the_cluster_cannot_be_reached() {
    let directory = tempfile::tempdir().unwrap();
    let file = directory.path().join("bundle.tar.gz");
    let arguments = ["support-bundle", "--file", file.to_str().unwrap()];
    let done = run_on_fixture("journal-format-1.db", &arguments);
    assert_eq!(
        (done.code, done.stderr.matches("not collected: ").count()),
        (0, 1),
        "{}",
        done.stderr
    );
    assert!(fs::metadata(file).unwrap().len() > 10_000);
}

#[test]
fn every_flag_of_the_operator_has_a_variable_that_the_flag_overrides() {
    let help = run(&["--help"], "").stdout;
    let flags = help
        .lines()
        .filter_map(|line| line.strip_prefix("      --"));
    let flags: Vec<&str> = flags
        .filter_map(|line| line.split([' ', '[']).next())
        .collect();
    assert!(
        flags.contains(&"leader-elect") && flags.contains(&"api"),
        "{help}"
    );
    for flag in flags {
        let variable = format!("PEERKEEPER_{}", flag.to_uppercase().replace('-', "_"));
        assert!(help.contains(&variable), "{variable}");
    }

    let with = |value, arguments: &[&str]| {
        let output = command(arguments)
            .env("PEERKEEPER_API", value)
            .output()
            .unwrap();
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
    };
    assert!(with("v1beta1", &["crds"]).contains("bgpcloudconfigurations"));
    assert!(with("v1beta1", &["crds", "--api=v1alpha1"]).contains("cudnbgpconfigs"));
    assert!(with("v1beta1", &["--api=v1alpha1", "crds"]).contains("cudnbgpconfigs"));
    assert!(with("", &["crds"]).contains("cudnbgpconfigs"));
    assert!(with("v2", &["crds"]).contains("the variable PEERKEEPER_API"));
    assert!(!with("v1beta1", &["crds", "--api=v2"]).contains("PEERKEEPER_API"));
}

#[test]
fn as_a_kubectl_plugin_it_never_runs_the_operator_and_completes_words() {
    use std::os::unix::process::CommandExt;
    let named = |name: &str, arguments: &[&str]| {
        let output = command(arguments)
            .arg0(format!("/bin/{name}"))
            .output()
            .unwrap();
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
    };
    for arguments in [&[][..], &["--leader-elect"], &["--context=prod"]] {
        let said = named("kubectl-peerkeeper", arguments);
        assert!(said.contains("Usage: kubectl peerkeeper"), "{said}");
    }
    assert!(named("kubectl-peerkeeper", &["crds"]).contains("CustomResourceDefinition"));

    let complete = |words: &[&str]| named("kubectl_complete-peerkeeper", words);
    assert_eq!(complete(&["st"]), "status\n:4\n");
    assert_eq!(complete(&["plan", "--off"]), "--offline\n:4\n");
    assert!(complete(&["status", "-o", ""]).contains("json\n"));
    assert!(complete(&[]).contains("doctor\n") && !complete(&["--"]).contains("leader"));
}
