//! Records the Git commit, and links the binary so that little of it is resident.
//!
//! A build without Git can give the commit in `PEERKEEPER_COMMIT`. With `PEERKEEPER_OLD_GLIBC` set,
//! the binary does not need a C library that reads packed relocations.

use std::{env, path::Path, process::Command};

/// The first release that reads packed relocations.
const GLIBC_WITH_RELR: (u32, u32) = (2, 36);

fn output_of(program: &str, arguments: &[&str]) -> Option<String> {
    let output = Command::new(program).args(arguments).output().ok()?;
    let text = String::from_utf8(output.stdout).ok()?;
    output.status.success().then(|| text.trim().to_owned())
}

fn commit() -> Option<String> {
    println!("cargo::rerun-if-env-changed=PEERKEEPER_COMMIT");
    let given = env::var("PEERKEEPER_COMMIT")
        .ok()
        .filter(|commit| !commit.is_empty());
    given.or_else(|| {
        // Every commit and checkout appends to it.
        let log = output_of("git", &["rev-parse", "--git-path", "logs/HEAD"])?;
        if Path::new(&log).exists() {
            println!("cargo::rerun-if-changed={log}");
        }
        output_of("git", &["rev-parse", "HEAD"])
    })
}

/// `None` with another C library, and in a cross build.
fn glibc_version() -> Option<(u32, u32)> {
    if env::var("HOST").ok()? != env::var("TARGET").ok()? {
        return None;
    }
    let text = output_of("getconf", &["GNU_LIBC_VERSION"])?;
    let mut numbers = text.strip_prefix("glibc ")?.split('.');
    Some((numbers.next()?.parse().ok()?, numbers.next()?.parse().ok()?))
}

/// Cargo names a custom profile only in the path of the output.
fn is_dist_for_linux() -> bool {
    env::var("OUT_DIR").is_ok_and(|path| path.contains("/dist/build/"))
        && env::var("CARGO_CFG_TARGET_OS").is_ok_and(|system| system == "linux")
}

fn main() {
    let commit = commit().unwrap_or_else(|| "unknown".into());
    println!("cargo::rustc-env=PEERKEEPER_COMMIT={commit}");
    println!("cargo::rerun-if-env-changed=PEERKEEPER_OLD_GLIBC");
    // The loader reads all of the table, which takes 2 MiB of resident memory unless it is packed.
    if glibc_version() >= Some(GLIBC_WITH_RELR) && env::var_os("PEERKEEPER_OLD_GLIBC").is_none() {
        println!("cargo::rustc-link-arg-bins=-Wl,-z,pack-relative-relocs");
    }
    // Only there, because not every linker that a developer may use reads such a script.
    if is_dist_for_linux() {
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/packaging/layout.ld");
        println!("cargo::rerun-if-changed={script}");
        println!("cargo::rustc-link-arg-bins=-T{script}");
    }
}
