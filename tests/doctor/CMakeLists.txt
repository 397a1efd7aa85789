unspool_test(doctor SOURCES doctor_test.cpp LINK unspool_doctor unspool)

add_library(fake_driver SHARED fake_driver.cpp)
set_target_properties(fake_driver PROPERTIES
  OUTPUT_NAME cuda SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/fake_driver)
