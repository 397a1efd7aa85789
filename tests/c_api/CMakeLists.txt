enable_language(C)
set(CMAKE_C_STANDARD 99)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_EXTENSIONS OFF)
set(warnings -Wall -Wextra -Wshadow -Wstrict-prototypes -pedantic $<$<BOOL:${UNSPOOL_WERROR}>:-Werror>)
add_compile_options("$<$<COMPILE_LANGUAGE:C>:${warnings}>")

unspool_test(c_api SOURCES c_api_test.cpp LINK unspool_c_api_gpu_absent)

get_property(dispatch GLOBAL PROPERTY UNSPOOL_DISPATCH_SOURCES)
unspool_harness_library(unspool_harness_c_api ${dispatch} ${PROJECT_SOURCE_DIR}/src/c_api/gpu/primitives.cpp
  ${PROJECT_SOURCE_DIR}/src/c_api/status.cpp)
set(parts top_k segmented_sort sort scan gemm sampling)
list(TRANSFORM parts PREPEND unspool_harness_)
target_link_libraries(unspool_harness_c_api PUBLIC ${parts})

# Makes the C99 program NAME_test. Its name cannot end in _on_harness, since it writes no report to keep.
function(unspool_c_primitives_test name)
  file(GLOB sources CONFIGURE_DEPENDS gpu/*.c gpu/*.cpp)
  add_executable(${name}_test ${sources})
  target_include_directories(${name}_test PRIVATE ${PROJECT_SOURCE_DIR}/include)
  target_link_libraries(${name}_test PRIVATE ${ARGN} m)
  add_test(NAME ${name} COMMAND ${name}_test)
  set_tests_properties(${name} PROPERTIES TIMEOUT 2400)
endfunction()

unspool_c_primitives_test(c_primitives_emulated unspool_harness_c_api)

if(UNSPOOL_INSTALL)
  # The primitives on host memory, for tests/julia.
  add_library(unspool_emulated MODULE $<TARGET_OBJECTS:unspool_harness_c_api>)
  set_target_properties(unspool_emulated PROPERTIES LINKER_LANGUAGE CXX)
  target_link_libraries(unspool_emulated PRIVATE unspool_harness_c_api)
endif()

if(UNSPOOL_INSTALL AND UNSPOOL_HAS_CUDA)
  # As a user's programs do, these have a CUDA runtime of their own beside the shared library's.
  unspool_c_primitives_test(c_primitives unspool_shared CUDA::cudart_static)
  set_tests_properties(c_primitives PROPERTIES SKIP_RETURN_CODE 77)

  add_executable(example_c_sort ${PROJECT_SOURCE_DIR}/examples/c/sort.c)
  target_include_directories(example_c_sort PRIVATE ${PROJECT_SOURCE_DIR}/include)
  target_link_libraries(example_c_sort PRIVATE unspool_shared CUDA::cudart_static)
endif()
