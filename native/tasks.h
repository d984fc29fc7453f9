// How a matmul is cut into tasks: blocks of rows, by groups of panels.
#pragma once

#include "prefetch.h"
#include "program.h"

namespace sonant {

inline int divide_up(int a, int b) { return (a + b - 1) / b; }

// Rounded up so that threads' memories share no cache line, nor a pair that is fetched together.
inline size_t whole_lines(size_t bytes) { return (bytes + 127) / 128 * 128; }

// Rows shared evenly among the fewest blocks. Many blocks are made a multiple of the threads.
class RowBlocks {
 public:
  RowBlocks(const Forward& forward, int rows)
      : rows_(rows), unit_(forward.kernels.has_tiles ? 16 : 8), units_(divide_up(rows, unit_)) {
    int threads = forward.device.threads;
    count_ = divide_up(units_, kTaskRows / unit_);
    if (count_ > threads) count_ = divide_up(count_, threads) * threads;
  }

  int count() const { return count_; }
  int tallest() const { return std::min(rows_, divide_up(units_, count_) * unit_); }
  int begin(int block) const {
    return std::min<int64_t>(rows_, (int64_t)units_ * block / count_ * unit_);
  }

 private:
  int rows_, unit_, units_, count_;  // The unit is a multiple of the usual tile's height.
};

// Numbers a matmul's tasks so that each thread's share reads little, since reading what another
// core holds is the main cost on a large processor. Threads divide either the rows or the weights,
// and each reads all of the other. Weights go in bundles that fit a core's cache.
class TaskGrid {
 public:
  struct Cell {
    int block, group;
  };

  TaskGrid(int blocks, int groups, bool by_rows, size_t weight_bytes, int threads)
      : blocks_(blocks), groups_(groups) {
    constexpr size_t kBundleBytes = 512 << 10;
    int each = divide_up(weight_bytes / kBundleBytes + 1, threads);
    bundles_ = by_rows ? 1 : std::min(groups, each * threads);
  }

  int tasks() const { return blocks_ * groups_; }

  Cell operator[](int task) const {
    int bundle = ((task / blocks_ + 1) * bundles_ - 1) / groups_;
    int first = groups_ * bundle / bundles_, size = groups_ * (bundle + 1) / bundles_ - first;
    int within = task - first * blocks_;
    // Bundles start at different blocks, so that threads do not queue for the same cache lines.
    return {(within / size + bundle) % blocks_, first + within % size};
  }

 private:
  int blocks_, groups_, bundles_;
};

// Input rows in the form that a weight format multiplies: floats, or blocks of kBlock.
struct InputFormat {
  Format weights;
  int channels;

  int depth() const { return is_blocked(weights) ? divide_up(channels, kBlock) : channels; }

  size_t row_bytes() const {
    // The spare line keeps a tile's rows out of each other's cache sets.
    if (weights == Format::bf16x3) return depth() * sizeof(SplitBlock) + kLine;
    if (weights == Format::int16) return depth() * sizeof(Block16);
    return depth() * (is_blocked(weights) ? sizeof(Block8) : sizeof(float));
  }
};

// The whole of an op as one task, with no inputs yet.
inline MatmulTask whole_matmul(const Forward& forward, const Linear& op, int taps,
                               size_t tap_bytes) {
  auto rows_of = [&](const std::optional<View>& view) {
    return view ? Rows{forward.row(*view, 0), view->stride} : Rows{};
  };
  return {.format = op.format,
          .weights = op.weights,
          .panel_bytes = op.panel_bytes,
          .panels = op.panels,
          .bias = op.bias,
          .inputs = nullptr,
          .rows = 0,
          .taps = taps,
          .tap_bytes = tap_bytes,
          .depth = InputFormat{op.format, op.x.channels}.depth(),
          .function = op.function,
          .gated = op.gated,
          .columns = op.out.channels,
          .out = rows_of(op.out),
          .gate = rows_of(op.gate),
          .add = rows_of(op.add),
          .reading = forward.device.reading.choice()};
}

// The part that multiplies `inputs` by one group of `width` panels. Its outputs are counted from
// `first_row`.
inline MatmulTask part_of(MatmulTask task, std::span<const char* const> inputs, int first_row,
                          int group, int width) {
  int panel = group * width, columns_per_panel = task.gated ? kPanel / 2 : kPanel;
  int column = panel * columns_per_panel;
  task.weights += panel * task.panel_bytes;
  task.bias += panel * kPanel;
  task.panels = std::min(width, task.panels - panel);
  task.columns = std::min(task.panels * columns_per_panel, task.columns - column);
  task.inputs = inputs.data();
  task.rows = inputs.size();
  if (task.zero_rows) task.zero_rows >>= first_row;
  for (Rows* rows : {&task.out, &task.gate, &task.add}) {
    if (rows->data) rows->data += first_row * rows->stride + column;
  }
  return task;
}

// Tells a thread whether its task is on another block of rows than its last one was.
class BlockTracker {
 public:
  explicit BlockTracker(Device& device)
      : last_(device.last_blocks.data()), job_(++device.matmuls) {}

  bool moves_to(int block, int thread) const {
    LastBlock& last = last_[thread];
    if (last.matmul == job_ && last.block == block) return false;
    last = {job_, block};
    return true;
  }

 private:
  LastBlock* last_;
  uint64_t job_;
};

}  // namespace sonant
