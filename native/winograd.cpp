// Long fp32 convolutions in fewer multiply-adds. cpu/winograd.py chooses them and gives the method.
#include "staging.h"

namespace sonant {
namespace {

// No tile crosses a step's end, so a row's bits do not depend on where its chunk begins or ends.
class Tiling {
 public:
  explicit Tiling(const Linear& op)
      : rows_(op.out.rows), dilation_(op.taps.dilation), span_(kWinogradRows * dilation_) {}

  int each_step() const { return rows_ / span_ * dilation_ + std::min(rows_ % span_, dilation_); }

  RowTile operator[](int index) const {
    int step = index / each_step(), place = index % each_step();
    int row = place / dilation_ * span_ + place % dilation_;
    return {step * rows_ + row, std::min(kWinogradRows, divide_up(rows_ - row, dilation_))};
  }

 private:
  int rows_, dilation_, span_;
};

// The tiles that a thread last turned into points. It keeps them for its next task.
struct alignas(128) TileBlock {
  int index = -1, count = 0;
  RowTile tiles[kTaskRows];
  const char* points[kTaskRows];
};

}  // namespace

void execute(const Linear& op, const Winograd& winograd, Forward& forward) {
  Stager stager(forward, op.x, op.taps, Format::fp32, op.norm, op.before);
  float* staged = (float*)stager.stage_all();
  Tiling tiling(op);
  size_t channels = op.x.channels, tile_floats = winograd.points * channels;
  int tiles = forward.rows(op.out) / op.out.rows * tiling.each_step();
  int height = block_height(tiles), blocks = divide_up(tiles, height);
  int groups = divide_up(op.panels, kTaskPanels);
  size_t sum_floats = winograd.points * (height * kTaskColumns + kPanel);
  Rows scratch = forward.scratch(sum_floats + height * tile_floats);
  std::vector<TileBlock> held(forward.device.pool.threads());

  auto hold = [&](TileBlock& block, int index, float* points) {
    block.index = index, block.count = std::min(height, tiles - index * height);
    for (int i = 0; i < block.count; i++, points += tile_floats) {
      RowTile tile = block.tiles[i] = tiling[index * height + i];
      int first = stager.first_tap(forward.sequence_of(op.out, tile.first), tile.first);
      Rows x{staged + first * channels, op.taps.dilation * channels};
      forward.kernels.to_points(winograd, x, op.taps.count - 1 + tile.count, channels, points);
      block.points[i] = (const char*)points;
    }
  };

  forward.device.pool.prefetch_when_idle(op.next_weights);
  forward.device.pool.run(blocks * groups, [&](int task, int thread) {
    TileBlock& block = held[thread];
    float* sums = scratch.data + thread * scratch.stride;
    if (block.index != task / groups) hold(block, task / groups, sums + sum_floats);
    std::span points(block.points, block.count);
    TaskInputs inputs{points, winograd.points, sizeof(float) * channels, op.x.channels};
    MatmulTask matmul = matmul_task(forward, op, inputs, 0, task % groups);
    forward.kernels.winograd_matmul(matmul, winograd, block.tiles, op.taps.dilation, sums);
  });
  stager.update_history();
}

}  // namespace sonant
