// How a matmul is cut into tasks: blocks of rows, by groups of panels.
#pragma once

#include "program.h"

namespace sonant {

inline int divide_up(int a, int b) { return (a + b - 1) / b; }

// Shares rows evenly among the fewest tasks.
inline int block_height(int rows) {
  constexpr int kWholeTiles = 24;  // A multiple of every tile's height.
  return divide_up(divide_up(rows, divide_up(rows, kTaskRows)), kWholeTiles) * kWholeTiles;
}

// A task's inputs: `depth` at each of `taps`, which lie `tap_bytes` apart.
struct TaskInputs {
  std::span<const char* const> rows;
  int taps;
  size_t tap_bytes;
  int depth;
};

// Its outputs are counted from `first_row`.
inline MatmulTask matmul_task(const Forward& forward, const Linear& op, const TaskInputs& inputs,
                              int first_row, int group) {
  int panel = group * kTaskPanels, panels = std::min(kTaskPanels, op.panels - panel);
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
