snug_library(snug_weights
  SOURCES adapters.cpp base_model.cpp model_files.cpp model_state.cpp nf4.cpp optimizer_file.cpp rounding.cpp
          side_files.cpp starting_weights.cpp streamed_weights.cpp unlearned_rows.cpp
  PUBLIC snug_job
  PRIVATE snug_cpu_kernels)
