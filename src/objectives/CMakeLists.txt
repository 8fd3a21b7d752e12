snug_library(snug_objectives SOURCES next_token.cpp PUBLIC snug_graph)
