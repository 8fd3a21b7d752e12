snug_find(CURL libcurl4-openssl-dev)
snug_find(OpenSSL libssl-dev COMPONENTS Crypto)

snug_library(snug_store
  SOURCES adapter_folder.cpp checkpoint.cpp draft_folder.cpp event_file.cpp http.cpp hub.cpp hub_cache.cpp hub_client.cpp
          hub_datasets.cpp hub_settings.cpp model_folder.cpp safetensors.cpp stored_nf4.cpp user_files.cpp
  PUBLIC snug_base PRIVATE CURL::libcurl OpenSSL::Crypto)
