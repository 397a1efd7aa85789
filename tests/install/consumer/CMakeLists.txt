# A user's project. examples/stream.cpp is copied beside it.
cmake_minimum_required(VERSION 3.22)
project(consumer LANGUAGES CXX)

if(COMPONENTS)
  find_package(unspool REQUIRED COMPONENTS ${COMPONENTS})
endif()

find_package(unspool 0.1 REQUIRED)
add_executable(stream stream.cpp)
target_link_libraries(stream PRIVATE unspool::unspool)
