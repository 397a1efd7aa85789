# cmake -DROOT=SOURCES -DOUTPUT=FILE -P Commit.cmake
# Finds the commit that the sources are from. An OUTPUT named *.cpp gets the function that says so, and any other the
# bare words. The file is touched only when they change.
cmake_minimum_required(VERSION 3.22)

# `git archive` fills this in.
set(commit "$Format:%H$")

find_program(git git)
if(EXISTS "${ROOT}/.git" AND git)
  # Without optional locks, a build never gets in the way of a commit.
  set(ask "${git}" --no-optional-locks -C "${ROOT}")
  execute_process(COMMAND ${ask} rev-parse HEAD OUTPUT_VARIABLE commit OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  execute_process(COMMAND ${ask} status --porcelain --untracked-files=no OUTPUT_VARIABLE changes ERROR_QUIET)
  if(changes)
    string(APPEND commit " (dirty)")
  endif()
elseif(EXISTS "${ROOT}/.commit")
  file(STRINGS "${ROOT}/.commit" commit LIMIT_COUNT 1)
endif()
if(NOT commit MATCHES "^[0-9a-f]+( \\(dirty\\))?$")
  set(commit unknown)
endif()

set(text "${commit}\n")
if(OUTPUT MATCHES "\\.cpp$")
  set(text "#include \"cli/commit.h\"\n\nconst char* unspool::cli::commit() { return \"${commit}\"; }\n")
endif()
file(CONFIGURE OUTPUT "${OUTPUT}" CONTENT "${text}" @ONLY)
