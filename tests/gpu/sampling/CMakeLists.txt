unspool_primitive_test(sampling PARTS sampling SOURCES sampling_test.cpp)
# The oracle is the back ends' plain rule.
foreach(test sampling_on_harness_test sampling_test)
  if(TARGET ${test})
    target_link_libraries(${test} PRIVATE unspool_backend)
  endif()
endforeach()
