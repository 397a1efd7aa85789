# A project of its own, which uses the installed package. It needs no nvcc.
cmake_minimum_required(VERSION 3.22)
project(primitives_example LANGUAGES CXX)

find_package(unspool REQUIRED)
add_executable(primitives_example main.cpp)
target_link_libraries(primitives_example PRIVATE unspool::gpu)
