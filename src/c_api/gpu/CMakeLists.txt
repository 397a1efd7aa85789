# Every build has the calls of a build without CUDA, so that every build tests them.
add_library(unspool_c_api_gpu_absent STATIC absent.cpp)
unspool_source_settings(unspool_c_api_gpu_absent)
target_link_libraries(unspool_c_api_gpu_absent PUBLIC unspool_c_api)

if(UNSPOOL_HAS_CUDA)
  add_library(unspool_c_api_gpu STATIC primitives.cpp)
  unspool_source_settings(unspool_c_api_gpu)
  target_link_libraries(unspool_c_api_gpu PUBLIC unspool_c_api PRIVATE unspool_dispatch)
else()
  add_library(unspool_c_api_gpu ALIAS unspool_c_api_gpu_absent)
endif()
