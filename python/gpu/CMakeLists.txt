# The extension unspool._gpu.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
unspool_extension(_gpu ${sources})
set_target_properties(_gpu PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
target_include_directories(_gpu PRIVATE ../src)  # for gil.h
target_include_directories(_gpu SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
