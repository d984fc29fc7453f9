// Products and convolutions, with each output summed directly.
#include "staging.h"

namespace sonant {
namespace {

// A block of output rows, and where their inputs are.
struct RowBlock {
  RowBlock(const Forward& forward, const Linear& op, const Stager& stager, int begin, int end)
      : begin(begin), count(end - begin) {
    int sequence = forward.sequence_of(op.out, begin);
    for (int row = begin; row < end; row++) {
      if (sequence + 1 < forward.size() && row >= forward.first_row(op.out, sequence + 1))
        sequence++;
      first_taps[row - begin] = stager.first_tap(sequence, row);
    }
  }

  void locate(const char* staged, int first_staged, size_t bytes) {
    row_bytes = bytes;
    for (int i = 0; i < count; i++) inputs[i] = staged + (first_taps[i] - first_staged) * bytes;
  }

  int begin, count;
  int first_taps[kTaskRows];
  const char* inputs[kTaskRows];
  size_t row_bytes = 0;
};

// Narrower groups of panels give every thread a few tasks when a matmul is small.
int panels_per_task(const Linear& op, int blocks, int threads) {
  int panels = kTaskPanels, fewest = op.gated ? 2 : 1;
  while (panels > fewest && blocks * op.panels < 2 * threads * panels) panels /= 2;
  return panels;
}

void multiply_directly(const Linear& op, Forward& forward) {
  constexpr size_t kCachedWeightBytes = 700 << 10;
  Stager stager(forward, op.x, op.taps, op.format, op.norm, op.before);
  Pool& pool = forward.device.pool;
  int rows = forward.rows(op.out), height = block_height(forward, rows);
  int blocks = divide_up(rows, height), width = panels_per_task(op, blocks, pool.threads());
  int groups = divide_up(op.panels, width);
  auto block_at = [&](int index) {
    return RowBlock(forward, op, stager, index * height, std::min(rows, (index + 1) * height));
  };
  auto multiply = [&](const RowBlock& block, int group) {
    std::span rows(block.inputs, block.count);
    TaskInputs inputs{rows, op.taps.count, op.taps.dilation * block.row_bytes, stager.depth()};
    forward.kernels.matmul(matmul_task(forward, op, inputs, block.begin, group, width));
  };

  size_t bytes = stager.row_bytes(), weight_bytes = op.panels * op.panel_bytes;
  // Threads divide either the rows or the weights, and each reads all of the other.
  bool by_rows = rows * bytes > weight_bytes;
  bool balanced = blocks >= 3 * pool.threads() || blocks % pool.threads() == 0;
  if (by_rows && balanced && weight_bytes <= kCachedWeightBytes && !stager.is_needless()) {
    // Each task stages its own rows and uses them while they are still in its cache.
    int sequences = std::min(forward.size(), height);
    size_t room = whole_lines((height * op.taps.stride + sequences * op.taps.context()) * bytes);
    char* staging = forward.device.staging.reserve(room * pool.threads());
    pool.prefetch_when_idle(op.next_weights);
    pool.run(blocks, [&](int index, int thread) {
      RowBlock block = block_at(index);
      int first = block.first_taps[0], last = block.first_taps[block.count - 1];
      stager.stage(first, last + op.taps.context() + op.taps.stride, staging + thread * room,
                   thread);
      block.locate(staging + thread * room, first, bytes);
      for (int group = 0; group < groups; group++) multiply(block, group);
    });
  } else {
    const char* staged =
        stager.is_needless() ? (const char*)forward.row(op.x, 0) : stager.stage_all();
    if (stager.is_needless()) bytes = sizeof(float) * op.x.stride;
    pool.prefetch_when_idle(op.next_weights);
    pool.run(blocks * groups, [&](int task, int) {
      RowBlock block = block_at(by_rows ? task / groups : task % blocks);
      block.locate(staged, 0, bytes);
      multiply(block, by_rows ? task % groups : task / blocks);
    });
  }
  stager.update_history();
}

}  // namespace

void execute(const Linear& op, Forward& forward) {
  if (op.winograd) return execute(op, *op.winograd, forward);
  ReadingTrial& trial = forward.device.reading;
  if (trial.is_over() || op.format < Format::int16 || forward.rows(op.out) > 1) {
    return multiply_directly(op, forward);
  }
  auto begin = std::chrono::steady_clock::now();
  multiply_directly(op, forward);
  trial.record(op.panels * op.panel_bytes, std::chrono::steady_clock::now() - begin);
}

void execute(const Depthwise& op, Forward& forward) {
  Stager stager(forward, op.x, op.taps, Format::fp32, {}, {});
  const float* staged = (const float*)stager.stage_all();
  size_t channels = op.x.channels;
  int phases = op.out.rows / op.x.rows;
  forward.for_rows(op.out, [&](int row) {
    const float* x =
        staged + stager.first_tap(forward.sequence_of(op.out, row), row / phases) * channels;
    const float* weight = op.weight + row % phases * op.taps.count * channels;
    float* out = forward.row(op.out, row);
    for (int tap = 0; tap < op.taps.count; tap++, x += channels, weight += channels) {
      forward.kernels.multiply_add(x, weight, tap ? out : op.bias, out, channels);
    }
  });
  stager.update_history();
}

}  // namespace sonant
