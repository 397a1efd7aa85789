# Every build asks for the commit, and only this one file is compiled again when the answer changes. Configuring asks
# too, for clang-tidy.
set(commit_file ${CMAKE_CURRENT_BINARY_DIR}/commit.cpp)
set(write_commit
  ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR} -DOUTPUT=${commit_file} -P ${PROJECT_SOURCE_DIR}/cmake/Commit.cmake)
execute_process(COMMAND ${write_commit})
add_custom_target(unspool_find_commit COMMAND ${write_commit} BYPRODUCTS ${commit_file} VERBATIM)
add_library(unspool_commit STATIC ${commit_file})
unspool_source_settings(unspool_commit)
add_dependencies(unspool_commit unspool_find_commit)

unspool_find_sources(sources)
add_executable(unspool_cli ${sources})
set_target_properties(unspool_cli PROPERTIES OUTPUT_NAME unspool)
unspool_source_settings(unspool_cli)
unspool_allow_unity(unspool_cli)
target_link_libraries(unspool_cli
  PRIVATE unspool unspool_commit unspool_doctor unspool_server CLI11::CLI11 fmt::fmt PkgConfig::rapidjson
          PkgConfig::edit PkgConfig::icu PkgConfig::utf8proc ${CSV_LIBRARY} Threads::Threads)
target_include_directories(unspool_cli SYSTEM PRIVATE ${CSV_INCLUDE_DIR})

unspool_optimise_lightly(arguments.cpp)
unspool_optimise_lightly(text_arguments.cpp)

# The program writes its own completion scripts.
function(unspool_install_completion shell path)
  set(script ${CMAKE_CURRENT_BINARY_DIR}/completion.${shell})
  add_custom_command(TARGET unspool_cli POST_BUILD COMMAND unspool_cli completion ${shell} > ${script}
    BYPRODUCTS ${script} VERBATIM)
  cmake_path(GET path PARENT_PATH folder)
  cmake_path(GET path FILENAME name)
  install(FILES ${script} DESTINATION ${CMAKE_INSTALL_DATADIR}/${folder} RENAME ${name} COMPONENT cli)
endfunction()

if(UNSPOOL_INSTALL)
  install(TARGETS unspool_cli COMPONENT cli)
  if(NOT CMAKE_CROSSCOMPILING)
    unspool_install_completion(bash bash-completion/completions/unspool)
    unspool_install_completion(zsh zsh/vendor-completions/_unspool)
    unspool_install_completion(fish fish/vendor_completions.d/unspool.fish)
  endif()
endif()
