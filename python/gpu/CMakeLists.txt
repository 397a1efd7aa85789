# The extension unspool._gpu. Its kernels are a library apart, since nanobind's flags are not meant for nvcc.
add_library(unspool_python_kernels STATIC kernels.cu)
unspool_source_settings(unspool_python_kernels)
set_target_properties(unspool_python_kernels PROPERTIES CUDA_VISIBILITY_PRESET hidden)
target_link_libraries(unspool_python_kernels PUBLIC unspool::gpu)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
unspool_extension(_gpu ${sources})
set_target_properties(_gpu PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
target_include_directories(_gpu PRIVATE ../src)  # for gil.h
target_link_libraries(_gpu PRIVATE unspool_python_kernels)
