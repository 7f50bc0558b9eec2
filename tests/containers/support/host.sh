# Sets up the namespaces that host.py has made, and then runs its arguments.
set -eu
: "${GANGLINE_TEST_PRIVATE_HOST:?Only host.py may run this}"

for writable in /tmp "$XDG_CACHE_HOME/gangline"; do mount --bind "$writable" "$writable"; done
mount -o remount,bind,ro /
mount -t tmpfs tmpfs /run
mkdir /run/bin "$HOME"
. "$(dirname "$0")/kernel.sh"

# Mounted afresh, these show our own network devices and cgroups.
mount -t sysfs -o ro sysfs /sys
mount -t tmpfs tmpfs /sys/fs/cgroup
for controllers in $(cut -d: -f2 /proc/self/cgroup); do
    folder=/sys/fs/cgroup/${controllers#name=}
    mkdir "$folder"
    case $controllers in name=*) controllers=none,$controllers ;; esac
    mount -t cgroup -o "$controllers" cgroup "$folder"
done
mkdir /sys/fs/cgroup/unified
mount -t cgroup2 cgroup2 /sys/fs/cgroup/unified

# A name is asked of nobody outside.
echo "nameserver $ADDRESS" >/run/resolv.conf
if [ -e /etc/resolv.conf ]; then mount --bind /run/resolv.conf /etc/resolv.conf; fi

for name in iptables iptables-save iptables-restore; do
    ln -s "$(command -v xtables-nft-multi)" "/run/bin/$name"
done
hostname localhost
ip link set lo up
ip link add "$BRIDGE" up type bridge
ip address add "$ADDRESS/24" dev "$BRIDGE"

mount --make-rshared /
exec "$@"
