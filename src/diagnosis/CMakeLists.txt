snug_library(snug_diagnosis SOURCES bench.cpp leak_check.cpp measured_rates.cpp output_probe.cpp profile.cpp PUBLIC snug_train)
