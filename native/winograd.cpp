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

}  // namespace

void execute(const Linear& op, const Winograd& winograd, Forward& forward) {
  Pool& pool = forward.device.pool;
  Tiling tiling(op);
  int tiles = forward.rows(op.out) / op.out.rows * tiling.each_step(), threads = pool.threads();
  RowBlocks blocks(forward, tiles);
  size_t channels = op.x.channels, point_bytes = InputFormat{op.format, op.x.channels}.row_bytes();
  // With many tiles, each thread transforms its own blocks. With few, threads divide the weights
  // and share the transformed tiles. Either way, points lie as [point][tile].
  bool by_rows = blocks.count() >= threads && tiles > op.out.channels;
  int height = blocks.tallest();
  size_t tap_bytes = (by_rows ? height : tiles) * point_bytes;

  // A thread's scratch holds sums and one tile's points as floats, then any rows and points of its
  // own.
  size_t floats_at = winograd.points * (height * kTaskColumns + kPanel);
  size_t rows_at = floats_at + winograd.points * channels;
  size_t own_rows = tiling.reach(height) + std::min(forward.size(), height) * op.taps.context();
  size_t points_at = whole_lines(rows_at + own_rows * channels);
  size_t end = by_rows ? points_at + winograd.points * tap_bytes / sizeof(float) : rows_at;
  Stager stager(forward, op.x, op.taps, Format::fp32, op.norm, op.before, end);

  auto first_row = [&](RowTile tile) {
    return stager.first_tap(forward.sequence_of(op.out, tile.first), tile.first);
  };
  auto input_rows = [&](RowTile tile) { return op.taps.count - 1 + tile.count; };
  auto transform = [&](RowTile tile, float* first, char* points, int thread) {
    bool blocked = is_blocked(op.format);
    Rows x{first, op.taps.dilation * channels},
        floats{stager.scratch(thread) + floats_at, channels};
    Rows to = blocked ? floats : Rows{(float*)points, tap_bytes / sizeof(float)};
    forward.kernels.to_points(winograd, x, input_rows(tile), channels, to);
    if (blocked)
      forward.kernels.quantize(floats, channels, winograd.points, op.format, points, tap_bytes);
  };
  auto transform_own = [&](std::span<const RowTile> block, char* points, int thread) {
    int begin = INT_MAX, end = 0;
    for (RowTile tile : block) {
      begin = std::min(begin, first_row(tile));
      end = std::max(end, first_row(tile) + (input_rows(tile) - 1) * op.taps.dilation + 1);
    }
    float* staged = stager.scratch(thread) + rows_at;
    stager.stage(begin, end, (char*)staged, thread);
    for (RowTile tile : block) {
      transform(tile, staged + (first_row(tile) - begin) * channels, points, thread);
      points += point_bytes;
    }
  };

  char* shared = nullptr;
  if (!by_rows) {
    float* staged = (float*)stager.stage_all();
    shared = forward.device.points.reserve(winograd.points * tap_bytes);
    pool.run(tiles, [&](int index, int thread) {
      RowTile tile = tiling[index];
      transform(tile, staged + first_row(tile) * channels, shared + index * point_bytes, thread);
    });
  }

  TaskGrid grid(blocks.count(), divide_up(op.panels, kTaskPanels), by_rows,
                op.panels * op.panel_bytes, threads);
  MatmulTask whole = whole_matmul(forward, op, winograd.points, tap_bytes);
  BlockTracker tracker(forward.device);
  pool.prefetch_when_idle(op.next_weights);
  pool.run(grid.tasks(), [&](int task, int thread) {
    auto [block, group] = grid[task];
    size_t begin = blocks.begin(block), count = blocks.begin(block + 1) - begin;
    char* points =
        shared ? shared + begin * point_bytes : (char*)(stager.scratch(thread) + points_at);
    RowTile own[kTaskRows];
    const char* inputs[kTaskRows];
    for (size_t i = 0; i < count; i++)
      own[i] = tiling[begin + i], inputs[i] = points + i * point_bytes;
    if (!shared && tracker.moves_to(block, thread)) transform_own({own, count}, points, thread);
    MatmulTask matmul = part_of(whole, {inputs, count}, 0, group, kTaskPanels);
    matmul.side = forward.device.side_tasks[thread];
    forward.kernels.winograd_matmul(matmul, winograd, own, op.taps.dilation,
                                    stager.scratch(thread));
  });
  stager.update_history();
}

}  // namespace sonant
