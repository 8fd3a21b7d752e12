snug_library(snug_tune
  SOURCES attempt.cpp candidates.cpp contests.cpp known_answer.cpp program.cpp timing.cpp tuning.cpp verdict_cache.cpp verdicts.cpp
          worker.cpp
  PUBLIC snug_config snug_runtime)
