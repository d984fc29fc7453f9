// Finds where top-k cuts by counting, since partitioning mispredicts a branch every few logits.
#pragma once

#include "simd.h"

namespace sonant {
namespace {

// Turns a float's bits into an integer that sorts as the float does, and back again.
SONANT_INLINE int32_t sortable(int32_t bits) { return bits ^ (bits >> 31 & INT32_MAX); }

float kth_largest(const float* x, int count, int k, void* spare) {
  int32_t* keys = (int32_t*)spare;
  for (int i = 0; i < count; i++) store(keys + i, sortable(load<int32_t>(x + i)));
  store(keys + count, splat(INT32_MIN));
  // Builds the highest key that k of them reach, one bit at a time.
  int32_t found = INT32_MIN;
  for (uint32_t bit = 1u << 31; bit; bit >>= 1) {
    int32_t trial = found + bit;
    Ints reaching = {};
    for (int i = 0; i < count; i += kLanes) reaching -= load<Ints>(keys + i) >= trial;
    if (sum_lanes(reaching)[0] >= k) found = trial;
  }
  found = sortable(found);
  return load<float>(&found);
}

}  // namespace
}  // namespace sonant
