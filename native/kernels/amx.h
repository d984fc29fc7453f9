// Matmuls on Intel's AMX tiles. int8 gives the same bits as with VNNI, so either may take a task.
// bf16x3 splits each weight and input into two bf16 parts and sums three of their four products.
#pragma once

#include "matmul.h"

namespace sonant {
namespace {
namespace tiles {

constexpr int kRows = 16;  // In a tile.
// With fewer rows, int8 is bound by memory, and VNNI keeps up.
constexpr int kFewestInt8Rows = 9;

struct alignas(kLine) Config {
  uint8_t palette = 1, reserved[15] = {};
  uint16_t row_bytes[16] = {};
  uint8_t rows[16] = {};

  void set(int tile, int count, int bytes) {
    rows[tile] = count;
    row_bytes[tile] = count ? bytes : 0;
  }
};

// GCC's own intrinsics do not tell the optimiser that these instructions touch memory.
SONANT_INLINE void configure(const Config& config) { asm volatile("ldtilecfg %0" ::"m"(config)); }
SONANT_INLINE void release() { asm volatile("tilerelease"); }
template <int T>
SONANT_INLINE void zero() {
  asm volatile("tilezero %%tmm%c0" ::"i"(T));
}
template <int T>
SONANT_INLINE void load_tile(const void* from, ptrdiff_t stride) {
  asm volatile("tileloadd (%0,%1,1), %%tmm%c2" ::"r"(from), "r"(stride), "i"(T) : "memory");
}
template <int T>
SONANT_INLINE void store_tile(void* to, ptrdiff_t stride) {
  asm volatile("tilestored %%tmm%c2, (%0,%1,1)" ::"r"(to), "r"(stride), "i"(T) : "memory");
}
template <int Sums, int Inputs, int Weights>
SONANT_INLINE void dot_int8() {
  asm volatile("tdpbsud %%tmm%c2, %%tmm%c1, %%tmm%c0" ::"i"(Sums), "i"(Inputs), "i"(Weights));
}
template <int Sums, int Inputs, int Weights>
SONANT_INLINE void dot_bf16() {
  asm volatile("tdpbf16ps %%tmm%c2, %%tmm%c1, %%tmm%c0" ::"i"(Sums), "i"(Inputs), "i"(Weights));
}

// Input rows that one tile can load: they must lie an equal distance apart.
struct RowRun {
  int first, count;
  const char* inputs;
  ptrdiff_t stride;
};

int find_runs(const MatmulTask& p, RowRun* runs) {
  int found = 0;
  for (int row = 0; row < p.rows;) {
    const char* const* at = p.inputs + row;
    int most = lesser(p.rows - row, kRows), count = 1;
    ptrdiff_t stride = most > 1 ? at[1] - at[0] : 0;
    while (count < most && at[count] - at[count - 1] == stride) count++;
    runs[found++] = {row, count, at[0], stride};
    row += count;
  }
  return found;
}

// One block's integer sums go from tiles 3 * Set onwards to memory, where vectors scale them.
template <int Set>
SONANT_INLINE void start_block(const char* weights, const char* inputs, ptrdiff_t stride) {
  zero<3 * Set>();
  load_tile<3 * Set + 1>(inputs, stride);
  load_tile<3 * Set + 2>(weights + 2 * kPanel, kLine);
  dot_int8<3 * Set, 3 * Set + 1, 3 * Set + 2>();
}

template <int R = kRows>
void multiply_int8_run(const MatmulTask& p, const Tile& tile, const RowRun& run) {
  if constexpr (R > 1) {
    if (run.count < R) return multiply_int8_run<R - 1>(p, tile, run);
  }
  constexpr int bytes = block_bytes(Format::int8);
  Ints dots[4][R];
  Floats sums[R];
  SONANT_UNROLL
  for (int r = 0; r < R; r++) sums[r] = load(tile.bias);
  const char* ahead = tile.ahead;
  const ptrdiff_t stride = run.stride;
  // A pipeline: block b is multiplied while b - 1 is stored and b - 3 is scaled.
  for (int b = 0, depth = p.depth; b < depth + 3; b++) {
    if (b < depth) {
      fetch_ahead(ahead, tile.lines);
      const char *weights = tile.weights + b * bytes, *inputs = run.inputs + b * sizeof(Block8);
      b % 2 ? start_block<1>(weights, inputs, stride) : start_block<0>(weights, inputs, stride);
    }
    if (b >= 1 && b <= depth) {
      b % 2 ? store_tile<0>(dots[(b - 1) & 3], kLine) : store_tile<3>(dots[(b - 1) & 3], kLine);
    }
    if (b < 3) continue;
    Floats scale = load_bf16(tile.weights + (b - 3) * bytes);
    const char* row = run.inputs + (b - 3) * sizeof(Block8);
    SONANT_UNROLL
    for (int r = 0; r < R; r++, row += stride) {
      const Block8& block = *(const Block8*)row;
      Floats dot = to_floats(dots[(b - 3) & 3][r] + block.correction);
      sums[r] = fma(dot, scale * block.scale, sums[r]);
    }
  }
  SONANT_UNROLL
  for (int r = 0; r < R; r++) store(tile.sums + r * kTaskColumns, sums[r]);
}

// Tile `index` of `count` prefetches its share of the weights that follow these `panels`.
Tile tile_at(const MatmulTask& p, int panel, int panels, int index, int count, float* sums) {
  const char* weights = p.weights + panel * p.panel_bytes;
  size_t bytes = panels * p.panel_bytes, blocks = (size_t)p.taps * p.depth * count;
  return {weights,
          nullptr,
          p.bias + panel * kPanel,
          sums + panel * kPanel,
          weights + bytes + bytes / count * index,
          (int)((bytes / kLine + blocks - 1) / blocks)};
}

void multiply_int8(const MatmulTask& p, float* sums) {
  if (p.rows < kFewestInt8Rows || p.taps > 1) return multiply<Format::int8>(p, sums);
  RowRun runs[kTaskRows];
  int count = find_runs(p, runs), configured = 0;
  for (int panel = 0; panel < p.panels; panel++) {
    for (int i = 0; i < count; i++) {
      if (runs[i].count != configured) {
        Config config;
        configured = runs[i].count;
        for (int first = 0; first < 6; first += 3) {
          config.set(first, configured, kLine);
          config.set(first + 1, configured, kBlock);
          config.set(first + 2, kBlock / 4, kLine);
        }
        configure(config);
      }
      float* corner = sums + runs[i].first * kTaskColumns;
      multiply_int8_run(p, tile_at(p, panel, 1, i, count, corner), runs[i]);
    }
  }
  release();
}

// Tiles 0 to 3 hold sums, 4 and 5 two runs of inputs, and 6 and 7 two panels of weights.
template <bool TwoRuns, bool TwoPanels>
void multiply_split_runs(const MatmulTask& p, const Tile& tile, const RowRun* runs) {
  constexpr int kPart = block_bytes(Format::bf16x3) / 2;
  constexpr ptrdiff_t kSumStride = sizeof(float) * kTaskColumns;
  constexpr bool both = TwoRuns && TwoPanels;
  const RowRun top = runs[0], bottom = runs[TwoRuns];
  load_tile<0>(tile.bias, 0);
  if (TwoPanels) load_tile<1>(tile.bias + kPanel, 0);
  if (TwoRuns) load_tile<2>(tile.bias, 0);
  if (both) load_tile<3>(tile.bias + kPanel, 0);
  const char *left = tile.weights, *right = left + p.panel_bytes, *ahead = tile.ahead;
  for (int tap = 0, depth = p.depth, lines = tile.lines; tap < p.taps; tap++) {
    size_t at = tap * p.tap_bytes;
    for (int block = 0; block < depth; block++, at += sizeof(SplitBlock)) {
      // High inputs by low weights.
      load_tile<4>(top.inputs + at, top.stride);
      load_tile<6>(left + kPart, kLine);
      dot_bf16<0, 4, 6>();
      if (TwoRuns) load_tile<5>(bottom.inputs + at, bottom.stride), dot_bf16<2, 5, 6>();
      if (TwoPanels) load_tile<7>(right + kPart, kLine), dot_bf16<1, 4, 7>();
      if (both) dot_bf16<3, 5, 7>();
      // High by high.
      load_tile<6>(left, kLine);
      dot_bf16<0, 4, 6>();
      if (TwoRuns) dot_bf16<2, 5, 6>();
      if (TwoPanels) load_tile<7>(right, kLine), dot_bf16<1, 4, 7>();
      if (both) dot_bf16<3, 5, 7>();
      // Low inputs by high weights.
      load_tile<4>(top.inputs + at + kLine, top.stride);
      dot_bf16<0, 4, 6>();
      if (TwoPanels) dot_bf16<1, 4, 7>();
      if (TwoRuns) load_tile<5>(bottom.inputs + at + kLine, bottom.stride), dot_bf16<2, 5, 6>();
      if (both) dot_bf16<3, 5, 7>();
      fetch_ahead(ahead, lines);
      left += 2 * kPart, right += 2 * kPart;
    }
  }
  float* below = tile.sums + top.count * kTaskColumns;
  store_tile<0>(tile.sums, kSumStride);
  if (TwoPanels) store_tile<1>(tile.sums + kPanel, kSumStride);
  if (TwoRuns) store_tile<2>(below, kSumStride);
  if (both) store_tile<3>(below + kPanel, kSumStride);
}

void multiply_split(const MatmulTask& p, float* sums) {
  constexpr void (*by_shape[2][2])(const MatmulTask&, const Tile&, const RowRun*) = {
      {multiply_split_runs<false, false>, multiply_split_runs<false, true>},
      {multiply_split_runs<true, false>, multiply_split_runs<true, true>}};
  RowRun runs[kTaskRows + 1];
  int count = find_runs(p, runs);
  runs[count].count = 0;
  Config config;
  for (int panel = 0; panel < p.panels; panel += 2) {
    int panels = lesser(p.panels - panel, 2);
    for (int i = 0; i < count; i += 2) {
      int top = runs[i].count, bottom = runs[i + 1].count;
      if (top != config.rows[4] || bottom != config.rows[5]) {
        const int heights[] = {top, top, bottom, bottom, top, bottom, kRows, kRows};
        for (int tile = 0; tile < 8; tile++) config.set(tile, heights[tile], kLine);
        configure(config);
      }
      float* corner = sums + runs[i].first * kTaskColumns;
      Tile tile = tile_at(p, panel, panels, i / 2, (count + 1) / 2, corner);
      by_shape[bottom > 0][panels - 1](p, tile, runs + i);
    }
  }
  release();
}

void multiply_on_tiles(const MatmulTask& p, float* sums) {
  if (p.format == Format::bf16x3) return multiply_split(p, sums);
  if (p.format == Format::int8) return multiply_int8(p, sums);
  multiply_any(p, sums);
}

}  // namespace tiles
}  // namespace
}  // namespace sonant
