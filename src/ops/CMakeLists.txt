snug_library(snug_ops SOURCES op.cpp PUBLIC snug_base)
