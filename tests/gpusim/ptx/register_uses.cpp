// Finds the statements that name a register which a wgmma may hold, so that only they pay for the check.
#include <algorithm>
#include <utility>

#include "gpusim/ptx/decoder.hpp"

namespace gpusim {

void Decoder::collect_registers(const Operand& operand, std::vector<Slot>& slots) {
  for (const Operand& item : operand.items) collect_registers(item, slots);
  if (operand.kind != Operand::kName) return;
  for (auto scope = scopes_.rbegin(); scope != scopes_.rend(); ++scope) {
    const auto found = scope->symbols.find(operand.name);
    if (found == scope->symbols.end()) continue;
    const Symbol& symbol = found->second;
    if (symbol.space == Space::kRegister && symbol.type.kind != Type::kPredicate) slots.push_back(symbol.place);
    return;
  }
}

void Decoder::note_register_use(size_t instruction) {
  if (!has_wgmma_ || opcode_ == "wgmma" || statement_->operands.empty()) return;
  RegisterUse use;
  for (size_t i = 0; i < operand_count(); ++i) collect_registers(operand(i), i == 0 ? use.written : use.read);
  use.is_copy = opcode_ == "mov" && operand(0).kind == Operand::kName && operand(1).kind != Operand::kList &&
                !use.written.empty();
  register_uses_.emplace_back(instruction, std::move(use));
}

void Decoder::watch_wgmma_registers() {
  std::vector<bool> watched(kernel_.register_words / kLanes);
  for (const Slot slot : kernel_.wgmma_registers) watched[slot / kLanes] = true;
  for (bool grew = true; std::exchange(grew, false);) {
    for (const auto& [instruction, use] : register_uses_) {
      if (!use.is_copy || use.read.empty()) continue;
      if (watched[use.read[0] / kLanes] == watched[use.written[0] / kLanes]) continue;
      grew = watched[use.read[0] / kLanes] = watched[use.written[0] / kLanes] = true;
    }
  }
  const auto is_other = [&](Slot slot) { return !watched[slot / kLanes]; };
  for (auto& [instruction, use] : register_uses_) {
    std::erase_if(use.read, is_other);
    std::erase_if(use.written, is_other);
    if (use.read.empty() && use.written.empty()) continue;
    kernel_.register_uses.push_back(std::move(use));
    kernel_.code[instruction].register_use = kernel_.register_uses.size();
  }
}

}  // namespace gpusim
