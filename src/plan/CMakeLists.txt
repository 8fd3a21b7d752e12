snug_library(snug_plan
  SOURCES cards.cpp graph_segments.cpp plan.cpp planner.cpp summary.cpp timeline.cpp
          passes/graph_cache.cpp passes/lifetimes.cpp passes/mlp_tiles.cpp passes/packing.cpp passes/poison.cpp
          passes/recompute.cpp passes/sam.cpp passes/schedule.cpp passes/split_vocab.cpp passes/update.cpp
          passes/visits.cpp passes/waits.cpp passes/writer.cpp
          placement/activation_stager.cpp placement/disk_stager.cpp placement/gradient_zeroing.cpp
          placement/group_buffers.cpp placement/mover.cpp placement/parameter_stager.cpp placement/residencies.cpp
          search/bounds.cpp search/candidates.cpp search/group_costs.cpp search/ranges.cpp search/search.cpp
          search/visit_costs.cpp
  PUBLIC snug_graph)
