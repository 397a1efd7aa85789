# scripts/fuzz links the same readers to libFuzzer. Its entry points are compiled here too, so that they cannot rot.
add_executable(fuzz_mutate libfuzzer.cpp mutate.cpp readers.cpp)
unspool_source_settings(fuzz_mutate)
unspool_test_settings(fuzz_mutate)
unspool_allow_unity(fuzz_mutate)
target_link_libraries(fuzz_mutate PRIVATE unspool_checkpoint unspool_doctor unspool_jinja)
