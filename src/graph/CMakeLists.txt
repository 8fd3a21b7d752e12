snug_find(OpenMP libgomp1 COMPONENTS CXX)

snug_library(snug_graph
  SOURCES graph.cpp delta_net.cpp experts.cpp fp8.cpp fusion.cpp layers.cpp linear.cpp matvec.cpp nf4.cpp parameter.cpp
    parameter_group.cpp recorder.cpp token_rows.cpp
  PUBLIC snug_ops
  PRIVATE OpenMP::OpenMP_CXX)
