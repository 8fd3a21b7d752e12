#include "diagnosis/output_probe.hpp"

#include <utility>

#include "base/fingerprint.hpp"

namespace snug {

void OutputProbe::run(Stream stream, const Op& op, const Addresses& at) {
  if (const auto* head = std::get_if<op::VocabStatistics<>>(&op)) {
    hidden_.resize(head->hidden.bytes);
    hidden_rows_ = head->shape.rows;
    copy(hidden_.data(), at(head->hidden), head->hidden.bytes);
  } else if (const auto* loss = std::get_if<op::LossSum<>>(&op)) {
    std::vector<uint32_t> log_sum_exp(loss->rows);
    copy(log_sum_exp.data(), at(loss->log_sum_exp), loss->log_sum_exp.bytes);
    const int64_t row_bytes = std::ssize(hidden_) / hidden_rows_;
    const int64_t first = hidden_rows_ > loss->rows ? rank_ * loss->rows : 0;  // a split vocab takes all ranks' rows
    for (int64_t row = 0; row < loss->rows; ++row) {
      outputs_.push_back(fingerprint(&hidden_[(first + row) * row_bytes], row_bytes, log_sum_exp[row]));
    }
  }
  ForwardingDevice::run(stream, op, at);
}

std::vector<uint64_t> OutputProbe::take_outputs() { return std::exchange(outputs_, {}); }

}  // namespace snug
