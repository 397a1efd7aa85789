# The choice of toolkit and targets alone, without CMake's compiler tests, so that stand-ins for the tools will do.
cmake_minimum_required(VERSION 3.22)
include(${CMAKE_CURRENT_LIST_DIR}/../../cmake/CudaToolkit.cmake)
unspool_choose_cuda()
message("targets=[${UNSPOOL_CUDA_TARGETS}] host=[${CMAKE_CUDA_HOST_COMPILER}]")
