# shellcheck shell=bash
# Getting Debian's packages without installing them, so that any distribution can run the tests.

KEYRING=/usr/share/keyrings/debian-archive-keyring.gpg

# DEBIAN_MIRROR, else the archive that this machine's apt uses if it is Debian's, else the public one.
debian_mirror() {
  local own
  # shellcheck disable=SC2016 # apt expands the field
  own=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p)
  echo "${DEBIAN_MIRROR:-${own:-http://deb.debian.org/debian}}"
}

# debian_root DIR minbase|extract PACKAGE,... [SUITE]: these packages and all that they need, by default of Debian 12.
debian_root() {
  local suite=${4:-bookworm}
  need mmdebstrap
  rm -rf --one-file-system "$1"
  unshare --mount mmdebstrap --quiet --mode=root --variant="$2" --include="$3" --keyring="$KEYRING" \
    --dpkgopt=force-unsafe-io "$suite" "$1" "deb $(debian_mirror) $suite main"
}

# debian_unpack DIR PACKAGE/SUITE...: these packages alone, and their .deb files. apt's state is private.
debian_unpack() (
  mkdir -p "$1"/apt/{lists/partial,cache/archives/partial,empty}
  cd "$1" || exit
  for suite in $(printf '%s\n' "${@:2}" | cut -d/ -f2 | sort -u); do
    echo "deb [signed-by=$KEYRING] $(debian_mirror) $suite main"
  done >apt/sources.list
  : >apt/status
  apt=(apt-get -qq -o APT::Sandbox::User=root -o Acquire::Languages=none -o "Dir::Cache=$PWD/apt/cache"
    -o "Dir::Etc::SourceList=$PWD/apt/sources.list" -o "Dir::Etc::SourceParts=$PWD/apt/empty"
    -o "Dir::State::Lists=$PWD/apt/lists" -o "Dir::State::Status=$PWD/apt/status")
  "${apt[@]}" update
  "${apt[@]}" download "${@:2}"
  for deb in ./*.deb; do dpkg-deb -x "$deb" .; done
  rm -r apt
)

# download_program URL SHA256 FILE
download_program() {
  curl -fsSL --retry 3 --create-dirs -o "$3.new" "$1"
  sha256sum --check --quiet <<<"${2%% *}  $3.new" || die "$1 does not have the expected hash"
  chmod 755 "$3.new"
  mv "$3.new" "$3"
}
