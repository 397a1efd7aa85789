foreach(folder base gpu checkpoint text program models backend decoding scheduler engine doctor server cli)
  add_subdirectory(${folder})
endforeach()
