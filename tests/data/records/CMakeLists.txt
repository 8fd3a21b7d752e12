snug_test(records_test
  SOURCES arrow_test.cpp compression_test.cpp csv_test.cpp formats_test.cpp json_test.cpp records_support.cpp
  LIBRARIES snug_records)
target_compile_definitions(records_test PRIVATE SNUG_HAS_ARROW=$<BOOL:${SNUG_HAS_ARROW}>)
