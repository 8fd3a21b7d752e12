#include "runtime/mpi_collectives.hpp"

#include <cstring>

#include "base/overloaded.hpp"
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
  ensure(dtype == DType::f32 || dtype == DType::f64, "MPI sums only fp32 and fp64");
  return dtype == DType::f32 ? MPI_FLOAT : MPI_DOUBLE;
}

}  // namespace

struct MpiCollectives::Communicator {
  MPI_Comm ranks = MPI_COMM_NULL;
};

MpiCollectives::MpiCollectives(const World& world)
    : rank_(world.rank()), size_(world.size()), communicator_(std::make_unique<Communicator>()) {
  if (size_ == 1) return;
  meet_asleep(MPI_COMM_WORLD);
  MPI_Comm_dup(MPI_COMM_WORLD, &communicator_->ranks);
}

// Freeing a communicator is a collective, which a failing rank must not wait for. MPI_Finalize frees it.
MpiCollectives::~MpiCollectives() = default;

void MpiCollectives::run(const Op& op, const Addresses& at) const {
  MPI_Comm ranks = communicator_->ranks;
  if (size_ > 1) meet_asleep(ranks);
  const Overloaded collective{[&](const op::AllReduce<>& o) {
                                if (size_ == 1) return;
                                in_pieces(o.data.bytes, o.data.dtype, [&](int64_t from, int count) {
                                  MPI_Allreduce(MPI_IN_PLACE, at(o.data).bytes + from, count, type_of(o.data.dtype),
                                                MPI_SUM, ranks);
                                });
                              },
                              [&](const op::ReduceScatter<>& o) {
                                if (size_ == 1) return void(std::memcpy(at(o.part), at(o.whole), o.part.bytes));
                                in_pieces(o.part.bytes, o.part.dtype, [&](int64_t from, int count) {
                                  for (int owner = 0; owner < size_; ++owner) {
                                    MPI_Reduce(at(o.whole).bytes + owner * o.part.bytes + from, at(o.part).bytes + from,
                                               count, type_of(o.part.dtype), MPI_SUM, owner, ranks);
                                  }
                                });
                              },
                              [&](const op::AllGather<>& o) {
                                std::byte* whole = at(o.whole);
                                std::memcpy(whole + rank_ * o.part.bytes, at(o.part), o.part.bytes);
                                if (size_ == 1) return;
                                in_pieces(o.part.bytes, DType::bytes, [&](int64_t from, int count) {
                                  for (int owner = 0; owner < size_; ++owner)
                                    MPI_Bcast(whole + owner * o.part.bytes + from, count, MPI_BYTE, owner, ranks);
                                });
                              },
                              [](const auto&) { ensure(false, "MPI was given an op that is no collective"); }};
  std::visit(collective, op);
}

}  // namespace snug
