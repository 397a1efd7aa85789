unspool_library(doctor PUBLIC unspool_base PRIVATE unspool ${CMAKE_DL_LIBS})

# Optimising the JSON library would take longer than all the rest of this folder.
set_source_files_properties(json.cpp PROPERTIES COMPILE_OPTIONS -O0)
