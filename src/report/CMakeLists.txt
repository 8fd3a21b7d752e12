embed(report_source.hpp page/report.html page/theme.css page/report.css page/elements.js page/plot.js page/report.js)

snug_library(snug_report SOURCES fill_page.cpp growing_file.cpp run_report.cpp thinning.cpp
  PUBLIC snug_config PRIVATE snug_store)
target_include_directories(snug_report PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
