snug_test(plan_test OPTIMISED
  SOURCES checker.cpp checker_test.cpp dtype_test.cpp overlap_test.cpp property_test.cpp replay.cpp graph_segments_test.cpp
    targets_test.cpp timeline_test.cpp traffic_test.cpp workload.cpp
  LIBRARIES snug_models snug_optim snug_objectives snug_runtime)
