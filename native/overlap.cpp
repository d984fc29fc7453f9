#include "overlap.h"

#include "staging.h"

namespace sonant {

Overlap::Overlap(std::span<const Op> ops, const Forward& forward, Device& host)
    : ops_(ops), host_(host), forward_(forward, forward.device.solo(0)), claims_(host.threads) {
  for (size_t index = 0; index < ops.size(); index++) {
    const Linear* op = std::get_if<Linear>(&ops[index]);
    if (!op) continue;
    if (op->taps.count > 1 || op->taps.stride > 1 || forward.rows(op->out) > kMostRows) break;
    int first = matmuls_.empty() ? 0 : matmuls_.back().end_task;
    matmuls_.push_back({*op, index, first, first + divide_up(op->panels, kTaskPanels)});
  }
  for (int thread = 0; thread < host.threads; thread++) {
    claims_[thread].overlap = this;
    claims_[thread].resume = [](SideTask& side) { ((Claim&)side).overlap->resume((Claim&)side); };
    host.side_tasks[thread] = &claims_[thread];
  }
  prepare(0);
}

Overlap::~Overlap() { std::fill(host_.side_tasks.begin(), host_.side_tasks.end(), nullptr); }

void Overlap::prepare(size_t matmul) {
  try {
    if (matmul < matmuls_.size()) {
      for (; ops_run_ < matmuls_[matmul].index; ops_run_++) execute(ops_[ops_run_], forward_);
      const Linear& op = matmuls_[matmul].op;
      Stager stager(forward_, op.x, op.taps, op.format, op.norm, op.before);
      const char* staged = stager.stage_all();
      for (int row = 0; row < stager.rows(); row++)
        inputs_[row] = staged + row * stager.row_bytes();
      whole_ = whole_matmul(forward_, op, 1, 0);
      whole_.reading = Reading::side_by_side;  // The weights will be in cache.
    }
  } catch (const std::exception&) {
    matmul = matmuls_.size();  // A task must not throw. The op will fail again when run by itself.
  }
  current_ = matmul;
}

void Overlap::multiply(const Matmul& matmul, int task) const {
  std::span inputs(inputs_, forward_.rows(matmul.op.out));
  forward_.kernels.matmul(part_of(whole_, inputs, 0, task - matmul.first_task, kTaskPanels));
}

void Overlap::resume(Claim& claim) {
  if (claim.task >= 0) {
    if (claim.matmul == matmuls_.size() || claim.matmul != current_) return;
    multiply(matmuls_[claim.matmul], claim.task);
    if (++finished_ == matmuls_[claim.matmul].end_task) {
      ops_run_++;
      prepare(claim.matmul + 1);
    }
  }
  claim.task = claimed_++;
  for (; claim.matmul < matmuls_.size(); claim.matmul++) {
    const auto& [op, index, first_task, end_task] = matmuls_[claim.matmul];
    if (claim.task >= end_task) continue;
    int panel = (claim.task - first_task) * kTaskPanels;
    claim.ahead = op.weights + panel * op.panel_bytes;
    claim.end = op.weights + std::min(panel + kTaskPanels, op.panels) * op.panel_bytes;
    return;
  }
}

size_t Overlap::settle() {
  if (done()) return ops_run_;
  const Matmul& matmul = matmuls_[current_];
  for (const Claim& claim : claims_) {
    if (claim.task >= 0 && claim.matmul == current_) multiply(matmul, claim.task);
  }
  int first = std::min<int>(claimed_, matmul.end_task);
  host_.pool.run(matmul.end_task - first, [&](int task, int) { multiply(matmul, first + task); });
  return ops_run_ + 1;
}

}  // namespace sonant
