# shellcheck shell=sh
# Sets up a host of the packet lab from inside its new namespaces, prints $1, and keeps them open.

# FRR and its tools have these paths built in, so each host gets private ones.
for directory in /run /var/log /var/tmp /etc/frr /var/lib/frr; do
    if [ -d "$directory" ]; then
        mount --no-mtab --types tmpfs --options size=64m tmpfs "$directory"
    fi
done
mkdir /run/frr /var/log/frr
touch /etc/frr/frr.conf
echo 'service integrated-vtysh-config' >/etc/frr/vtysh.conf

# The daemons switch to the user frr, and a user namespace has only the ID 0.
printf '%s:x:0:0::/run:/bin/sh\n' root frr >/run/passwd
printf '%s:x:0:frr\n' root frr frrvty >/run/group
mount --no-mtab --bind /run/passwd /etc/passwd
mount --no-mtab --bind /run/group /etc/group

echo 1 >/proc/sys/net/ipv4/ip_forward
for interfaces in all default; do
    # Replies take another path than requests.
    echo 0 >"/proc/sys/net/ipv4/conf/$interfaces/rp_filter"
    echo 0 >"/proc/sys/net/ipv4/conf/$interfaces/send_redirects"
done
ip link set lo up

echo "$1"
exec sleep infinity
