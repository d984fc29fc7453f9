// Winograd's convolution: from rows to points, a matmul at each point, and back to rows.
#pragma once

#include "matmul.h"

namespace sonant {
namespace {

// Adds to each of `sums` its share of `count` rows.
template <int N>
SONANT_INLINE void mix(Floats (&sums)[N], const float* factors, Rows x, int count, int lanes) {
  for (int row = 0; row < count; row++, factors += N) {
    Floats v = load_some(x.data + row * x.stride, lanes);
    SONANT_UNROLL
    for (int i = 0; i < N; i++) sums[i] = fma(v, splat(factors[i]), sums[i]);
  }
}

template <int N = kMaxPoints>
void to_points(const Winograd& w, Rows x, int count, int channels, Rows points) {
  if constexpr (N > kWinogradRows + 1) {
    if (w.points < N) return to_points<N - 1>(w, x, count, channels, points);
  }
  for (int at = 0; at < channels; at += kLanes) {
    Floats sums[N] = {};
    mix(sums, w.to_points, {x.data + at, x.stride}, count, channels - at);
    SONANT_UNROLL
    for (int i = 0; i < N; i++)
      store_some(points.data + i * points.stride + at, sums[i], channels - at);
  }
}

template <Multiply multiply>
void winograd_matmul(const MatmulTask& p, const Winograd& w, const RowTile* tiles, int dilation,
                     float* sums) {
  alignas(kLine) static constexpr float no_bias[kTaskColumns] = {};
  const size_t point_stride = p.rows * kTaskColumns + kPanel;
  const char* inputs[kTaskRows];
  MatmulTask each = p;
  each.bias = no_bias, each.inputs = inputs, each.taps = 1, each.panel_bytes /= p.taps;
  for (int point = 0; point < w.points; point++, each.weights += p.panels * each.panel_bytes) {
    for (int i = 0; i < p.rows; i++) inputs[i] = p.inputs[i] + point * p.tap_bytes;
    // Outputs are prefetched a few at a time, so that none holds up the arithmetic.
    for (int tile = point; tile < p.rows; tile += w.points) {
      fetch_outputs(p, tiles[tile].count, tiles[tile].first, dilation);
    }
    multiply(each, sums + point * point_stride);
  }
  for (int tile = 0; tile < p.rows; tile++) {
    alignas(kLine) float rows[kWinogradRows][kTaskColumns];
    for (int at = 0; at < p.panels * kPanel; at += kLanes) {
      Floats outputs[kWinogradRows];
      for (Floats& output : outputs) output = load(p.bias + at);
      Rows points{sums + tile * kTaskColumns + at, point_stride};
      mix(outputs, w.to_outputs, points, w.points, kLanes);
      for (int i = 0; i < kWinogradRows; i++) store(rows[i] + at, outputs[i]);
    }
    finish(p, rows[0], tiles[tile].count, tiles[tile].first, dilation);
  }
}

}  // namespace
}  // namespace sonant
