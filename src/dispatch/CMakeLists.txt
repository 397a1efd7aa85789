# The primitives for types that are known only at run time, as Python and C call them. tests/c_api builds the same files
# for the host harness.
file(GLOB sources CONFIGURE_DEPENDS *.cpp *.cu)
set_property(GLOBAL PROPERTY UNSPOOL_DISPATCH_SOURCES ${sources})

if(UNSPOOL_HAS_CUDA)
  add_library(unspool_dispatch STATIC ${sources})
  unspool_source_settings(unspool_dispatch)
  set_target_properties(unspool_dispatch PROPERTIES CXX_VISIBILITY_PRESET hidden CUDA_VISIBILITY_PRESET hidden)
  target_link_libraries(unspool_dispatch PUBLIC unspool::gpu)
endif()
