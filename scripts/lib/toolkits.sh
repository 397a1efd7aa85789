# shellcheck shell=bash disable=SC2154  # common.sh sets user_cache and system_python.
# Fetches CUDA toolkits into the user's cache folder, and builds with them. Source it after common.sh.

# from_conda_forge FOLDER VERSION PACKAGE...
from_conda_forge() {
  if ! command -v micromamba >/dev/null; then
    say "CUDA $2 comes from conda-forge, through micromamba, which is not on PATH. It is a single file:" \
      "https://mamba.readthedocs.io/en/latest/installation/micromamba-installation.html"
    return 1
  fi
  micromamba create --quiet --yes --prefix "$1" --override-channels --channel conda-forge "cuda-version=$2" "${@:3}"
}

# debian_mirror prints the one that is asked for, or apt's, or nothing.
debian_mirror() {
  # shellcheck disable=SC2016  # apt-get expands it.
  echo "${UNSPOOL_DEBIAN_MIRROR:-$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' 2>/dev/null | sed -n 1p)}"
}

# from_debian FOLDER unpacks CUDA 11.8 from Debian 12's non-free, with package lists of its own.
from_debian() {
  local folder=$1 work=$1/download mirror
  mirror=$(debian_mirror)
  local keyring=/usr/share/keyrings/debian-archive-keyring.gpg
  if [[ -z $mirror || ! -f $keyring ]]; then
    say "CUDA 11.8 comes from Debian 12. On Debian, run apt-get update first. Elsewhere, install" \
      "debian-archive-keyring and set UNSPOOL_DEBIAN_MIRROR, or install the toolkit in /usr/local/cuda-11.8"
    return 1
  fi
  mkdir -p "$work/lists/partial" "$folder"/{bin,lib64,nvvm/bin}
  echo "deb [signed-by=$keyring] $mirror bookworm non-free" >"$work/sources.list"
  local apt=(apt-get -qq -o "Dir::Etc::SourceList=$work/sources.list" -o Dir::Etc::SourceParts=-
    -o "Dir::State::Lists=$work/lists" -o "Dir::Cache=$work" -o "APT::Sandbox::User=$(id -un)")
  "${apt[@]}" update
  cd "$work" || return
  "${apt[@]}" download nvidia-cuda-toolkit nvidia-cuda-dev
  dpkg-deb --extract nvidia-cuda-toolkit_*.deb .
  dpkg-deb --fsys-tarfile nvidia-cuda-dev_*.deb |
    tar --extract --wildcards ./usr/include '*/libcudart_static.a' '*/libcudadevrt.a'

  # Debian spreads the files over /usr. CMake and nvcc expect NVIDIA's layout.
  mv usr/bin/{__nvcc_device_query,bin2c,cudafe++,fatbinary,nvlink,ptxas} usr/lib/nvidia-cuda-toolkit/bin/{crt,nvcc} ../bin
  mv usr/lib/nvidia-cuda-toolkit/bin/cicc ../nvvm/bin
  mv usr/lib/nvidia-cuda-toolkit/libdevice ../nvvm
  mv usr/lib/*/libcuda*.a ../lib64
  mv usr/include ..
  cat >../bin/nvcc.profile <<'PROFILE'
TOP = $(_HERE_)/..
NVVMIR_LIBRARY_DIR = $(TOP)/nvvm/libdevice
PATH += $(TOP)/nvvm/bin:$(_HERE_):
INCLUDES += "-I$(TOP)/include" $(_SPACE_)
LIBRARIES =+ $(_SPACE_) "-L$(TOP)/lib64"
PROFILE
  cd "$folder" && rm -rf "$work"
}

# fetched NAME COMMAND ARGUMENT... prints the cache's folder NAME, which `COMMAND FOLDER ARGUMENT...` fills once.
fetched() (
  set -e
  folder=$user_cache/$1
  mkdir -p "$user_cache"
  exec 9>"$folder.lock"
  flock 9
  if [[ ! -e $folder/complete ]]; then
    say "Fetching into $folder"
    rm -rf "$folder"
    "$2" "$folder" "${@:3}" >&2
    touch "$folder/complete"
  fi
  echo "$folder"
)

# nvcc_of VERSION prints the path of that toolkit's compiler, preferring one that is installed.
nvcc_of() (
  set -e
  for nvcc in "$(command -v nvcc)" "/usr/local/cuda-$1/bin/nvcc"; do
    if [[ $("$nvcc" --version 2>/dev/null) == *"release $1,"* ]]; then echo "$nvcc" && return; fi
  done
  if [[ $1 == 11.8 ]]; then
    folder=$(fetched "cuda-$1" from_debian)
  else
    folder=$(fetched "cuda-$1" from_conda_forge "$1" cuda-nvcc-impl cuda-cudart-static)
  fi
  echo "$folder/bin/nvcc"
)

# check_binary OPTION... FILE... runs binary_checks.py. The disassembler is 12.9's, which reads 5.0 to Blackwell.
check_binary() {
  local tools
  tools=$(fetched cuda-disassembler from_conda_forge 12.9 cuda-cuobjdump cuda-nvdisasm)
  PATH=$tools/bin:$PATH "$system_python" scripts/lib/binary_checks.py "$@"
}

# build_with FOLDER VERSION TARGETS TESTS GOAL... builds CMake's GOALs with warnings as errors. TESTS is ON or OFF.
build_with() {
  local folder=$1 nvcc cuda=(-DUNSPOOL_CUDA=OFF)
  if [[ $2 != none ]]; then
    if [[ $2 == 11.* ]] && ! command -v g++-11 >/dev/null; then install_packages g++-11; fi
    nvcc=$(nvcc_of "$2")
    cuda=(-DUNSPOOL_CUDA=ON "-DCMAKE_CUDA_COMPILER=$nvcc" "-DCMAKE_CUDA_ARCHITECTURES=$3")
  fi
  cmake --preset release -B "$folder" --log-level=WARNING -DUNSPOOL_WERROR=ON "-DUNSPOOL_TESTS=$4" "${cuda[@]}"
  # As in the presets, so that host objects are compiled once for all toolkits.
  CCACHE_BASEDIR=$PWD CCACHE_NOHASHDIR=1 cmake --build "$folder" --target "${@:5}"
}
