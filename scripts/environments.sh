# shellcheck shell=bash disable=SC2154
# Installs the environments of env/ into $home. Whoever sources this sets $root and $home.

micromamba_release=2.3.3-0

say() { echo "dev: $*" >&2; }

fetch_micromamba() {
  local platform url
  case $(uname -sm) in
    "Linux x86_64") platform=linux-64 ;;
    "Linux aarch64") platform=linux-aarch64 ;;
    *) say "$(uname -sm) is not supported: repro-audit runs on Linux"; return 1 ;;
  esac
  url=https://github.com/mamba-org/micromamba-releases/releases/download/$micromamba_release/micromamba-$platform
  say "no micromamba, mamba or conda on PATH: fetching $url"
  mkdir -p "$home/bin"
  if command -v curl >/dev/null; then
    curl --fail --silent --show-error --location --output "$1.part" "$url"
  else
    wget --quiet --output-document "$1.part" "$url"
  fi || { say "the download failed. Put micromamba, mamba or conda on PATH and run this again."; return 1; }
  chmod +x "$1.part"
  mv "$1.part" "$1"
}

find_installer() {
  local name fetched=$home/bin/micromamba
  for name in micromamba mamba conda; do
    type -P "$name" && return
  done
  [[ -x $fetched ]] || fetch_micromamba "$fetched" || return 1
  echo "$fetched"
}

# install_environment NAME [FILE]
# An environment holds its own path, so it is made anew when the checkout moves, as when its pins change.
install_environment() {
  local pins=${2:-$root/env/$1.yml} prefix=$home/$1 installer wanted
  wanted=$(echo "# $prefix"; cat "$pins")
  [[ -f $prefix/installed.yml && $(<"$prefix/installed.yml") == "$wanted" ]] && return
  installer=$(find_installer)
  say "installing the $1 environment into $prefix"
  rm -rf "$prefix"
  mkdir -p "$home"
  case $installer in
    */micromamba) "$installer" create --yes --prefix "$prefix" --file "$pins" ;;
    *) CONDA_ALWAYS_YES=true MAMBA_ALWAYS_YES=true "$installer" env create --prefix "$prefix" --file "$pins" ;;
  esac </dev/null >"$prefix.log" 2>&1 || { tail -n 30 "$prefix.log" >&2; say "the installation failed"; return 1; }
  echo "$wanted" >"$prefix/installed.yml"
}

# install_alone NAME PACKAGE: an environment for what cannot share one.
install_alone() {
  mkdir -p "$home"
  echo "{channels: [conda-forge, nodefaults], dependencies: [$2]}" >"$home/$1.yml"
  install_environment "$1" "$home/$1.yml"
}

install_test_packages() {
  local pins=$root/env/test-packages.txt stamp=$home/build/installed-test-packages.txt
  cmp -s "$pins" "$stamp" && return
  say "installing the libraries that the tests run against"
  "$home/build/bin/python" -m pip install --quiet --root-user-action=ignore --requirement "$pins" </dev/null >&2
  # Beside conda-forge's h5py, which shares our HDF5: PyPI's, which brings its own.
  "$home/build/bin/python" -m pip install --quiet --root-user-action=ignore --upgrade --no-deps --only-binary :all: \
    --target "$home/build/h5py-wheel" "h5py==$("$home/build/bin/python" -c 'import h5py; print(h5py.__version__)')" </dev/null >&2
  cp "$pins" "$stamp"
}

# Apart, since other libraries import it wherever they find it, which takes seconds.
install_deepspeed() {
  local pins=$root/env/deepspeed.txt folder=$home/build/deepspeed
  cmp -s "$pins" "$folder/installed.txt" && return
  say "installing DeepSpeed for its tests"
  rm -rf "$folder"
  DS_ACCELERATOR=cpu "$home/build/bin/python" -m pip install --quiet --root-user-action=ignore --no-deps --no-build-isolation \
    --target "$folder" --requirement "$pins" </dev/null >&2
  cp "$pins" "$folder/installed.txt"
}
