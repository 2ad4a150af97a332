# shellcheck shell=bash
# Unpacks Debian packages without root and without changing the host. Source cache.sh first.
#
#   apt_open "$folder" trixie trixie-backports
#   apt_unpack "$folder" -t trixie-backports qemu-system-x86
#   apt_close
#
# The mirror and the keyring are those of the host's apt. Where that does not use Debian, set
# BELLPULL_DEBIAN_MIRROR, BELLPULL_DEBIAN_SECURITY_MIRROR and BELLPULL_DEBIAN_KEYRING.

# The first of the host's mirrors that serves a Debian release with this suffix.
apt_host_mirror() {
    # shellcheck disable=SC2016 # apt expands these.
    apt-get indextargets --no-release-info --format '$(RELEASE) $(REPO_URI)' |
        awk -v release="^(bullseye|bookworm|trixie|forky|sid|(old|un)?stable|testing)$1\$" \
            '$1 ~ release && $2 ~ /debian/ && !found { print $2; found = 1 }'
}

# apt_open FOLDER SUITE...
# Reads the suites' package lists into a scratch folder under FOLDER. APT_ARCHITECTURES, a list
# with commas, replaces the host's architecture.
apt_open() {
    command -v apt-get >/dev/null || die "apt-get is not on PATH, and packages come from Debian"
    APT_ROOT=$1/.apt
    shift
    local keyring=${BELLPULL_DEBIAN_KEYRING:-/usr/share/keyrings/debian-archive-keyring.gpg}
    local architectures=${APT_ARCHITECTURES:-$(dpkg --print-architecture)} suite mirror
    [[ -r $keyring ]] || die "$keyring is missing: install debian-archive-keyring"

    mkdir -p "$APT_ROOT"/{lists,archives}/partial "$APT_ROOT/empty"
    : >"$APT_ROOT/status"
    for suite; do
        if [[ $suite == *-security ]]; then
            mirror=${BELLPULL_DEBIAN_SECURITY_MIRROR:-$(apt_host_mirror -security)}
            # Point releases take security updates in, so a host without that mirror can do.
            [[ -n $mirror ]] || continue
        else
            mirror=${BELLPULL_DEBIAN_MIRROR:-$(apt_host_mirror '')}
            [[ -n $mirror ]] || die "the host's apt has no Debian mirror: set BELLPULL_DEBIAN_MIRROR"
        fi
        echo "deb [arch=$architectures signed-by=$keyring] $mirror $suite main"
    done >"$APT_ROOT/sources.list"

    # The host's settings stay, for its proxy. Its hooks go, since they act on the host.
    cat >"$APT_ROOT/apt.conf" <<CONF
#clear APT::Update::Pre-Invoke;
#clear APT::Update::Post-Invoke;
#clear APT::Update::Post-Invoke-Success;
#clear APT::Update::Post-Invoke-Stats;
#clear APT::Install::Pre-Invoke;
#clear APT::Install::Post-Invoke-Success;
#clear AptCli::Hooks;
#clear APT::Default-Release;
#clear APT::Architectures;
#clear Acquire::IndexTargets::deb::DEP-11;
#clear Acquire::IndexTargets::deb::Contents-deb;
APT::Architecture "${architectures%%,*}";
APT::Architectures "$architectures";
APT::Sandbox::User "$(id -un)";
APT::Update::Error-Mode "any";
Acquire::Languages "none";
Acquire::Retries "3";
Acquire::GzipIndexes "false";
Debug::NoLocking "true";
Dir::Etc::SourceList "$APT_ROOT/sources.list";
Dir::Etc::SourceParts "$APT_ROOT/empty";
Dir::Etc::Preferences "$APT_ROOT/status";
Dir::Etc::PreferencesParts "$APT_ROOT/empty";
Dir::State "$APT_ROOT";
Dir::State::status "$APT_ROOT/status";
Dir::Cache "$APT_ROOT";
Dir::Cache::pkgcache "pkgcache.bin";
Dir::Log "$APT_ROOT";
CONF
    apt_get update || die "apt could not read the package lists of $*"
}

apt_get() {
    apt-get -c "$APT_ROOT/apt.conf" -qq -y "$@"
}

# apt_newest REGEX
# Prints the package with the highest version in its name among those that match in full.
apt_newest() {
    apt-cache -c "$APT_ROOT/apt.conf" pkgnames | grep -Ex -- "$1" | sort -V | tail -n 1 | grep . ||
        die "Debian has no package like $1"
}

# apt_unpack FOLDER [-t SUITE] PACKAGE...
# Unpacks packages and all that they depend on, the C library included.
apt_unpack() {
    apt_get --download-only --no-install-recommends install "${@:2}" >/dev/null ||
        die "apt could not fetch ${*:2}"
    apt_extract "$1"
}

# apt_unpack_alone FOLDER PACKAGE...
# Unpacks just these packages.
apt_unpack_alone() {
    (cd "$APT_ROOT/archives" && apt_get download "${@:2}") || die "apt could not fetch ${*:2}"
    apt_extract "$1"
}

apt_extract() {
    local package
    mkdir -p "$1"
    for package in "$APT_ROOT"/archives/*.deb; do
        dpkg-deb -x "$package" "$1"
        rm "$package"
    done
}

apt_close() {
    rm -rf "$APT_ROOT"
}
