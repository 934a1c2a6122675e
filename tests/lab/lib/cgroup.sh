# shellcheck shell=bash
# A host's cgroups, of the version that the machine runs. There are two levels,
# and the host sees only the inner one, "root".

# null, zero, full, random, urandom, tty, ptmx, pts and tun. runc asks for the
# two mknod rules; a node made under them cannot be opened.
DEVICE_RULES=('c 1:'{3,5,7,8,9}' rwm' 'c 5:'{0,2}' rwm' 'c 136:* rwm' 'c 10:200 rwm' {b,c}' *:* m')

cgroup_name() { echo "keelson-lab-$(cksum <<<"$STATE" | cut -d' ' -f1)-$1"; }

cgroup_is_v2() { [[ -f /sys/fs/cgroup/cgroup.controllers ]]; }

cgroup_create() {
  if cgroup_is_v2; then cgroup_create_v2 "$1"; else cgroup_create_v1 "$1"; fi
}

# At the top of the tree, because a cgroup with processes, as the caller's is, cannot
# hand controllers down. There is no device policy: on v2 that takes a BPF program.
cgroup_create_v2() {
  local dir parent controllers
  dir=/sys/fs/cgroup/$(cgroup_name "$1")
  echo "$dir" >"$STATE/hosts/$1/cgroups"
  mkdir -p "$dir/root"
  for parent in /sys/fs/cgroup "$dir"; do
    read -ra controllers <"$parent/cgroup.controllers"
    echo "${controllers[@]/#/+}" >"$parent/cgroup.subtree_control" ||
      die "cannot hand down the controllers of $parent: the lab needs a machine, not a container"
  done
}

# Nested in the caller's own, so that its limits still hold. The outer level carries the device policy.
cgroup_create_v1() {
  local list=$STATE/hosts/$1/cgroups controller own dir rule
  while IFS=: read -r _ controller own; do
    controller=${controller#name=}
    dir=/sys/fs/cgroup/${controller:-unified}${own%/}
    [[ -d $dir ]] || continue
    dir+=/$(cgroup_name "$1")
    echo "$dir" >>"$list"
    cgroup_mkdir "$dir"
    if [[ $controller == devices ]]; then
      echo a >"$dir/devices.deny"
      for rule in "${DEVICE_RULES[@]}"; do echo "$rule" >"$dir/devices.allow"; done
    fi
    cgroup_mkdir "$dir/root"
  done </proc/self/cgroup
}

cgroup_mkdir() {
  mkdir "$1"
  if [[ $1 == /sys/fs/cgroup/cpuset/* ]]; then # a new cpuset starts with no CPUs
    cat "$1/../cpuset.cpus" >"$1/cpuset.cpus"
    cat "$1/../cpuset.mems" >"$1/cpuset.mems"
  fi
}

# Moves the calling shell into the host's cgroups.
cgroup_join() {
  local dir
  while read -r dir; do
    dir+=/root
    # On v2 only a leaf takes processes, and the host's systemd soon makes this a branch.
    if cgroup_is_v2 && [[ -d $dir/init.scope ]]; then dir+=/init.scope; fi
    echo "$BASHPID" >"$dir/cgroup.procs"
  done <"$STATE/hosts/$1/cgroups"
}

# cgroup_device NAME allow|deny RULE. A denial spreads downwards by itself; a
# permission does not, so it is given to every cgroup but those of pods.
cgroup_device() {
  local top dir
  ! cgroup_is_v2 || return 0
  top=$(grep '^/sys/fs/cgroup/devices/' "$STATE/hosts/$1/cgroups")
  echo "$3" >"$top/devices.$2"
  [[ $2 == allow ]] || return 0
  while read -r dir; do
    echo "$3" >"$dir/devices.allow" || [[ ! -d $dir ]]
  done < <(find "$top/root" -name 'kubepods*' -prune -o -type d -print)
}

cgroup_remove() {
  local list=$STATE/hosts/$1/cgroups dir
  [[ -f $list ]] || return 0
  while read -r dir; do
    [[ ! -d $dir ]] || wait_for 30 find "$dir" -depth -type d -delete || die "$dir is still in use"
  done <"$list"
  rm "$list"
}
