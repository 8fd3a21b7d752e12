snug_test(export_test SOURCES export_test.cpp side_files_test.cpp user_files_test.cpp
  LIBRARIES snug_test_support snug_weights)
