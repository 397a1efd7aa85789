unspool_library(backend PUBLIC unspool_program)
add_subdirectory(reference)
add_subdirectory(cpu)
add_subdirectory(cuda)
