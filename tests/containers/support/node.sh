# Sets up a node's namespaces, and then runs its arguments.
set -eu
: "${NODE_NAME:?Only nodes.py may run this}"

for folder in /run /var/lib /var/log; do mount -t tmpfs tmpfs "$folder"; done
mkdir /run/bin
for name in iptables iptables-save iptables-restore; do
    ln -s "$(command -v xtables-nft-multi)" "/run/bin/$name"
done
. "$(dirname "$0")/kernel.sh"

hostname "$NODE_NAME"
ip link set lo up
echo 1 >/proc/sys/net/ipv4/ip_forward

mount --make-rshared /
exec "$@"
