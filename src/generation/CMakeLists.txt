snug_library(snug_generation
  SOURCES generator.cpp loaded_model.cpp prompter.cpp sample.cpp sample_text.cpp sampler.cpp
  PUBLIC snug_weights)
