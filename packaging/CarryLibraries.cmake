# Runs at install time. Copies the shared libraries that PROGRAM and LIBRARY need into FOLDER, and makes every file find
# them there by a relative path. All arguments are relative to the prefix.
function(unspool_carry_libraries)
  cmake_parse_arguments(arg "" "PROGRAM;LIBRARY;FOLDER;LICENCES" "" ${ARGN})
  foreach(name PROGRAM LIBRARY FOLDER LICENCES)
    get_filename_component(${name} "$ENV{DESTDIR}${CMAKE_INSTALL_PREFIX}/${arg_${name}}" ABSOLUTE)
  endforeach()
  find_program(patchelf patchelf)
  if(NOT patchelf)
    message(FATAL_ERROR "The tarball needs patchelf. Install it, or make only the .deb, with cpack -G DEB.")
  endif()

  # The C and C++ runtimes stay the system's: NVIDIA's driver and a user's own code run on them too.
  file(GET_RUNTIME_DEPENDENCIES EXECUTABLES "${PROGRAM}" LIBRARIES "${LIBRARY}" RESOLVED_DEPENDENCIES_VAR needed
    PRE_EXCLUDE_REGEXES "^ld-linux" "^lib(c|dl|gcc_s|m|pthread|resolv|rt|stdc\\+\\+)\\.so")
  file(MAKE_DIRECTORY "${FOLDER}" "${LICENCES}")
  set(files "${PROGRAM}" "${LIBRARY}")
  foreach(library IN LISTS needed)
    get_filename_component(name "${library}" NAME)
    file(COPY_FILE "${library}" "${FOLDER}/${name}")
    list(APPEND files "${FOLDER}/${name}")
    unspool_carry_licence("${library}" "${LICENCES}")
  endforeach()

  foreach(file IN LISTS files)
    get_filename_component(origin "${file}" DIRECTORY)
    file(RELATIVE_PATH way "${origin}" "${FOLDER}")
    execute_process(COMMAND "${patchelf}" --set-rpath "$ORIGIN/${way}" "${file}" COMMAND_ERROR_IS_FATAL ANY)
  endforeach()
endfunction()

# Copies the copyright file of the Debian package that holds `library`, under that package's name and version.
function(unspool_carry_licence library folder)
  file(REAL_PATH "${library}" library)
  # dpkg knows some files under /lib and others under /usr/lib.
  string(REGEX REPLACE "^/usr" "" path "${library}")
  execute_process(COMMAND dpkg-query --search "${path}" "/usr${path}" OUTPUT_VARIABLE owner ERROR_QUIET)
  string(REGEX MATCH "^[^:]+" package "${owner}")
  if(NOT EXISTS "/usr/share/doc/${package}/copyright")
    message(WARNING "No licence was found for ${library}. Add it before you pass the tarball on.")
    return()
  endif()
  string(REGEX MATCH "^[^ ]+[^: ]" instance "${owner}")
  execute_process(COMMAND dpkg-query --show "--showformat=\${Version}" "${instance}" OUTPUT_VARIABLE version)
  string(REGEX REPLACE "^[0-9]+:" "" version "${version}")
  file(COPY_FILE "/usr/share/doc/${package}/copyright" "${folder}/${package}_${version}")
endfunction()
