foreach(folder records tokenizer chat)
  add_subdirectory(${folder})
endforeach()

snug_test(data_test SOURCES data_test.cpp folders_test.cpp pairs_test.cpp rows_test.cpp shapes_test.cpp LIBRARIES snug_data)
