add_subdirectory(protocols)
unspool_library(server PUBLIC unspool_protocols PRIVATE unspool_base Boost::headers OpenSSL::Crypto Threads::Threads)

file(GLOB page CONFIGURE_DEPENDS page/*.html page/*.css page/*.js page/*.svg)
unspool_embed(embedded/page_files.inc ${page})
target_include_directories(unspool_server PRIVATE ${CMAKE_CURRENT_BINARY_DIR})

# Asio's fences order nothing that the server shares, so ThreadSanitizer need not see them.
if(UNSPOOL_SANITIZE_THREADS)
  target_compile_options(unspool_server PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-tsan>)
endif()
