# unspool_embed(OUTPUT files...) writes OUTPUT, in the current build folder, as initialisers {"name", R"(text)"}.
# It runs when CMake configures, so that clang-tidy finds the file without a build.
function(unspool_embed output)
  set(initialisers "")
  foreach(file ${ARGN})
    file(READ ${file} text)
    get_filename_component(name ${file} NAME)
    string(APPEND initialisers "{\"${name}\", R\"embedded(${text})embedded\"},\n")
  endforeach()
  file(CONFIGURE OUTPUT ${output} CONTENT "@initialisers@" @ONLY)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${ARGN})
endfunction()
