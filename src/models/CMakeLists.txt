file(GLOB families CONFIGURE_DEPENDS families/*.cpp)
snug_library(snug_models
  SOURCES decoder.cpp decoder_family.cpp hf_config.cpp model.cpp rope_settings.cpp ${families}
  PUBLIC snug_graph snug_config)
