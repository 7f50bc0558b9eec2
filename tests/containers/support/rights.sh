# Tries, in namespaces of its own, what Docker and the nodes ask of the kernel. The last line that
# it prints names what failed.
set -eu
cd "$1"

echo "mount cgroups"
mount -t cgroup -o "$(grep -w memory /proc/self/cgroup | cut -d: -f2)" cgroup /sys/fs/cgroup
echo "mount an overlay in the cache folder"
mkdir lower upper work merged
mount -t overlay -o lowerdir=lower,upperdir=upper,workdir=work overlay merged
echo "make a bridge and a veth pair"
ip link add type bridge
ip link add type veth
echo "add NAT rules with nftables"
xtables-nft-multi iptables --table nat --append POSTROUTING --jump MASQUERADE
