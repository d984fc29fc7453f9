// Long convolutions in fewer multiply-adds. cpu/winograd.py chooses them and gives the method.
#include <climits>

#include "staging.h"

namespace sonant {
namespace {

// No tile crosses a step's end, so a row's bits do not depend on where its chunk begins or ends.
class Tiling {
 public:
  explicit Tiling(const Linear& op)
      : rows_(op.out.rows), dilation_(op.taps.dilation), span_(kWinogradRows * dilation_) {}

  int each_step() const { return rows_ / span_ * dilation_ + std::min(rows_ % span_, dilation_); }

  // The most rows, padding aside, that `tiles` tiles in a row can reach over.
  int reach(int tiles) const { return kWinogradRows * tiles + 2 * span_; }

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
  Pool& pool = forward.device.pool;
  Tiling tiling(op);
  int tiles = forward.rows(op.out) / op.out.rows * tiling.each_step();
  int height = block_height(forward, tiles), blocks = divide_up(tiles, height);
  int groups = divide_up(op.panels, kTaskPanels);
  InputFormat format{op.format, op.x.channels};
  size_t channels = op.x.channels, point_bytes = format.row_bytes();

  // Each thread's working memory, in floats: sums, points, one tile's floats, and staged rows.
  bool own_rows = blocks >= pool.threads();  // Then threads stage rows where they will use them.
  int staged_rows = tiling.reach(height) + std::min(forward.size(), height) * op.taps.context();
  size_t points_at = winograd.points * (height * kTaskColumns + kPanel);
  size_t floats_at =
      points_at + whole_lines(height * winograd.points * point_bytes) / sizeof(float);
  size_t staged_at = floats_at + winograd.points * channels;
  Stager stager(forward, op.x, op.taps, Format::fp32, op.norm, op.before,
                staged_at + own_rows * staged_rows * channels);
  float* all_staged = own_rows ? nullptr : (float*)stager.stage_all();
  std::vector<TileBlock> held(pool.threads());

  auto hold = [&](TileBlock& block, int index, int thread) {
    block.index = index, block.count = std::min(height, tiles - index * height);
    int firsts[kTaskRows], begin = INT_MAX, end = 0;
    for (int i = 0; i < block.count; i++) {
      RowTile tile = block.tiles[i] = tiling[index * height + i];
      firsts[i] = stager.first_tap(forward.sequence_of(op.out, tile.first), tile.first);
      begin = std::min(begin, firsts[i]);
      end = std::max(end, firsts[i] + (op.taps.count - 2 + tile.count) * op.taps.dilation + 1);
    }
    float *scratch = stager.scratch(thread), *floats = scratch + floats_at;
    float* staged = own_rows ? scratch + staged_at : all_staged + begin * channels;
    if (own_rows) stager.stage(begin, end, (char*)staged, thread);
    // Points are grouped as the matmuls read them: [point][tile].
    for (int i = 0; i < block.count; i++) {
      Rows x{staged + (firsts[i] - begin) * channels, op.taps.dilation * channels};
      int count = op.taps.count - 1 + block.tiles[i].count;
      char* points = (char*)(scratch + points_at) + i * point_bytes;
      block.points[i] = points;
      if (!is_blocked(op.format)) {
        Rows to{(float*)points, height * channels};
        forward.kernels.to_points(winograd, x, count, channels, to);
        continue;
      }
      forward.kernels.to_points(winograd, x, count, channels, {floats, channels});
      forward.kernels.quantize({floats, channels}, channels, winograd.points, op.format, points,
                               height * point_bytes);
    }
  };

  pool.prefetch_when_idle(op.next_weights);
  pool.run(blocks * groups, [&](int task, int thread) {
    TileBlock& block = held[thread];
    if (block.index != task / groups) hold(block, task / groups, thread);
    std::span points(block.points, block.count);
    TaskInputs inputs{points, winograd.points, height * point_bytes, format.depth()};
    MatmulTask matmul = matmul_task(forward, op, inputs, 0, task % groups);
    forward.kernels.winograd_matmul(matmul, winograd, block.tiles, op.taps.dilation,
                                    stager.scratch(thread));
  });
  stager.update_history();
}

}  // namespace sonant
