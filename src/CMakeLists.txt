foreach(folder base gpu dispatch checkpoint tokenizer jinja prompt program models backend request decoding scheduler
    engine c_api doctor server cli)
  add_subdirectory(${folder})
endforeach()
