# shellcheck shell=bash
# Source it after common.sh.

# make_packages BUILD FOLDER writes the .deb and the tarball of a finished build into FOLDER.
make_packages() {
  install_packages package
  cpack --config "$1/CPackConfig.cmake" -B "$1/packages" -D "CPACK_OUTPUT_FILE_PREFIX=$(realpath -m "$2")"
}
