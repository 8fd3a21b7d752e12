snug_library(snug_tune
  SOURCES candidates.cpp cases.cpp known_answer.cpp program.cpp result_cache.cpp results.cpp shrink.cpp timing.cpp
          trial.cpp tuning.cpp worker.cpp
  PUBLIC snug_runtime)
