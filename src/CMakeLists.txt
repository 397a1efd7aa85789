foreach(folder base gpu checkpoint text program models backend decoding scheduler engine doctor cli)
  add_subdirectory(${folder})
endforeach()
