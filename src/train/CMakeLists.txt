# A library of its own, so that its fuzzer needs no kernels, planner or ranks.
snug_library(snug_run_record SOURCES run_record.cpp PUBLIC snug_base)

snug_library(snug_train
  SOURCES engine.cpp evaluate.cpp expert_metrics.cpp export_model.cpp exports.cpp metrics_log.cpp new_tokens.cpp
          progress.cpp references.cpp run_folder.cpp run_lock.cpp run_settings.cpp samples.cpp shared_read.cpp
          stop_request.cpp train.cpp training_loop.cpp
  PUBLIC snug_generation snug_report snug_run_record)
