snug_test(report_test SOURCES report_test.cpp LIBRARIES snug_test_support snug_report)
