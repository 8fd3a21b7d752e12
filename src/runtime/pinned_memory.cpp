#include "runtime/pinned_memory.hpp"

#include <cuda_runtime_api.h>
#include <unistd.h>

#include <vector>

#include "base/log.hpp"
#include "base/units.hpp"
#include "runtime/host.hpp"

namespace snug {
namespace {

// Far below the known limits (500 MB under WSL 2), and large enough that splitting a copy costs nothing.
constexpr int64_t kLargestPiece = 64 * kMiB;

using Pieces = std::vector<std::span<std::byte>>;

Pieces pin_from_the_start(std::span<std::byte> memory) {
  Pieces pieces;
  int64_t pinned = 0;
  cudaError_t status = cudaSuccess;
  for (int64_t size = kLargestPiece; pinned < std::ssize(memory);) {
    const std::span piece = memory.subspan(pinned, std::min(size, std::ssize(memory) - pinned));
    status = cudaHostRegister(piece.data(), piece.size(), cudaHostRegisterDefault);
    if (status == cudaSuccess) {
      pieces.push_back(piece);
      pinned += std::ssize(piece);
      continue;
    }
    cudaGetLastError();  // or the next launch would report it
    // The first bytes hold the batch, so they are worth a smaller piece. Two pieces cannot share a page.
    const int64_t page = getpagesize();
    size = std::ssize(piece) / 2 / page * page;
    if (!pieces.empty() || size == 0) break;
  }
  if (status == cudaSuccess) return pieces;

  // The driver and NCCL pin memory of their own later.
  if (pinned > kLargestPiece) {
    cudaHostUnregister(pieces.back().data());
    pinned -= std::ssize(pieces.back());
    pieces.pop_back();
  }
  log::warn(
      "could not pin {} of the {} of host memory that the card copies ({}), so those copies will not overlap the "
      "compute. A lower memory.host_budget may help; WSL 2 pins little.",
      format_bytes(std::ssize(memory) - pinned), format_bytes(std::ssize(memory)), cudaGetErrorString(status));
  return pieces;
}

uintptr_t end_of(std::span<std::byte> piece) { return reinterpret_cast<uintptr_t>(piece.data()) + piece.size(); }

}  // namespace

Memory PinnedMemory::allocate(int64_t bytes) {
  Memory pages = allocate_host(bytes);
  const Pieces pieces = pin_from_the_start({pages.get(), static_cast<size_t>(bytes)});
  for (const std::span piece : pieces) edges_.insert(end_of(piece));
  return {pages.release(), [this, pieces, unmap = pages.get_deleter()](std::byte* start) {
            for (const std::span piece : pieces) {
              cudaHostUnregister(piece.data());
              edges_.erase(end_of(piece));
            }
            unmap(start);
          }};
}

int64_t PinnedMemory::bytes_to_edge(const void* start, int64_t bytes) const {
  const auto address = reinterpret_cast<uintptr_t>(start);
  const auto edge = edges_.upper_bound(address);
  return edge == edges_.end() ? bytes : std::min(bytes, static_cast<int64_t>(*edge - address));
}

}  // namespace snug
