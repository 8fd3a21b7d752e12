snug_library(snug_diagnosis SOURCES bench.cpp leak_check.cpp output_probe.cpp profile.cpp PUBLIC snug_train)
