#include "runtime/mpi_collectives.hpp"

#include <cstring>

#include "base/units.hpp"
#include "runtime/mpi_wait.hpp"

namespace snug {
namespace {

// MPI counts in `int`, and takes room for a copy of what it reduces: outside the plan, so it must stay small.
constexpr int64_t kPieceBytes = 4 * kMiB;

template <class Move>
void in_pieces(int64_t bytes, DType dtype, const Move& move) {
  for (int64_t at = 0; at < bytes; at += kPieceBytes) {
    move(at, static_cast<int>(std::min(kPieceBytes, bytes - at) / size_of(dtype)));
  }
}

MPI_Datatype type_of(DType dtype) {
  return dtype == DType::bf16 ? MPI_UINT16_T : dtype == DType::f32 ? MPI_FLOAT : MPI_DOUBLE;
}

// As in NCCL, each sum of two is rounded. MPI fixes the signature.
void add_bf16(void* terms, void* sums, int* count, MPI_Datatype* /*type*/) {  // NOLINT(readability-non-const-parameter)
  auto* sum = static_cast<Bf16*>(sums);
  std::transform(sum, sum + *count, static_cast<const Bf16*>(terms), sum,
                 [](Bf16 a, Bf16 b) { return to_bf16(to_float(a) + to_float(b)); });
}

}  // namespace

MpiCollectives::MpiCollectives(const World& world) : rank_(world.rank()), size_(world.size()) {
  if (size_ == 1) return;
  meet_asleep(MPI_COMM_WORLD);
  MPI_Comm_dup(MPI_COMM_WORLD, &ranks_);
  MPI_Op_create(add_bf16, 1, &bf16_sum_);
}

void MpiCollectives::run(const Op& op, const Addresses& at) const {
  ensure(is_collective(op), "MPI was given an op that is no collective");
  if (size_ > 1) meet_asleep(ranks_);
  if (const auto* sum = std::get_if<op::AllReduce<>>(&op)) {
    if (size_ == 1) return;
    in_pieces(sum->data.bytes, sum->data.dtype, [&](int64_t from, int count) {
      MPI_Allreduce(MPI_IN_PLACE, at(sum->data).bytes + from, count, type_of(sum->data.dtype), sum_of(sum->data.dtype),
                    ranks_);
    });
  } else if (const auto* scatter = std::get_if<op::ReduceScatter<>>(&op)) {
    if (size_ == 1) return void(std::memcpy(at(scatter->part), at(scatter->whole), scatter->part.bytes));
    in_pieces(scatter->part.bytes, scatter->part.dtype, [&](int64_t from, int count) {
      for (int owner = 0; owner < size_; ++owner) {
        MPI_Reduce(at(scatter->whole).bytes + owner * scatter->part.bytes + from, at(scatter->part).bytes + from, count,
                   type_of(scatter->part.dtype), sum_of(scatter->part.dtype), owner, ranks_);
      }
    });
  } else {
    const auto& gather = std::get<op::AllGather<>>(op);
    std::byte* whole = at(gather.whole);
    std::memcpy(whole + rank_ * gather.part.bytes, at(gather.part), gather.part.bytes);
    if (size_ == 1) return;
    in_pieces(gather.part.bytes, DType::bytes, [&](int64_t from, int count) {
      for (int owner = 0; owner < size_; ++owner)
        MPI_Bcast(whole + owner * gather.part.bytes + from, count, MPI_BYTE, owner, ranks_);
    });
  }
}

}  // namespace snug
