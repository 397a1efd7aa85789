# shellcheck shell=bash
# Shared by the scripts. Sourcing it moves to the repository's root.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/../.."

# The distribution's own interpreter sees the python3-* packages; one from pyenv or conda on PATH would not.
system_python=/usr/bin/python3
user_cache=${XDG_CACHE_HOME:-$HOME/.cache}/unspool
if ! command -v nvcc >/dev/null && [[ -x /usr/local/cuda/bin/nvcc ]]; then PATH=$PATH:/usr/local/cuda/bin; fi

say() { printf '==> %s\n' "$*" >&2; }

# stage TITLE COMMAND... runs a command and says how long it took.
stage() {
  local title=$1 start=$SECONDS
  shift
  say "$title"
  "$@"
  say "$title: done in $((SECONDS - start)) s"
}

# install_packages GROUP... installs those packages of the groups that are missing.
install_packages() {
  local -A groups=(
    [build]="ca-certificates cmake g++ libboost-dev libcli11-dev libcsv-dev libcurl4-openssl-dev libedit-dev libfmt-dev
             libhwy-dev libicu-dev libpcre2-dev libsentencepiece-dev libssl-dev libutf8proc-dev libzip-dev ninja-build
             nlohmann-json3-dev pkgconf python3-pip rapidjson-dev"
    [test]="ccache curl fish git libboost-context-dev libgmock-dev libgtest-dev librapidcheck-dev openssl
            python3-jsonschema python3-pytest zsh"
    [python]="python3-dev python3-venv"
    [package]="dpkg-dev file patchelf"
    [ci]="make"
    [debootstrap]="debootstrap"
    [browser]="chromium"
    [clients]="git iproute2 util-linux"
    [g++-11]="g++-11"
    [fuzz]="clang-14 libclang-rt-14-dev"
    [lint]="clang-format-14 clang-tidy-14 git shellcheck"
  )
  local group package missing=() as_root=()
  for group in "$@"; do
    for package in ${groups[$group]}; do
      [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed* ]] || missing+=("$package")
    done
  done
  ((${#missing[@]})) || return 0
  if ! command -v apt-get >/dev/null; then
    say "There is no apt-get here, so this assumes that you have the equivalents of: ${missing[*]}"
    return 0
  fi
  if ((EUID != 0)); then
    command -v sudo >/dev/null || { say "Run this as root first: apt-get install ${missing[*]}" && exit 1; }
    as_root=(sudo)
  fi
  say "Installing with ${as_root[*]:+sudo }apt-get: ${missing[*]}"
  "${as_root[@]}" apt-get update -qq || say "apt-get update failed; trying with the lists at hand"
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -y -qq --no-install-recommends -o DPkg::Lock::Timeout=120 "${missing[@]}" >&2
}

# configure_for_this_machine PRESET asks for GPU code only for a card that is present.
configure_for_this_machine() {
  local cuda=(-DUNSPOOL_CUDA=OFF)
  if [[ $(nvidia-smi -L 2>/dev/null) != GPU* ]]; then
    say "No NVIDIA GPU found: building for the CPU"
  elif command -v nvcc >/dev/null; then
    say "Building for the CPU and for this machine's GPU"
    # With AUTO, a toolkit that cannot serve the card gives a warning that names the fix, and the CPU engine.
    cuda=(-DUNSPOOL_CUDA=AUTO -DCMAKE_CUDA_ARCHITECTURES=native)
  else
    say "There is an NVIDIA GPU but no nvcc: building for the CPU. To use the GPU, install the CUDA toolkit" \
      "from https://developer.nvidia.com/cuda-downloads and run this again"
  fi
  cmake --preset "$1" --log-level=WARNING "${cuda[@]}"
}

# python_environment NAME prints the folder of an environment that holds requirements/NAME.txt, making it if need be.
# It lies outside the clone, so that every clone shares it.
python_environment() (
  set -e
  folder=$user_cache/python-$1
  mkdir -p "$user_cache"
  exec 9>"$folder.lock"
  flock 9
  if ! cmp -s "requirements/$1.txt" "$folder/requirements.txt"; then
    say "Installing requirements/$1.txt into $folder"
    "$system_python" -m venv --clear "$folder"
    "$folder/bin/pip" install --quiet "$(grep '^uv==' "requirements/$1.txt")" >&2
    "$folder/bin/uv" pip install --quiet --python "$folder/bin/python" -r "requirements/$1.txt" >&2
    cp "requirements/$1.txt" "$folder/requirements.txt"
  fi
  echo "$folder"
)

# report_skips FOLDER lists the skipped tests in a folder of JUnit reports. In CI most skips are failures.
report_skips() { "$system_python" scripts/lib/skips.py "$1" ${CI:+--strict}; }
