#pragma once

#include <cuda_runtime_api.h>

#include <functional>

namespace snug {

// Captures what `enqueue` launches on the two streams, and returns a function that launches it all on `main`. Nothing
// runs meanwhile. If it throws, the streams take work as they did before.
std::function<void()> capture_graph(cudaStream_t main, cudaStream_t side, const std::function<void()>& enqueue);

}  // namespace snug
