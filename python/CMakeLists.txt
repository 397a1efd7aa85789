# The package `unspool`. In a build folder, python/ can go on PYTHONPATH. The install component `python` is the wheel.
find_package(Python 3.10 COMPONENTS Interpreter Development.Module)
if(NOT Python_FOUND)
  message(FATAL_ERROR "The Python package needs Python 3.10 or newer with its headers: apt-get install python3-dev")
endif()
# On Linux the stable ABI needs only the headers. FindPython has no target for it before CMake 3.26.
if(NOT TARGET Python::SABIModule)
  add_library(Python::SABIModule INTERFACE IMPORTED)
  target_link_libraries(Python::SABIModule INTERFACE Python::Module)
endif()

execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_folder OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
find_package(nanobind CONFIG QUIET HINTS ${nanobind_folder})
if(NOT nanobind_FOUND)
  message(FATAL_ERROR "The Python package needs nanobind: ${Python_EXECUTABLE} -m pip install nanobind")
endif()

set(UNSPOOL_PYTHON_PACKAGE ${CMAKE_CURRENT_BINARY_DIR}/unspool)
add_custom_target(unspool_python)
add_dependencies(unspool_python unspool_cli)

# unspool_extension(NAME sources...) makes the target NAME, which is the module unspool.NAME.
function(unspool_extension name)
  nanobind_add_module(${name} STABLE_ABI NB_STATIC NB_SUPPRESS_WARNINGS PROTECT_STACK NB_DOMAIN unspool ${ARGN})
  unspool_source_settings(${name})
  set_target_properties(${name} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${UNSPOOL_PYTHON_PACKAGE})
  # The process may hold another CUDA runtime, such as PyTorch's.
  target_link_options(${name} PRIVATE LINKER:--exclude-libs,ALL)
  add_dependencies(unspool_python ${name})
  install(TARGETS ${name} LIBRARY DESTINATION unspool COMPONENT python EXCLUDE_FROM_ALL)
endfunction()

file(GLOB sources CONFIGURE_DEPENDS src/*.cpp)
unspool_extension(_engine ${sources})
set_target_properties(_engine PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
target_compile_options(_engine PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)
target_link_libraries(_engine PRIVATE unspool unspool_server unspool_protocols unspool_base)

if(UNSPOOL_HAS_CUDA)
  add_subdirectory(gpu)
endif()

file(GLOB modules CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/unspool unspool/*)
list(REMOVE_ITEM modules __pycache__)
file(MAKE_DIRECTORY ${UNSPOOL_PYTHON_PACKAGE}/bin)
foreach(module ${modules})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/unspool/${module} ${UNSPOOL_PYTHON_PACKAGE}/${module} SYMBOLIC)
endforeach()
file(CREATE_LINK ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/unspool ${UNSPOOL_PYTHON_PACKAGE}/bin/unspool SYMBOLIC)

# Under pip, scikit-build-core takes these files itself.
if(NOT SKBUILD)
  install(DIRECTORY unspool DESTINATION . COMPONENT python EXCLUDE_FROM_ALL PATTERN __pycache__ EXCLUDE)
endif()
install(TARGETS unspool_cli RUNTIME DESTINATION unspool/bin COMPONENT python EXCLUDE_FROM_ALL)
