snug_library(snug_objectives SOURCES dpo.cpp head_chunks.cpp next_token.cpp PUBLIC snug_graph)
