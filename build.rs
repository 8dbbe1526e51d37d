//! Records the Git commit, and packs the binary's relocations where its C library can read them.
//!
//! A build without Git can give the commit in `PEERKEEPER_COMMIT`.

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

fn main() {
    let commit = commit().unwrap_or_else(|| "unknown".into());
    println!("cargo::rustc-env=PEERKEEPER_COMMIT={commit}");
    // The loader reads all of the table, which takes 2 MiB of resident memory unless it is packed.
    if glibc_version() >= Some(GLIBC_WITH_RELR) {
        println!("cargo::rustc-link-arg-bins=-Wl,-z,pack-relative-relocs");
    }
}
