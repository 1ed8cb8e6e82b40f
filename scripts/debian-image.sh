#!/usr/bin/env bash
# Builds a Debian image with Python, serves it from a registry on loopback, and runs the speculative job on it.
# It takes minutes, so CI uses a smaller image. Arguments go to `lfbatch run`.
set -euo pipefail
cd "$(dirname "$0")/.."

if (($(id -u) != 0)); then
	make build
	exec scripts/as-root.sh scripts/debian-image.sh "$@"
fi
[[ -n ${SUDO_UID:-} && -x bin/lfbatch ]] || make build
scripts/tools.sh image
bin/lfbatch doctor --fix

work=$(mktemp -d)
registry=
trap '[[ -z $registry ]] || kill "$registry"; rm -rf --one-file-system "$work"' EXIT
chmod 755 "$work" # apt downloads as a user of its own

# The machine's own release, from its own mirror.
suite=$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)
# shellcheck disable=SC2016 # the variable is apt's
mirror=$(apt-get indextargets --format '$(REPO_URI)' "Codename: $suite" 'Origin: Debian' 'Component: main' | sed -n 1p)
if [[ -z $mirror ]]; then
	echo "apt knows no Debian mirror for $suite: run \`apt-get update\` on a Debian machine" >&2
	exit 1
fi
# mmdebstrap mounts /proc and /dev in the tree that it builds.
TMPDIR=$work unshare --mount mmdebstrap --variant=essential --include=python3 "$suite" "$work/root.tar" "$mirror"

image=$work/oci:python
umoci init --layout "$work/oci"
umoci new --image "$image"
umoci raw add-layer --image "$image" "$work/root.tar"
umoci config --image "$image" --config.env PATH=/usr/sbin:/usr/bin --config.cmd python3

cat >"$work/registry.yml" <<YAML
version: 0.1
storage: {filesystem: {rootdirectory: "$work/registry"}}
http: {addr: "127.0.0.1:0"}
YAML
touch "$work/registry.log"
.tools/docker-registry serve "$work/registry.yml" >"$work/registry.log" 2>&1 &
registry=$!
until address=$(grep -o -m 1 -P 'listening on \K[0-9.:]+' "$work/registry.log"); do
	kill -0 "$registry" || { cat "$work/registry.log" >&2 && exit 1; }
	sleep 0.1
done
reference=$address/debian-python:$suite
skopeo copy --dest-tls-verify=false "oci:$image" "docker://$reference"

cp -R jobs/speculative "$work/"
sed "s|image: host|image: $reference|" jobs/speculative.yaml >"$work/speculative.yaml"
grep -q "image: $reference" "$work/speculative.yaml"
bin/lfbatch run "$work/speculative.yaml" "$@"
