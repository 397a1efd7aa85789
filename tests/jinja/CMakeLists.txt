unspool_test(jinja SOURCES render_test.cpp untrusted_test.cpp limits_test.cpp LINK unspool_jinja)

add_executable(jinja_probe jinja_probe.cpp)
unspool_source_settings(jinja_probe)
unspool_test_settings(jinja_probe)
target_link_libraries(jinja_probe PRIVATE unspool_jinja)
