foreach(folder base gpu checkpoint tokenizer jinja prompt program models backend request decoding scheduler engine
    doctor server cli)
  add_subdirectory(${folder})
endforeach()
