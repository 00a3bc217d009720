#!/usr/bin/env bash
# Makes FOLDER/bin/python, a Python for 64-bit Arm (Neoverse N1) under qemu-user, on a Debian host.
#
#     tools/arm_environment.sh FOLDER HOST_PYTHON REQUIREMENT...
#
# Packages are unpacked into the folder, with an apt state of its own, so this needs no root and
# changes nothing on the host.
set -euo pipefail
mkdir -p "$1"
folder=$(cd "$1" && pwd) host_python=$2
shift 2

# unpack NAME ARCHITECTURE PACKAGE...: the packages and all that they depend on, in FOLDER/NAME.
unpack() {
    local root=$folder/$1 state=$folder/apt
    local apt=(
        apt-get -qq -o "Dir::State=$state" -o "Dir::State::status=$state/status"
        -o "Dir::Cache=$state" -o "APT::Architecture=$2" -o "APT::Architectures=$2"
        -o "APT::Sandbox::User=$(id -un)" -o Debug::NoLocking=true
    )
    shift 2
    rm -rf "$root" "$state"
    mkdir -p "$root" "$state/lists/partial" "$state/archives/partial"
    touch "$state/status"
    "${apt[@]}" update
    "${apt[@]}" install --yes --download-only --no-install-recommends "$@"
    for package in "$state"/archives/*.deb; do dpkg-deb --extract "$package" "$root"; done
    rm -rf "$state"
}

unpack qemu "$(dpkg --print-architecture)" qemu-user-static
unpack root arm64 python3 libstdc++6
[[ -e $folder/root/lib ]] || ln -s usr/lib "$folder/root/lib" # Debian 13 has only /usr/lib.
interpreter=$(readlink -f "$folder/root/usr/bin/python3")
version=${interpreter##*/python}

# LLVM reads the processor from this file, for which qemu looks in the root before the host's.
mkdir -p "$folder/root/proc"
printf '%s\t: %s\n' processor 0 'CPU implementer' 0x41 'CPU part' 0xd0c Features \
    'fp asimd aes pmull sha1 sha2 crc32 atomics fphp asimdhp asimdrdm lrcpc dcpop asimddp' \
    >"$folder/root/proc/cpuinfo"

# The launcher passes for the interpreter, so the processes that a test starts are emulated too.
mkdir -p "$folder/bin"
echo "home = $folder/root/usr/bin" >"$folder/pyvenv.cfg"
printf '#!/usr/bin/env bash\nexec %q -cpu neoverse-n1 -L %q -0 "$0" %q "$@"\n' \
    "$folder/qemu/usr/bin/qemu-aarch64-static" "$folder/root" "$interpreter" >"$folder/bin/python"
chmod +x "$folder/bin/python"

packages=$folder/lib/python$version/site-packages
rm -rf "$packages"
"$host_python" -m pip install --quiet --disable-pip-version-check --target "$packages" \
    --python-version "$version" --only-binary :all: \
    --platform=manylinux2014_aarch64 --platform=manylinux_2_{24,26,27,28}_aarch64 "$@"
