foreach(folder io records tokenizer chat)
  add_subdirectory(${folder})
endforeach()

snug_library(snug_data
  SOURCES batches.cpp checked_file.cpp corpus.cpp dataset.cpp document_encoder.cpp io/find_files.cpp overlap.cpp
          packed_rows.cpp row_files.cpp token_cache.cpp token_file.cpp
  PUBLIC snug_config snug_tokenizer)
