unspool_primitive_test(gemm PARTS gemm SOURCES gemm_test.cpp)
