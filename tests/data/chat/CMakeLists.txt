snug_test(chat_test SOURCES chat_test.cpp jinja_test.cpp LIBRARIES snug_chat)

add_executable(apply_template apply_template.cpp)
target_link_libraries(apply_template PRIVATE snug_chat)
target_compile_options(apply_template PRIVATE -O0)
set_target_properties(apply_template PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
