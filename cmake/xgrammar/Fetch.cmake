# XGrammar is in no distribution. This sets UNSPOOL_XGRAMMAR_DIR to its source release, unpacked in the user's cache:
# with one folder for every clone and preset, ccache compiles it once.
set(UNSPOOL_XGRAMMAR_ARCHIVE "" CACHE FILEPATH "A copy of XGrammar's source release, for a build without a network")

function(unspool_fetch_xgrammar)
  set(pin ${PROJECT_SOURCE_DIR}/requirements/xgrammar.txt)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${pin})
  file(READ ${pin} text)
  string(REGEX MATCH "xgrammar==([0-9.]+) --hash=sha256:([0-9a-f]+)" _ "${text}")
  set(name xgrammar-${CMAKE_MATCH_1})
  set(hash ${CMAKE_MATCH_2})

  set(cache ${PROJECT_BINARY_DIR})
  if(IS_DIRECTORY "$ENV{XDG_CACHE_HOME}")
    set(cache $ENV{XDG_CACHE_HOME}/unspool)
  elseif(IS_DIRECTORY "$ENV{HOME}")
    set(cache $ENV{HOME}/.cache/unspool)
  endif()
  set(UNSPOOL_XGRAMMAR_DIR ${cache}/${name} CACHE INTERNAL "")
  file(LOCK ${cache}/${name}.lock GUARD FUNCTION)
  if(EXISTS ${cache}/${name})
    return()
  endif()

  set(scratch ${cache}/${name}.partial)
  file(REMOVE_RECURSE ${scratch})
  set(archive ${UNSPOOL_XGRAMMAR_ARCHIVE})
  if(NOT archive)
    message(STATUS "Fetching ${name}.tar.gz with pip")
    set(archive ${scratch}/${name}.tar.gz)
    find_program(UNSPOOL_PIP NAMES pip3 pip)
    # The PYTHONPATH of a wheel's isolated build hides pip from itself.
    execute_process(
      COMMAND ${CMAKE_COMMAND} -E env --unset=PYTHONPATH --unset=PYTHONNOUSERSITE
        ${UNSPOOL_PIP} download --quiet --no-deps --no-binary xgrammar --requirement ${pin} --dest ${scratch}
      RESULT_VARIABLE failed)
    if(failed)
      message(FATAL_ERROR "pip could not fetch ${name}.tar.gz. Install pip (python3-pip on Debian or Ubuntu), or give "
        "a copy of that file with -DUNSPOOL_XGRAMMAR_ARCHIVE=FILE")
    endif()
  endif()
  file(SHA256 ${archive} found)
  if(NOT found STREQUAL hash)
    message(FATAL_ERROR "${archive} is not ${name}.tar.gz: its SHA-256 is ${found}, and not ${hash}")
  endif()
  file(ARCHIVE_EXTRACT INPUT ${archive} DESTINATION ${scratch} PATTERNS ${name}/cpp ${name}/include ${name}/LICENSE
    ${name}/NOTICE ${name}/3rdparty/picojson ${name}/3rdparty/dlpack/include ${name}/3rdparty/dlpack/LICENSE)
  file(RENAME ${scratch}/${name} ${cache}/${name})
  file(REMOVE_RECURSE ${scratch})
endfunction()

unspool_fetch_xgrammar()
