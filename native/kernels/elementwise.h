// Functions of one row: activations and norms. NaN in always gives NaN out.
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

// Calls body(index, lanes) over `count` floats. Whole vectors get a loop with no tests in it.
template <class Body>
SONANT_INLINE void for_vectors(int count, Body body) {
  int i = 0;
  for (; i + kLanes <= count; i += kLanes) body(i, kLanes);
  if (i < count) body(i, count - i);
}

template <class Body>
SONANT_INLINE void map(const float* x, float* y, int count, Body body) {
  for_vectors(count, [=](int i, int left) SONANT_INLINE_LAMBDA {
    store_some(y + i, body(load_some(x + i, left)), left);
  });
}

void apply(const float* x, float* y, int count, Function function) {
  auto with = [&](auto body) { map(x, y, count, body); };
  switch (function) {
    case Function::snake:  // It has parameters, so `activate` does it.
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
  }
}

// Over `rows` contiguous rows.
void activate(const float* x, float* y, int channels, int rows, const Activation& activation) {
  if (activation.function != Function::snake)
    return apply(x, y, rows * channels, activation.function);
  const float *frequency = activation.frequency, *gain = activation.gain;
  for (int row = 0; row < rows; row++, x += channels, y += channels) {
    for_vectors(channels, [=](int i, int left) SONANT_INLINE_LAMBDA {
      Floats v = load_some(x + i, left), wave = sine(v * load_some(frequency + i, left), 0);
      store_some(y + i, fma(wave * wave, load_some(gain + i, left), v), left);
    });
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

}  // namespace
}  // namespace sonant
