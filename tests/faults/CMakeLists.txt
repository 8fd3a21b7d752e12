snug_test(faults_test SOURCES campaign_test.cpp LIBRARIES snug_test_support)
snug_test(refusals_test SOURCES refusals_test.cpp LIBRARIES snug_test_support)
