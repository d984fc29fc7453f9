// Products and convolutions, with each output summed directly.
#include "staging.h"

namespace sonant {
namespace {

// A block of output rows, and where their inputs are.
struct RowBlock {
  RowBlock(const Call& call, const Linear& op, const Stager& stager, int begin, int end)
      : begin(begin), count(end - begin) {
    int request = call.request_of(op.out, begin);
    for (int row = begin; row < end; row++) {
      if (request + 1 < call.size() && row >= call.first_row(op.out, request + 1)) request++;
      first_taps[row - begin] = stager.first_tap(request, row);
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

void multiply(const Call& call, const Linear& op, int depth, const RowBlock& block, int group) {
  std::span rows(block.inputs, block.count);
  TaskInputs inputs{rows, op.taps.count, op.taps.dilation * block.row_bytes, depth};
  call.kernels.product(task_product(call, op, inputs, block.begin, group));
}

void multiply_directly(const Linear& op, Call& call) {
  constexpr size_t kCachedWeightBytes = 320 << 10;
  Stager stager(call, op.x, op.taps, op.format, op.norm, op.before);
  Pool& pool = call.machine.pool;
  int rows = call.rows(op.out), groups = divide_up(op.panels, kTaskPanels);
  int height = block_height(rows);
  int blocks = divide_up(rows, height);
  auto block_at = [&](int index) {
    return RowBlock(call, op, stager, index * height, std::min(rows, (index + 1) * height));
  };

  size_t bytes = stager.row_bytes();
  bool tall = blocks >= 3 * pool.threads() && op.panels * op.panel_bytes <= kCachedWeightBytes;
  if (tall && !stager.is_needless()) {
    // Each task stages its own rows and uses them while they are still in its cache.
    int requests = std::min(call.size(), height);
    size_t room =
        (height * op.taps.stride + requests * op.taps.context()) * bytes / 128 * 128 + 128;
    char* staging = call.machine.staging.reserve(room * pool.threads());
    pool.expect(op.next_weights);
    pool.run(blocks, [&](int index, int thread) {
      RowBlock block = block_at(index);
      int first = block.first_taps[0], last = block.first_taps[block.count - 1];
      stager.stage(first, last + op.taps.context() + op.taps.stride, staging + thread * room,
                   thread);
      block.locate(staging + thread * room, first, bytes);
      for (int group = 0; group < groups; group++) multiply(call, op, stager.depth(), block, group);
    });
  } else {
    const char* staged = stager.is_needless() ? (const char*)call.row(op.x, 0) : stager.stage_all();
    if (stager.is_needless()) bytes = sizeof(float) * op.x.stride;
    pool.expect(op.next_weights);
    pool.run(blocks * groups, [&](int task, int) {
      RowBlock block = block_at(tall ? task / groups : task % blocks);
      block.locate(staged, 0, bytes);
      multiply(call, op, stager.depth(), block, tall ? task % groups : task / blocks);
    });
  }
  stager.update_history();
}

}  // namespace

void execute(const Linear& op, Call& call) {
  if (op.winograd) return execute(op, *op.winograd, call);
  ReadingTrial& trial = call.machine.reading;
  if (trial.is_over() || op.format < Format::int16 || call.rows(op.out) > 1) {
    return multiply_directly(op, call);
  }
  auto begin = std::chrono::steady_clock::now();
  multiply_directly(op, call);
  trial.record(op.panels * op.panel_bytes, std::chrono::steady_clock::now() - begin);
}

void execute(const Depthwise& op, Call& call) {
  Stager stager(call, op.x, op.taps, Format::fp32, {}, {});
  const float* staged = (const float*)stager.stage_all();
  size_t channels = op.x.channels;
  int phases = op.out.rows / op.x.rows;
  call.for_rows(op.out, [&](int row) {
    const float* x =
        staged + stager.first_tap(call.request_of(op.out, row), row / phases) * channels;
    const float* weight = op.weight + row % phases * op.taps.count * channels;
    float* out = call.row(op.out, row);
    for (int tap = 0; tap < op.taps.count; tap++, x += channels, weight += channels) {
      call.kernels.multiply_add(x, weight, tap ? out : op.bias, out, channels);
    }
  });
  stager.update_history();
}

}  // namespace sonant
