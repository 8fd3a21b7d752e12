snug_test(tokenizer_test SOURCES tokenizer_test.cpp LIBRARIES snug_tokenizer)
