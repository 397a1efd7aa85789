file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(unspool_cli ${sources})
set_target_properties(unspool_cli PROPERTIES OUTPUT_NAME unspool)
unspool_source_settings(unspool_cli)
unspool_allow_unity(unspool_cli)
target_link_libraries(unspool_cli
  PRIVATE unspool unspool_doctor unspool_server CLI11::CLI11 fmt::fmt PkgConfig::utf8proc Threads::Threads)

unspool_optimise_lightly(arguments.cpp)
