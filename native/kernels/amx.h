// bf16x3 matmuls on Intel's AMX tiles. Each weight and input is split into two bf16 parts, and
// three of their four products are summed. int8 stays on VNNI: with a scale for every 32 inputs,
// its sums must leave the tiles so often that they measured no faster.
#pragma once

#include "matmul.h"

namespace sonant {
namespace {
namespace tiles {

constexpr int kRows = 16;  // In a tile.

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
SONANT_INLINE void load_tile(const void* from, ptrdiff_t stride) {
  asm volatile("tileloadd (%0,%1,1), %%tmm%c2" ::"r"(from), "r"(stride), "i"(T) : "memory");
}
template <int T>
SONANT_INLINE void store_tile(void* to, ptrdiff_t stride) {
  asm volatile("tilestored %%tmm%c2, (%0,%1,1)" ::"r"(to), "r"(stride), "i"(T) : "memory");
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

// For measuring the machine. Returns the multiply-adds of bf16x3 that its work amounts to.
double spin_split(int rounds) {
  Config config;
  for (int tile = 0; tile < 8; tile++) config.set(tile, kRows, kLine);
  configure(config);
  for (int round = 0; round < rounds; round++) {
    dot_bf16<0, 4, 6>(), dot_bf16<1, 4, 7>(), dot_bf16<2, 5, 6>(), dot_bf16<3, 5, 7>();
  }
  release();
  return 4.0 * rounds * kRows * kPanel * kBlock / 3;
}

void multiply_on_tiles(const MatmulTask& p, float* sums) {
  if (p.format == Format::bf16x3) return multiply_split(p, sums);
  multiply_any(p, sums);
}

}  // namespace tiles
}  // namespace
}  // namespace sonant
