snug_library(snug_weights
  SOURCES adapters.cpp base_model.cpp model_files.cpp model_state.cpp starting_weights.cpp
  PUBLIC snug_job
  PRIVATE snug_cpu_kernels)
