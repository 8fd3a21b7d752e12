snug_library(snug_generation SOURCES generator.cpp sample.cpp sample_text.cpp sampler.cpp PUBLIC snug_weights)
