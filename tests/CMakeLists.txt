find_package(GTest REQUIRED)
find_package(rapidcheck REQUIRED)

# unspool_test(NAME SOURCES files... LINK targets...) makes the GoogleTest program NAME_test, and one CTest entry.
function(unspool_test name)
  cmake_parse_arguments(arg "" "" "SOURCES;LINK" ${ARGN})
  add_executable(${name}_test ${arg_SOURCES})
  unspool_test_settings(${name}_test)
  target_link_libraries(${name}_test PRIVATE ${arg_LINK} GTest::gmock GTest::gtest_main)
  add_test(NAME ${name} COMMAND ${name}_test --gtest_brief=1 WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  # The limit is for a hang. In CI a sanitized test shares its core with other stages.
  set_tests_properties(${name} PROPERTIES ENVIRONMENT "RC_PARAMS=seed=1" TIMEOUT 2400)
endfunction()

# Test bodies are not optimised: compiling them costs far more than running them.
function(unspool_test_settings target)
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  target_compile_options(${target} PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-O0>)
endfunction()

# unspool_omit_when_sanitized(NAME patterns...) leaves out slow tests whose use of memory others repeat.
function(unspool_omit_when_sanitized name)
  if(NOT UNSPOOL_SANITIZE)
    return()
  endif()
  get_property(environment TEST ${name} PROPERTY ENVIRONMENT)
  # What follows a filter's dash is left out.
  string(REGEX MATCH "GTEST_FILTER=[^;]*" filter "${environment};GTEST_FILTER=-")
  list(FILTER environment EXCLUDE REGEX "^GTEST_FILTER=")
  list(JOIN ARGN : patterns)
  set_property(TEST ${name} PROPERTY ENVIRONMENT ${environment} "${filter}:${patterns}")
endfunction()

# Adds each subfolder that has a CMakeLists.txt.
function(unspool_add_test_folders)
  file(GLOB folders CONFIGURE_DEPENDS */CMakeLists.txt)
  foreach(folder ${folders})
    get_filename_component(folder ${folder} DIRECTORY)
    add_subdirectory(${folder})
  endforeach()
endfunction()

include(gpu/Harness.cmake)
unspool_add_test_folders()
