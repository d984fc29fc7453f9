// Matmuls and convolutions, with each output summed directly.
#include "staging.h"

namespace sonant {
namespace {

// Narrower groups of panels give every thread a few tasks to trade when a matmul is small.
int panels_per_task(const Linear& op, int rows, int blocks, int threads) {
  int panels = kTaskPanels, fewest = op.gated ? 2 : 1, wanted = (rows > 1 ? 4 : 2) * threads;
  while (panels > fewest && blocks * op.panels < wanted * panels) panels /= 2;
  return panels;
}

// A masked depth decoder has no branches, so it leaves zeros in the rows that it does not need.
uint64_t find_zero_rows(const Linear& op, const Forward& forward) {
  bool stay_zeros = op.before.function == Function::none && !op.norm.bias && op.taps.count == 1;
  int rows = forward.rows(op.x);
  if (!stay_zeros || op.format < Format::int8 || rows > 64) return 0;
  uint64_t zeros = 0;
  for (int row = 0; row < rows; row++) {
    const float* x = forward.row(op.x, row);
    if (std::all_of(x, x + op.x.channels, [](float v) { return v == 0; })) zeros |= 1ull << row;
  }
  return zeros;
}

void multiply_directly(const Linear& op, Forward& forward) {
  Stager stager(forward, op.x, op.taps, op.format, op.norm, op.before);
  int rows = forward.rows(op.out), threads = forward.device.threads;
  RowBlocks blocks(forward, rows);
  int width = panels_per_task(op, rows, blocks.count(), threads);
  size_t bytes = stager.is_needless() ? sizeof(float) * op.x.stride : stager.row_bytes();
  size_t weight_bytes = op.panels * op.panel_bytes;
  bool by_rows = rows * bytes > weight_bytes;
  TaskGrid grid(blocks.count(), divide_up(op.panels, width), by_rows, weight_bytes, threads);

  // Rows are staged either once for all threads, or by each thread into a room of its own.
  const char* shared = nullptr;
  char* rooms = nullptr;
  size_t room = 0;
  if (stager.is_needless()) {
    shared = (const char*)forward.row(op.x, 0);
  } else if (by_rows && blocks.count() >= threads) {
    int padding = std::min(forward.size(), blocks.tallest()) * op.taps.context();
    room = whole_lines((blocks.tallest() * op.taps.stride + padding) * bytes);
    rooms = forward.device.staging.reserve(room * threads);
  } else {
    shared = stager.stage_all();
  }

  MatmulTask whole = whole_matmul(forward, op, op.taps.count, op.taps.dilation * bytes);
  whole.zero_rows = find_zero_rows(op, forward);
  BlockTracker tracker(forward.device);
  forward.device.pool.prefetch_when_idle(op.next_weights);
  SideTask* const* side_tasks = forward.device.side_tasks.data();
  // Captured by value, so that a worker fetches all that it needs at once.
  forward.device.pool.run(grid.tasks(), [=, matmul = forward.kernels.matmul](int task, int thread) {
    auto [block, group] = grid[task];
    int begin = blocks.begin(block), count = blocks.begin(block + 1) - begin;
    int first_taps[kTaskRows];
    stager.find_first_taps(begin, count, first_taps);
    int first = first_taps[0], end = first_taps[count - 1] + stager.reach();
    const char* staged = shared ? shared + first * bytes : rooms + thread * room;
    if (!shared && tracker.moves_to(block, thread))
      stager.stage(first, end, rooms + thread * room, thread);
    const char* inputs[kTaskRows];
    for (int i = 0; i < count; i++) inputs[i] = staged + (first_taps[i] - first) * bytes;
    MatmulTask part = part_of(whole, {inputs, (size_t)count}, begin, group, width);
    part.side = side_tasks[thread];
    matmul(part);
  });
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
