#!/usr/bin/env bash
# Runs tests in a QEMU guest: Debian's kernel, systemd, pure cgroup v2, all capabilities and no network device.
# Usage: scripts/vm.sh [COMMAND]. A shell command replaces the tests; see scripts/vm/guest.sh for what it can use.
set -euo pipefail
cd "$(dirname "$0")/.."

guest=$PWD/.tools/vm
if ! cmp -s scripts/vm/disk.sh "$guest/recipe"; then
	mkdir -p "$guest"
	scripts/as-root.sh scripts/vm/disk.sh "$guest"
	cp scripts/vm/disk.sh "$guest/recipe"
fi

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
tree=$work/lfbatch
mkdir -p "$tree/.tools" "$tree/cmd/lfbatch"
cp -R --parents scripts/vm testdata sandbox/testdata sandbox/guest/testdata sandbox/server/lfbatch.service "$tree"
cp .tools/benchstat "$tree/.tools/"
printf %s "${1:-}" >"$tree/instead.sh"

export CGO_ENABLED=0 GOOS=linux GOARCH=amd64
go build -buildvcs=false -o "$tree/bin/" ./cmd/lfbatch
for package in cmd/lfbatch sandbox sandbox/guest; do
	go test -c -vet=off -tags guest -o "$tree/$package/test" "./$package"
done
scripts/as-root.sh tar -c --owner=0 --group=0 --transform='s|^criu|var/lib/lfbatch/criu|' \
	-C "${LFBATCH_STATE_DIR:-/var/lib/lfbatch}" criu -C "$work" lfbatch >"$work/tests.tar"

qemu=(qemu-system-x86_64 -nodefaults -nic none -display none -no-reboot -cpu max -smp 2 -m 4G -kernel "$guest/kernel")

# Inside another virtual machine, /dev/kvm may open and yet run nothing. A kernel with no disk soon panics, and ends QEMU.
accel=kvm
if ! timeout 10 "${qemu[@]}" -accel kvm -append panic=-1 2>/dev/null; then
	echo "KVM does not work here, so the guest is emulated" >&2
	# With a thread for each processor, QEMU 7.2 now and then crashes a kernel that is patching its own code.
	accel=tcg,thread=single
fi

# Writes to the disks are thrown away.
TMPDIR=$work timeout --foreground "${VM_TIMEOUT:-1h}" "${qemu[@]}" -accel "$accel" -snapshot -serial stdio \
	-drive file="$guest/disk",format=raw,if=virtio -drive file="$work/tests.tar",format=raw,if=virtio \
	-initrd "$guest/initrd" -append 'root=/dev/vda rw console=ttyS0 quiet panic=-1 systemd.unit=tests.service' \
	</dev/null | tee "$work/console"
grep -q '^the guest passed' "$work/console"
