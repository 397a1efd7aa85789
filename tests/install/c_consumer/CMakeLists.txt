# A user's project in C. examples/c/generate.c is copied beside it.
cmake_minimum_required(VERSION 3.22)
project(c_consumer LANGUAGES C)

find_package(unspool 0.1 REQUIRED COMPONENTS engine)
add_executable(generate generate.c)
target_link_libraries(generate PRIVATE unspool::unspool)
