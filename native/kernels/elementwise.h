// Functions of one row: activations, norms and quantising. NaN in always gives NaN out.
#pragma once

#include "simd.h"

namespace sonant {
namespace {

// Adding this rounds a float to an integer, and leaves that integer in the low bits.
constexpr float kRounder = 12582912.0f;

template <class... Rest>
SONANT_INLINE Floats polynomial(Floats x, float constant, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return splat(constant);
  } else {
    return fma(polynomial(x, rest...), x, splat(constant));
  }
}

SONANT_INLINE Floats exponential(Floats x) {
  x = lesser(splat(88.0f), greater(splat(-87.0f), x));
  Floats shifted = fma(x, splat(1.44269504f), splat(kRounder));
  Floats twos = shifted - kRounder;
  Floats rest = fma(twos, splat(2.12194440e-4f), fma(twos, splat(-0.693359375f), x));
  Floats power = (Floats)(((Words)shifted + 127) << 23);
  return power * polynomial(rest, 1, 1, 1.f / 2, 1.f / 6, 1.f / 24, 1.f / 120, 1.f / 720);
}

// sin(x + phase * pi)
SONANT_INLINE Floats sine(Floats x, float phase) {
  Floats shifted = fma(x, splat(0.318309886f), splat(phase)) + kRounder;
  Floats turns = shifted - kRounder - phase;
  // Pi in three parts, each short enough that its product with `turns` is exact.
  x = fma(turns, splat(-3.140625f), x);
  x = fma(turns, splat(-9.67502593994140625e-4f), x);
  x = fma(turns, splat(-1.509957990978376e-7f), x);
  Floats y =
      x * polynomial(x * x, 1, -1.f / 6, 1.f / 120, -1.f / 5040, 1.f / 362880, -1.f / 39916800);
  return (Floats)((Words)y ^ ((Words)shifted << 31));
}

SONANT_INLINE Floats sigmoid(Floats x) { return 1.0f / (1.0f + exponential(-x)); }

// With Abramowitz and Stegun's 7.1.26 for the error function.
SONANT_INLINE Floats gelu(Floats x) {
  Floats z = magnitude(x) * 0.707106781f;
  Floats t = 1.0f / fma(z, splat(0.3275911f), splat(1.0f));
  Floats series =
      polynomial(t, 0.254829592f, -0.284496736f, 1.421413741f, -1.453152027f, 1.0614054f);
  Floats tail = 0.5f * t * series * exponential(-z * z);
  return x * (x > 0.0f ? 1.0f - tail : tail);
}

template <class Apply>
SONANT_INLINE void map(const float* x, float* y, int count, Apply apply) {
  int i = 0;
  for (; i + kLanes <= count; i += kLanes) store(y + i, apply(load(x + i)));
  if (i < count) store_some(y + i, apply(load_some(x + i, count - i)), count - i);
}

void activate(const float* x, float* y, int count, const Activation& activation) {
  auto with = [&](auto apply) { map(x, y, count, apply); };
  switch (activation.function) {
    case Function::none:
      if (x != y) memcpy(y, x, count * sizeof(float));
      return;
    case Function::relu:
      return with([](Floats v) { return greater(Floats{}, v); });
    case Function::elu:
      return with([](Floats v) { return v > 0.0f ? v : exponential(v) - 1.0f; });
    case Function::silu:
      return with([](Floats v) { return v / (1.0f + exponential(-v)); });
    case Function::gelu:
      return with([](Floats v) { return gelu(v); });
    case Function::gelu_tanh:
      return with([](Floats v) {
        return v / (1.0f + exponential(v * polynomial(v * v, -1.59576912f, -0.0713548163f)));
      });
    case Function::sigmoid:
      return with([](Floats v) { return sigmoid(v); });
    case Function::tanh:
      return with([](Floats v) { return 2.0f * sigmoid(2.0f * v) - 1.0f; });
    case Function::exp:
      return with([](Floats v) { return exponential(v); });
    case Function::sqrt:
      for (int i = 0; i < count; i++) y[i] = __builtin_sqrtf(greater(0.0f, x[i]));
      return;
    case Function::sin:
      return with([](Floats v) { return sine(v, 0); });
    case Function::cos:
      return with([](Floats v) { return sine(v, 0.5f); });
    case Function::clamp:
      return with([](Floats v) { return lesser(splat(1.0f), greater(splat(-1.0f), v)); });
    case Function::snake:
      for (int i = 0; i < count; i += kLanes) {
        Floats v = load_some(x + i, count - i);
        Floats wave = sine(v * load_some(activation.frequency + i, count - i), 0);
        store_some(y + i, fma(wave * wave, load_some(activation.gain + i, count - i), v),
                   count - i);
      }
  }
}

void normalize(const float* x, float* y, int count, const Norm& norm) {
  Floats mean = {}, squares = {};
  if (norm.centred) {
    for (int i = 0; i < count; i += kLanes) mean += load_some(x + i, count - i);
    mean = sum_lanes(mean) / (float)count;
  }
  for (int i = 0; i < count; i += kLanes) {
    Floats v = lane_numbers() < count - i ? load_some(x + i, count - i) - mean : Floats{};
    squares += v * v;
  }
  float scale = 1 / __builtin_sqrtf(sum_lanes(squares)[0] / count + norm.eps);
  for (int i = 0; i < count; i += kLanes) {
    Floats v = (load_some(x + i, count - i) - mean) * scale;
    if (norm.gain) v *= load_some(norm.gain + i, count - i);
    if (norm.bias) v += load_some(norm.bias + i, count - i);
    store_some(y + i, v, count - i);
  }
}

void multiply_add(const float* a, const float* b, const float* c, float* y, int count) {
  for (int i = 0; i < count; i += kLanes) {
    int left = count - i;
    Floats v = fma(load_some(a + i, left), load_some(b + i, left), load_some(c + i, left));
    store_some(y + i, v, left);
  }
}

template <class Block>
SONANT_INLINE void quantize_block(const float* x, Block& block, int weight_offset) {
  constexpr bool bytes = sizeof(block.levels) == kBlock;
  constexpr int vectors = kBlock / kLanes;
  constexpr float largest = bytes ? 127 : 8191;
  // Magnitudes are compared as integers, where NaN is the largest.
  Ints peak = (Ints)splat(1e-30f);
  SONANT_UNROLL
  for (int i = 0; i < vectors; i++) {
    Floats v = load(x + i * kLanes);
    peak = greater(peak, (Ints)magnitude(v));
    // Bounding the sum of each pair too lets dot_bytes work in 16 bits without saturating.
    if constexpr (bytes) peak = greater(peak, (Ints)magnitude(v + exchange<1>(v)));
  }
  Floats range = (Floats)max_lanes(peak), inverse = largest / range;
  Words total = {};
  SONANT_UNROLL
  for (int i = 0; i < vectors; i++) {
    Floats shifted = fma(load(x + i * kLanes), inverse, splat(kRounder));
    Words levels = (Words)shifted - (Words)splat(kRounder);
    store_levels(block.levels + i * kLanes, (Ints)levels);
    total += levels;
  }
  block.scale = range[0] * (1 / largest);
  if constexpr (bytes) block.correction = -weight_offset * sum_lanes(total)[0];
}

template <class Block>
void quantize_row(const float* x, int count, Block* blocks, int weight_offset) {
  for (; count >= kBlock; count -= kBlock, x += kBlock) quantize_block(x, *blocks++, weight_offset);
  if (count == 0) return;
  float padded[kBlock] = {};
  memcpy(padded, x, count * sizeof(float));
  quantize_block(padded, *blocks, weight_offset);
}

void quantize(const float* x, int count, Format weights, void* blocks) {
  if (weights == Format::int16) return quantize_row(x, count, (Block16*)blocks, 0);
  quantize_row(x, count, (Block8*)blocks, weights == Format::int4 ? 8 : kSignedBytes ? 0 : 128);
}

}  // namespace
}  // namespace sonant
