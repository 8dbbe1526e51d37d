# shellcheck shell=bash disable=SC2034
# What packaging/image and packaging/release share.

fail() {
    echo "$0: $*" >&2
    exit 1
}

need() {
    for program; do
        type -P "$program" >/dev/null || fail "$program is not on the PATH; see docs/releasing.md"
    done
}

digest_of() { tar --extract --to-stdout --file "$1" index.json | jq --raw-output '.manifests[0].digest'; }

# A store of its own leaves the user's images alone, and vfs needs no mounts.
podman() { command podman --root "$scratch/store" --runroot "$scratch/run" --storage-driver vfs "$@"; }

need git jq
repository=$(realpath "$(dirname "${BASH_SOURCE[0]}")/..")
version=$(sed -n 's/^version = "\(.*\)"$/\1/p' "$repository/Cargo.toml")
PEERKEEPER_COMMIT=$(git -C "$repository" rev-parse HEAD)
[[ -z $(git -C "$repository" status --porcelain) ]] || PEERKEEPER_COMMIT+=-dirty
export PEERKEEPER_COMMIT
committed=$(git -C "$repository" log -1 --format=%ct)
scratch=$(mktemp -d)
# podman leaves read-only directories.
trap 'chmod -R u+w "$scratch"; rm -rf "$scratch"' EXIT
