//! Finds etcd and kube-apiserver, and fetches them once if this machine has none.

use std::env;
use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use sha2::{Digest, Sha512};

use super::process::Process;
use super::wait::Wait;

const KUBERNETES: &str = "1.34";
const ENVTEST: &str = "envtest-v1.34.1";
const RELEASES: &str = "https://github.com/kubernetes-sigs/controller-tools/releases/download";
const FETCH_LIMIT: Duration = Duration::from_secs(20 * 60);

/// The directory that holds the two servers, and usually kubectl.
pub(super) async fn locate() -> Result<PathBuf> {
    if let Some(given) = env::var_os("KUBEBUILDER_ASSETS").filter(|given| !given.is_empty()) {
        let given = std::path::absolute(given)?;
        if has_servers(&given) {
            return Ok(given);
        }
        tell(&format!(
            "KUBEBUILDER_ASSETS ({}) lacks etcd or kube-apiserver",
            given.display()
        ));
    }
    from_cache().await.context(
        "cannot get etcd and kube-apiserver; set KUBEBUILDER_ASSETS to a directory that holds both",
    )
}

async fn from_cache() -> Result<PathBuf> {
    let cache = dirs::cache_dir()
        .context("this user has no cache directory")?
        .join("peerkeeper");
    let prefix = cache.join(format!("kubernetes-{KUBERNETES}"));
    let bin = prefix.join("bin");
    // A conda prefix cannot be built aside and renamed, so a marker tells a whole one from a part.
    let marker = prefix.join("complete");
    let is_cached = || marker.exists() && has_servers(&bin);
    if is_cached() {
        return Ok(bin);
    }

    fs::create_dir_all(&cache).with_context(|| format!("cannot create {}", cache.display()))?;
    let _turn = take_turn(&cache.join("fetch.lock")).await?;
    if !is_cached() {
        if prefix.exists() {
            fs::remove_dir_all(&prefix)?;
        }
        let scratch = tempfile::tempdir_in(&cache)?;
        if is_on_path("micromamba") {
            from_conda_forge(&prefix, scratch.path()).await?;
        } else {
            from_release(&bin, scratch.path()).await?;
        }
        ensure!(
            has_servers(&bin),
            "they are not in {} after the fetch",
            bin.display()
        );
        fs::write(&marker, "")?;
    }
    Ok(bin)
}

/// Polls for the lock, since a thread that blocked on it could not be interrupted.
async fn take_turn(path: &Path) -> Result<File> {
    let file = File::create(path)?;
    let wait = Wait::new(FETCH_LIMIT, "another process finishes its fetch");
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(file),
            Err(TryLockError::WouldBlock) => wait.pause().await?,
            Err(TryLockError::Error(error)) => return Err(error.into()),
        }
    }
}

async fn from_conda_forge(prefix: &Path, scratch: &Path) -> Result<()> {
    tell(&format!(
        "Fetching etcd and kube-apiserver from conda-forge into {}",
        prefix.display()
    ));
    let mut micromamba = Command::new("micromamba");
    micromamba
        .args([
            "create",
            "--yes",
            "--override-channels",
            "--channel=conda-forge",
            "--prefix",
        ])
        .arg(prefix)
        .arg(format!("kubernetes-server={KUBERNETES}"))
        .arg(format!("kubernetes-client={KUBERNETES}"))
        .arg("etcd");
    complete(micromamba, scratch).await
}

async fn from_release(bin: &Path, scratch: &Path) -> Result<()> {
    let (platform, expected) = release()?;
    let url = format!("{RELEASES}/{ENVTEST}/{ENVTEST}-{platform}.tar.gz");
    tell(&format!("Fetching {url} into {}", bin.display()));
    let archive = scratch.join("envtest.tar.gz");
    let mut curl = Command::new("curl");
    curl.args([
        "--fail",
        "--silent",
        "--show-error",
        "--location",
        "--connect-timeout",
        "30",
    ])
    .arg("--output")
    .arg(&archive)
    .arg(&url);
    complete(curl, scratch).await?;

    let digest = Sha512::digest(fs::read(&archive)?);
    let found: String = digest.iter().map(|byte| format!("{byte:02x}")).collect();
    ensure!(
        found == expected,
        "{url} has the SHA-512 {found}, and not {expected}"
    );

    fs::create_dir_all(bin)?;
    let mut tar = Command::new("tar");
    tar.arg("-xzf")
        .arg(&archive)
        .args(["--strip-components=2", "-C"])
        .arg(bin);
    complete(tar, scratch).await
}

/// This platform's name in the envtest release, and the SHA-512 of its archive.
fn release() -> Result<(&'static str, &'static str)> {
    Ok(match (env::consts::OS, env::consts::ARCH) {
        ("linux", "x86_64") => (
            "linux-amd64",
            "c5e7c237ae18a8c65d0df1214b864ecd19aa9ff4f1383dbd477c202546d778c0f74efe15750ec38f57d8de26ba17cd62f404446cdd3c975399a5d4589de35cdd",
        ),
        ("linux", "aarch64") => (
            "linux-arm64",
            "bf13d2456183e66d084e28e1c9eed6a408fb77a06d8d1fd0461a7d9bc0c90b63d29ea67870b28f80d1f992acb026007d6f43987753c859c81d6a78bc1ca2c903",
        ),
        ("macos", "x86_64") => (
            "darwin-amd64",
            "d9e0464dc1708c36ab41147b5e364c8b8e201eafc14c299dcbe58ebeaa82c651b8e834647167a951ded8c6d08c616aadbae1673a54743f9c8fa15a278c78c0c0",
        ),
        ("macos", "aarch64") => (
            "darwin-arm64",
            "43d7c10b74100d20044df7c73be03e26f8243a9cb7c1d3035e581ee7bb0c7ffcaf759b9e182186b5bb2f47d1608835414ca443181a02d9ecb6c9cf04b43e3809",
        ),
        (os, arch) => bail!("there is no envtest release for {os} on {arch}"),
    })
}

async fn complete(mut command: Command, scratch: &Path) -> Result<()> {
    let mut process = Process::spawn(&mut command, &scratch.join("fetch.log"))?;
    let status = process.exit_within(FETCH_LIMIT).await?;
    ensure!(
        status.success(),
        "the fetch ended with {status}. {}",
        process.log_tail()
    );
    Ok(())
}

fn has_servers(directory: &Path) -> bool {
    directory.join("etcd").is_file() && directory.join("kube-apiserver").is_file()
}

fn is_on_path(program: &str) -> bool {
    let path = env::var_os("PATH").unwrap_or_default();
    env::split_paths(&path).any(|directory| directory.join(program).is_file())
}

/// Unlike `eprintln!`, this is seen under the test harness, and survives a closed pipe.
fn tell(news: &str) {
    let _ = writeln!(io::stderr(), "{news}");
}
