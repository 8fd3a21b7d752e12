snug_test(store_test SOURCES store_test.cpp LIBRARIES snug_store)
snug_test(hub_test SOURCES event_file_test.cpp hub_test.cpp LIBRARIES snug_store)
snug_test(hub_datasets_test SOURCES hub_datasets_test.cpp LIBRARIES snug_store)
