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
add_subdirectory(library)

# unspool_link_to_library(TARGET WAY) makes the target a part of the package. WAY leads from its folder to lib.
function(unspool_link_to_library target way)
  target_link_libraries(${target} PRIVATE unspool_python_library)
  set_property(TARGET ${target} APPEND PROPERTY INSTALL_RPATH $ORIGIN/${way})
  # This kind of path comes before LD_LIBRARY_PATH, which may lead to another libunspool.so.
  target_link_options(${target} PRIVATE LINKER:--disable-new-dtags)
  add_dependencies(unspool_python ${target})
endfunction()

# As files, since their targets would bring a second engine along. If a function is then missing, library/ must export
# it.
set(server $<TARGET_FILE:unspool_server> $<TARGET_FILE:unspool_protocols> unspool_base OpenSSL::Crypto Threads::Threads)

# unspool_extension(NAME sources...) makes the target NAME, which is the module unspool.NAME.
function(unspool_extension name)
  nanobind_add_module(${name} STABLE_ABI NB_STATIC NB_SUPPRESS_WARNINGS PROTECT_STACK NB_DOMAIN unspool ${ARGN})
  unspool_source_settings(${name})
  set_target_properties(${name} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${UNSPOOL_PYTHON_PACKAGE})
  # The process may hold other copies of what is linked in.
  target_link_options(${name} PRIVATE LINKER:--exclude-libs,ALL)
  unspool_link_to_library(${name} lib)
  install(TARGETS ${name} LIBRARY DESTINATION unspool COMPONENT python EXCLUDE_FROM_ALL)
endfunction()

file(GLOB sources CONFIGURE_DEPENDS src/*.cpp)
unspool_extension(_engine ${sources})
set_target_properties(_engine PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
target_compile_options(_engine PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)
target_link_libraries(_engine PRIVATE ${server})

# The command's own objects, linked again.
get_target_property(libraries unspool_cli LINK_LIBRARIES)
list(REMOVE_ITEM libraries unspool unspool_doctor unspool_server)
add_executable(unspool_python_cli $<TARGET_OBJECTS:unspool_cli>)
set_target_properties(unspool_python_cli PROPERTIES OUTPUT_NAME unspool LINKER_LANGUAGE CXX
  RUNTIME_OUTPUT_DIRECTORY ${UNSPOOL_PYTHON_PACKAGE}/bin)
target_link_libraries(unspool_python_cli PRIVATE $<TARGET_FILE:unspool_doctor> ${server} ${libraries} ${CMAKE_DL_LIBS})
unspool_link_to_library(unspool_python_cli ../lib)
install(TARGETS unspool_python_cli RUNTIME DESTINATION unspool/bin COMPONENT python EXCLUDE_FROM_ALL)
# Linking to a file does not ask for its target to be built.
add_dependencies(unspool_python_cli unspool_cli)
add_dependencies(_engine unspool_server)

if(UNSPOOL_HAS_CUDA)
  add_subdirectory(gpu)
endif()

file(GLOB modules CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/unspool unspool/*)
list(REMOVE_ITEM modules __pycache__)
foreach(module ${modules})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/unspool/${module} ${UNSPOOL_PYTHON_PACKAGE}/${module} SYMBOLIC)
endforeach()

# Under pip, scikit-build-core takes these files itself.
if(NOT SKBUILD)
  install(DIRECTORY unspool DESTINATION . COMPONENT python EXCLUDE_FROM_ALL PATTERN __pycache__ EXCLUDE)
endif()
