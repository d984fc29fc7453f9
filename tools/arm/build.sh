# shellcheck shell=bash
# Makes an Arm Python with sonant in it, all inside one folder. test.sh sources this.

ARM=$PWD/build/arm
PYTHON=${PYTHON:-python3}

require_tools() {
  for tool in aarch64-linux-gnu-g++ qemu-aarch64 cmake ninja; do
    if ! command -v "$tool" >/dev/null; then
      echo "$tool is missing: apt-get install g++-aarch64-linux-gnu qemu-user cmake ninja-build" >&2
      exit 1
    fi
  done
}

# The host's package sources with a private state, so the host's own architectures stay as they are.
arm_apt() {
  apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o APT::Sandbox::User=root \
    -o Dir::State="$ARM/apt" -o Dir::State::status="$ARM/apt/status" -o Dir::Cache="$ARM/apt" \
    -o Debug::NoLocking=true -c "$ARM/apt/no-hooks.conf" "$@"
}

unpack_python() {
  mkdir -p "$ARM"/apt/{lists,archives}/partial "$ARM/root/usr/lib"
  touch "$ARM/apt/status"
  echo '#clear APT::Update;' >"$ARM/apt/no-hooks.conf"
  ln -sfn usr/lib "$ARM/root/lib"
  arm_apt update
  arm_apt install --yes --download-only --no-install-recommends python3 libpython3-dev libstdc++6
  for package in "$ARM"/apt/archives/*.deb; do
    dpkg-deb --fsys-tarfile "$package" | tar -x --keep-directory-symlink -C "$ARM/root"
  done
  cat >"$ARM/python" <<'SCRIPT'
#!/bin/sh
here=$(dirname "$0")
export PYTHONPATH="$here/package:$here/wheels" PYTHONHOME="$here/root/usr" SONANT_HOME="$here/home"
export OPENBLAS_NUM_THREADS=1
exec qemu-aarch64 -L "$here/root" "$here/root/usr/bin/python3" -S "$@"
SCRIPT
  chmod +x "$ARM/python"
}

unpack_wheels() {
  local version glibc platforms=(--platform manylinux2014_aarch64)
  read -r version glibc < <("$ARM/python" -c '
import os, sys
print("%d.%d" % sys.version_info[:2], os.confstr("CS_GNU_LIBC_VERSION").split(".")[1])')
  for minor in $(seq 17 "$glibc"); do platforms+=(--platform "manylinux_2_${minor}_aarch64"); done
  "$PYTHON" -c '
import tomllib
with open("pyproject.toml", "rb") as file:
    print(*tomllib.load(file)["project"]["dependencies"], "nanobind", "pytest", sep="\n")' \
    >"$ARM/wanted.txt"
  rm -rf "$ARM/wheels"
  "$PYTHON" -m pip install --quiet --target "$ARM/wheels" --only-binary :all: --no-warn-conflicts \
    --python-version "$version" "${platforms[@]}" --requirement "$ARM/wanted.txt"
  mv "$ARM/wanted.txt" "$ARM/wheels.txt"
}

build_package() {
  # Debian keeps the real pyconfig.h in a folder named for the architecture.
  cmake -S . -B "$ARM/native" -G Ninja --log-level=WARNING -DCMAKE_BUILD_TYPE=Release \
    -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 \
    -DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++ -DCMAKE_CXX_FLAGS="-idirafter $ARM/root/usr/include" \
    -DPython_EXECUTABLE="$ARM/python" -DPython_INCLUDE_DIR="$(echo "$ARM"/root/usr/include/python3.*)" \
    -Dnanobind_DIR="$ARM/wheels/nanobind/cmake"
  cmake --build "$ARM/native" --parallel "$(nproc)"
  rm -rf "$ARM/package"
  mkdir "$ARM/package"
  cp -a src/sonant "$ARM/package"
  cmake --install "$ARM/native" --prefix "$ARM/package"
}
