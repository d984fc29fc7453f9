// How a matmul is cut into tasks: blocks of rows, by groups of panels.
#pragma once

#include "program.h"

namespace sonant {

inline int divide_up(int a, int b) { return (a + b - 1) / b; }

// Rounded up so that threads' memories share no cache line, nor a pair that is fetched together.
inline size_t whole_lines(size_t bytes) { return (bytes + 127) / 128 * 128; }

// Shares rows evenly among the fewest blocks, or among one for each thread if they are many.
inline int block_height(const Forward& forward, int rows) {
  int unit = forward.kernels.has_tiles ? 32 : 24;  // A multiple of every tile's height.
  int blocks = divide_up(rows, kTaskRows / unit * unit), threads = forward.device.threads;
  if (blocks > threads / 2) blocks = std::max(blocks, threads);
  return divide_up(divide_up(rows, blocks), unit) * unit;
}

// Input rows in the form that a weight format multiplies: floats, or blocks of kBlock.
struct InputFormat {
  Format weights;
  int channels;

  int depth() const { return is_blocked(weights) ? divide_up(channels, kBlock) : channels; }

  size_t row_bytes() const {
    // The spare line keeps a tile's rows out of each other's cache sets.
    if (weights == Format::bf16x3) return depth() * sizeof(SplitBlock) + 64;
    if (weights == Format::int16) return depth() * sizeof(Block16);
    return depth() * (is_blocked(weights) ? sizeof(Block8) : sizeof(float));
  }
};

// A task's inputs: `depth` at each of `taps`, which lie `tap_bytes` apart.
struct TaskInputs {
  std::span<const char* const> rows;
  int taps;
  size_t tap_bytes;
  int depth;
};

// Its outputs are counted from `first_row`.
inline MatmulTask matmul_task(const Forward& forward, const Linear& op, const TaskInputs& inputs,
                              int first_row, int group, int group_panels = kTaskPanels) {
  int panel = group * group_panels, panels = std::min(group_panels, op.panels - panel);
  int columns_per_panel = op.gated ? kPanel / 2 : kPanel, column = panel * columns_per_panel;
  auto corner = [&](const std::optional<View>& view) {
    return view ? Rows{forward.row(*view, first_row) + column, view->stride} : Rows{};
  };
  return {.format = op.format,
          .weights = op.weights + panel * op.panel_bytes,
          .panel_bytes = op.panel_bytes,
          .panels = panels,
          .bias = op.bias + panel * kPanel,
          .inputs = inputs.rows.data(),
          .rows = (int)inputs.rows.size(),
          .taps = inputs.taps,
          .tap_bytes = inputs.tap_bytes,
          .depth = inputs.depth,
          .function = op.function,
          .gated = op.gated,
          .columns = std::min(panels * columns_per_panel, op.out.channels - column),
          .out = corner(op.out),
          .gate = corner(op.gate),
          .add = corner(op.add),
          .reading = forward.device.reading.choice()};
}

}  // namespace sonant
