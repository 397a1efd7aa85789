# The primitives for types that are known only at run time, as Python and C call them. tests/c_api builds those that
# C needs for the host harness.
file(GLOB sources CONFIGURE_DEPENDS *.cpp *.cu)
set(for_c ${sources})
list(FILTER for_c EXCLUDE REGEX "/exported\\.cpp$")
set_property(GLOBAL PROPERTY UNSPOOL_DISPATCH_SOURCES ${for_c})

if(UNSPOOL_HAS_CUDA)
  add_library(unspool_dispatch STATIC ${sources})
  unspool_source_settings(unspool_dispatch)
  # The Python package's library exports the C++ files' functions.
  set_target_properties(unspool_dispatch PROPERTIES CUDA_VISIBILITY_PRESET hidden)
  target_link_libraries(unspool_dispatch PUBLIC unspool::gpu)
endif()
