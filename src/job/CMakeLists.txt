snug_library(snug_job
  SOURCES disk_space.cpp dry_run.cpp explanation.cpp fitting.cpp fp8.cpp job.cpp kernel_choice.cpp lora.cpp
          machine_rates.cpp nf4.cpp preferences.cpp ranks.cpp refusal.cpp setup.cpp tokenizer_match.cpp
  PUBLIC snug_data snug_models snug_objectives snug_optim snug_runtime snug_store snug_tune)
