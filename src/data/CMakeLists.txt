foreach(folder io records tokenizer chat)
  add_subdirectory(${folder})
endforeach()

snug_library(snug_data
  SOURCES batches.cpp checked_file.cpp choose_files.cpp corpus.cpp io/find_files.cpp overlap.cpp packed_rows.cpp
          token_cache.cpp token_file.cpp document_encoder.cpp
          data_files.cpp dataset.cpp preview.cpp records/columns.cpp records/messages.cpp records/rows.cpp
          records/shared_prompt.cpp pair_batches.cpp row_cutter.cpp row_encoder.cpp row_files.cpp stored_pairs.cpp
  PUBLIC snug_chat snug_config snug_records snug_tokenizer
  PRIVATE snug_store)
