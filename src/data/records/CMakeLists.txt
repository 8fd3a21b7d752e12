snug_library(snug_records
  SOURCES arrow_records.cpp csv_header.cpp csv_records.cpp csv_row.cpp json_records.cpp json_value.cpp record_reader.cpp
          text_window.cpp
  PUBLIC snug_io PRIVATE ${CMAKE_DL_LIBS})

# Where the plug-in lies, from the executable's folder: in a build, and when installed.
file(RELATIVE_PATH installed ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR}/snug)
target_compile_definitions(snug_records
  PRIVATE SNUG_BUILT_PLUGINS="${CMAKE_INSTALL_LIBDIR}/snug" SNUG_INSTALLED_PLUGINS="${installed}")

if(SNUG_HAS_ARROW)
  add_library(snug_arrow MODULE arrow/batch_source.cpp arrow/plugin.cpp arrow/values.cpp)
  target_link_libraries(snug_arrow PRIVATE snug_options)
  set_target_properties(snug_arrow PROPERTIES CXX_VISIBILITY_PRESET hidden)
  snug_link_arrow(snug_arrow)
  add_dependencies(snug_records snug_arrow)
endif()
