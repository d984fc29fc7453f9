// Matmuls over packed weights. Lanes hold output channels, so no sum crosses lanes.
#pragma once

#include "elementwise.h"

namespace sonant {
namespace {

// How far ahead a lone stream fetches. The processor's own prefetcher stops at each page's end.
constexpr int kLead = 6144;
// Lines of a side task's weights to fetch with each block. More would stall the arithmetic.
constexpr int kSideLines = 8;

constexpr bool is_integer(Format format) { return format >= Format::int16; }

// A block of weights is kPanel bf16 scales, then lines that give each channel four bytes.
constexpr int block_bytes(Format format) {
  if (format == Format::bf16x3) return kPanel * sizeof(SplitBlock);  // It has no scales.
  return kPanel * (2 + (format == Format::int16 ? 64 : format == Format::int8 ? 32 : 16));
}

constexpr int accumulators(Format format) {
  return is_integer(format) ? kRegisters / 2 : kRegisters * 3 / 4;
}

constexpr int tile_rows(Format format) {
  return lesser(accumulators(format) / kPanelVectors, is_integer(format) ? 8 : 6);
}

// So few rows are bound by memory, and go in one tile so that it is read once.
constexpr int streaming_rows(Format format) {
  return is_integer(format) ? lesser(accumulators(format) / kPanelVectors, 12) : 0;
}

// Few rows take several panels at once, which hides latency and reads memory in several streams.
constexpr int tile_panels(Format format, int rows) {
  int fit = accumulators(format) / (rows * kPanelVectors);
  return fit >= 4 ? 4 : fit >= 2 ? 2 : 1;
}

struct Tile {
  const char* weights;
  const char* const* inputs;
  const float* bias;
  float* sums;
  // Weights to fetch for the next tiles, if any: `lines` of them for each block of inputs.
  const char* ahead;
  int lines;
  SideTask* side = nullptr;
};

SONANT_INLINE void fetch_ahead(const char*& ahead, int lines) {
  for (int i = 0; i < lines; i++, ahead += kLine) prefetch_to_l2(ahead);
}

template <Format F>
SONANT_INLINE void fetch_block(const char* weights) {
  constexpr int bytes = block_bytes(F);
  SONANT_UNROLL
  for (int i = 0; i < bytes; i += kLine) prefetch_to_l1(weights + i);
}

template <Format F, int R, int V>
SONANT_INLINE void add_floats(Floats (&sums)[R][V], const char* weights, size_t panel_bytes,
                              const char* const (&inputs)[R], size_t offset) {
  Floats w[V];
  SONANT_UNROLL
  for (int v = 0; v < V; v++) {
    const char* panel = weights + v / kPanelVectors * panel_bytes;
    int lane = v % kPanelVectors * kLanes;
    w[v] = F == Format::bf16 ? load_bf16(panel + 2 * lane) : load(panel + 4 * lane);
  }
  SONANT_UNROLL
  for (int r = 0; r < R; r++) {
    Floats x = splat(load<float>(inputs[r] + offset));
    SONANT_UNROLL
    for (int v = 0; v < V; v++) sums[r][v] = fma(w[v], x, sums[r][v]);
  }
}

template <Format F, int R, int V>
SONANT_INLINE void add_block(Floats (&sums)[R][V], const char* weights, size_t panel_bytes,
                             const char* const (&inputs)[R], size_t offset) {
  constexpr bool halves = F == Format::int16;
  constexpr int groups = halves ? kBlock / 2 : kBlock / 4;
  constexpr bool narrow = F == Format::int4 && kNarrowNibbles;
  auto correction = [&](int r) { return splat(((const Block8*)(inputs[r] + offset))->correction); };
  Ints dots[R][V];
  SONANT_UNROLL
  for (int r = 0; r < R; r++) {
    SONANT_UNROLL
    for (int v = 0; v < V; v++) dots[r][v] = halves || narrow ? Ints{} : correction(r);
  }
  SONANT_UNROLL
  for (int group = 0; group < groups; group++) {
    Ints w[V];
    SONANT_UNROLL
    for (int v = 0; v < V; v++) {
      const char* lines = weights + v / kPanelVectors * panel_bytes + 2 * kPanel;
      int line = F == Format::int4 ? group / 2 : group;
      w[v] = load<Ints>(lines + line * kLine + v % kPanelVectors * sizeof(Ints));
      if (F == Format::int4) w[v] = (w[v] >> (group % 2 * 4)) & 0x0F0F0F0F;
      if (F == Format::int8 && kSignedBytes) w[v] ^= (int32_t)0x80808080;
    }
    SONANT_UNROLL
    for (int r = 0; r < R; r++) {
      Ints x = splat(load<int32_t>(inputs[r] + offset + 4 * group));
      SONANT_UNROLL
      for (int v = 0; v < V; v++) {
        constexpr auto dot = halves ? dot_halves : narrow ? dot_nibbles : dot_bytes;
        dots[r][v] = dot(dots[r][v], w[v], x);
      }
    }
  }
  SONANT_UNROLL
  for (int v = 0; v < V; v++) {
    const char* scales = weights + v / kPanelVectors * panel_bytes;
    Floats scale = load_bf16(scales + v % kPanelVectors * 2 * kLanes);
    SONANT_UNROLL
    for (int r = 0; r < R; r++) {
      Floats input_scale = splat(load<float>(inputs[r] + offset + 4 * groups));
      if (narrow) dots[r][v] = dot_halves(correction(r), dots[r][v], splat(0x00010001));
      sums[r][v] = fma(to_floats(dots[r][v]), scale * input_scale, sums[r][v]);
    }
  }
}

template <Format F, int R, int V>
SONANT_INLINE void sum_blocks(const MatmulTask& p, const Tile& tile,
                              const char* const (&inputs)[R]) {
  constexpr int panels = V / kPanelVectors;
  Floats sums[R][V];
  SONANT_UNROLL
  for (int r = 0; r < R; r++) {
    SONANT_UNROLL
    for (int v = 0; v < V; v++) sums[r][v] = load(tile.bias + v * kLanes);
  }
  const char *weights = tile.weights, *ahead = tile.ahead;
  SideTask side = F == Format::int16 && tile.side ? *tile.side : SideTask{};
  for (int tap = 0; tap < p.taps; tap++) {
    size_t offset = tap * p.tap_bytes;
    for (int block = 0; block < p.depth; block++) {
      if (side.ahead < side.end) fetch_ahead(side.ahead, kSideLines);
      fetch_ahead(ahead, tile.lines);
      if (!tile.lines && panels == 1) {
        fetch_block<F>(weights + kLead);
      } else if (!tile.lines && tap + 1 == p.taps && block + 1 == p.depth) {
        // The processor follows several streams by itself, once each has begun.
        for (int i = panels; i < 2 * panels; i++) fetch_block<F>(tile.weights + i * p.panel_bytes);
      }
      add_block<F>(sums, weights, p.panel_bytes, inputs, offset);
      weights += block_bytes(F);
      offset += F == Format::int16 ? sizeof(Block16) : sizeof(Block8);
    }
  }
  SONANT_UNROLL
  for (int r = 0; r < R; r++) {
    SONANT_UNROLL
    for (int v = 0; v < V; v++) store(tile.sums + r * kTaskColumns + v * kLanes, sums[r][v]);
  }
  if (!side.resume) return;
  tile.side->ahead = side.ahead;
  if (side.ahead >= side.end) side.resume(*tile.side);
}

// Rounding grows with the length of a running sum, so a long one is made in stretches.
template <Format F, int R, int V>
SONANT_INLINE void sum_floats(const MatmulTask& p, const Tile& tile,
                              const char* const (&inputs)[R]) {
  constexpr int kStretch = 8 * kBlock;
  const char *weights = tile.weights, *ahead = tile.ahead;
  const float* before = tile.bias;
  int before_stride = 0;
  for (int tap = 0; tap < p.taps; tap++) {
    size_t offset = tap * p.tap_bytes;
    for (int done = 0; done < p.depth; done += kStretch) {
      Floats sums[R][V] = {};
      for (int left = lesser(p.depth - done, kStretch); left > 0; left -= kBlock) {
        fetch_ahead(ahead, tile.lines);
        for (size_t end = offset + 4 * lesser(left, kBlock); offset < end; offset += 4) {
          add_floats<F>(sums, weights, p.panel_bytes, inputs, offset);
          weights += kPanel * (F == Format::bf16 ? 2 : 4);
        }
      }
      SONANT_UNROLL
      for (int r = 0; r < R; r++) {
        SONANT_UNROLL
        for (int v = 0; v < V; v++) {
          Floats total = load(before + r * before_stride + v * kLanes) + sums[r][v];
          store(tile.sums + r * kTaskColumns + v * kLanes, total);
        }
      }
      before = tile.sums, before_stride = kTaskColumns;
    }
  }
}

template <Format F, int R, int Panels>
__attribute__((noinline)) void multiply_tile(const MatmulTask& p, const Tile& tile) {
  const char* inputs[R];
  SONANT_UNROLL
  for (int r = 0; r < R; r++) inputs[r] = tile.inputs[r];
  if constexpr (is_integer(F)) {
    sum_blocks<F, R, Panels * kPanelVectors>(p, tile, inputs);
  } else {
    sum_floats<F, R, Panels * kPanelVectors>(p, tile, inputs);
  }
}

// Picks the compiled tile for a count of rows and panels.
template <Format F, int R = greater(tile_rows(F), streaming_rows(F))>
SONANT_INLINE void multiply_rows(const MatmulTask& p, const Tile& tile, int rows, int panels) {
  if constexpr (R > 1) {
    if (rows < R) return multiply_rows<F, R - 1>(p, tile, rows, panels);
  }
  if constexpr (tile_panels(F, R) >= 4) {
    if (panels == 4) return multiply_tile<F, R, 4>(p, tile);
  }
  if constexpr (tile_panels(F, R) >= 2) {
    if (panels == 2) return multiply_tile<F, R, 2>(p, tile);
  }
  multiply_tile<F, R, 1>(p, tile);
}

template <Format F>
void multiply(const MatmulTask& p, float* sums) {
  bool streaming = p.rows <= streaming_rows(F);
  bool one_stream = streaming && (p.rows > 1 || p.reading == Reading::in_order);
  int tiles = streaming ? 1 : (p.rows + tile_rows(F) - 1) / tile_rows(F);
  int blocks = p.taps * (is_integer(F) ? p.depth : (p.depth + kBlock - 1) / kBlock);
  int panels = one_stream ? 1 : tile_panels(F, (p.rows + tiles - 1) / tiles);
  for (int panel = 0; panel < p.panels; panel += panels) {
    while (panel + panels > p.panels) panels /= 2;
    const char* weights = p.weights + panel * p.panel_bytes;
    // Later tiles find these panels in cache and would leave the memory bus idle, so each tile
    // fetches its share of the panels that come next.
    size_t bytes = panels * p.panel_bytes;
    bool alone = streaming || (tiles == 1 && panels > 1);
    int lines = alone ? 0 : (bytes / kLine + blocks * tiles - 1) / (blocks * tiles);
    for (int tile = 0, row = 0; tile < tiles; tile++) {
      int rows = (p.rows - row) / (tiles - tile);
      const char* ahead = weights + bytes + bytes / tiles * tile;
      float* corner = sums + row * kTaskColumns + panel * kPanel;
      Tile work{weights, p.inputs + row, p.bias + panel * kPanel, corner, ahead, lines};
      if (!alone) work.side = p.side;
      multiply_rows<F>(p, work, rows, panels);
      row += rows;
    }
  }
}

// With one output, lanes hold inputs instead.
void multiply_by_row(const MatmulTask& p, float* sums) {
  for (int row = 0; row < p.rows; row++) {
    Floats sum = {};
    const float* weights = (const float*)p.weights;
    for (int tap = 0; tap < p.taps; tap++, weights += p.depth) {
      const float* x = (const float*)(p.inputs[row] + tap * p.tap_bytes);
      for_vectors(p.depth, [&](int i, int left) SONANT_INLINE_LAMBDA {
        sum = fma(load_some(x + i, left), load_some(weights + i, left), sum);
      });
    }
    for (int i = 0; i < kPanel; i += kLanes)
      store(sums + row * kTaskColumns + i, sum_lanes(sum) + p.bias[0]);
  }
}

// Writes the task's sums, kTaskColumns to a row.
using Multiply = void(const MatmulTask&, float* sums);

void multiply_any(const MatmulTask& p, float* sums) {
  constexpr Multiply* by_format[] = {
      multiply<Format::fp32>,  multiply<Format::bf16>, multiply_by_row,       nullptr,
      multiply<Format::int16>, multiply<Format::int8>, multiply<Format::int4>};
  by_format[(int)p.format](p, sums);
}

// Applies the activation to `count` rows of sums, in place.
void activate_sums(const MatmulTask& p, float* sums, int count) {
  if (p.gated) {
    for (int row = 0; row < count; row++, sums += kTaskColumns) {
      for (int column = 0; column < p.columns; column += kPanel) {
        float* gate = sums + 2 * column;
        apply(gate, gate, kPanel, p.function);
        for (int i = 0; i < kPanel; i += kLanes) {
          store(sums + column + i, load(gate + i) * load(gate + kPanel + i));
        }
      }
    }
  } else if (p.columns == kTaskColumns) {
    apply(sums, sums, count * kTaskColumns, p.function);
  } else {
    for (int row = 0; row < count; row++, sums += kTaskColumns) {
      apply(sums, sums, p.panels * kPanel, p.function);
    }
  }
}

// Turns `count` rows of sums into output rows, `step` apart from `first`.
SONANT_INLINE void finish(const MatmulTask& p, float* sums, int count, int first, int step) {
  if (p.function != Function::none) activate_sums(p, sums, count);
  const Rows gate = p.gate, add = p.add, out = p.out;
  for (int row = first, columns = p.columns; count--; row += step, sums += kTaskColumns) {
    for_vectors(columns, [=](int i, int left) SONANT_INLINE_LAMBDA {
      Floats v = load(sums + i);
      if (gate.data) v *= load_some(gate.data + row * gate.stride + i, left);
      if (add.data) v += load_some(add.data + row * add.stride + i, left);
      store_some(out.data + row * out.stride + i, v, left);
    });
  }
}

// These lines are often in another core's cache, and can cross over while the sums are made.
SONANT_INLINE void fetch_outputs(const MatmulTask& p, int count, int first, int step) {
  for (int row = first; count--; row += step) {
    for (int i = 0; i < p.columns; i += kLine / sizeof(float)) {
      prefetch_for_writing(p.out.data + row * p.out.stride + i);
      if (p.add.data) prefetch_to_l2(p.add.data + row * p.add.stride + i);
    }
  }
}

// Multiplies only the other rows, and moves their sums into place.
template <Multiply multiply>
void multiply_around_zeros(const MatmulTask& p, float* sums) {
  auto is_zero = [&](int row) { return p.zero_rows >> row & 1; };
  const char* inputs[kTaskRows];
  MatmulTask rest = p;
  rest.inputs = inputs, rest.rows = 0;
  for (int row = 0; row < p.rows; row++) {
    if (!is_zero(row)) inputs[rest.rows++] = p.inputs[row];
  }
  if (rest.rows) multiply(rest, sums);
  for (int row = p.rows - 1; row >= 0; row--) {
    const float* from = is_zero(row) ? p.bias : sums + --rest.rows * kTaskColumns;
    memmove(sums + row * kTaskColumns, from, sizeof(float) * p.panels * kPanel);
  }
}

template <Multiply multiply>
void matmul(const MatmulTask& p) {
  alignas(kLine) float sums[kTaskRows * kTaskColumns];
  fetch_outputs(p, p.rows, 0, 1);
  p.zero_rows ? multiply_around_zeros<multiply>(p, sums) : multiply(p, sums);
  finish(p, sums, p.rows, 0, 1);
}

}  // namespace
}  // namespace sonant
