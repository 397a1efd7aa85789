unspool_test(checkpoint SOURCES checkpoint_test.cpp gguf_file_test.cpp LINK unspool_checkpoint)

foreach(probe gguf_probe weight_probe)
  add_executable(${probe} ${probe}.cpp)
  unspool_source_settings(${probe})
  unspool_test_settings(${probe})
  target_link_libraries(${probe} PRIVATE unspool_checkpoint)
endforeach()
unspool_add_test_folders()
