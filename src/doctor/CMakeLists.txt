unspool_library(doctor PUBLIC unspool_base PRIVATE unspool ${CMAKE_DL_LIBS})

unspool_optimise_lightly(json.cpp)
