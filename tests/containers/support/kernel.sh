# Docker and the kubelet would change kernel settings that no namespace confines. The kubelet
# insists on three of them, so it is shown plain files that hold its values.
for folder in /proc/sys/kernel /proc/sys/vm; do mount --bind -o ro "$folder" "$folder"; done
for setting in vm/overcommit_memory=1 kernel/panic=10 kernel/panic_on_oops=1; do
    file=$(mktemp -p /run)
    echo "${setting#*=}" >"$file"
    mount --bind "$file" "/proc/sys/${setting%=*}"
done
