foreach(folder base gpu checkpoint text program models backend decoding scheduler engine cli)
  add_subdirectory(${folder})
endforeach()
