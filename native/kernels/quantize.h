// Turns input rows into the blocks that integer and split weights multiply.
#pragma once

#include "elementwise.h"

namespace sonant {
namespace {

// Stores a block's values, times `inverse` and rounded. Returns their sums by lane.
template <class Level>
SONANT_INLINE Words round_block(const float* x, float inverse, Level* levels) {
  Words total = {};
  SONANT_UNROLL
  for (int i = 0; i < kBlock; i += kLanes) {
    Floats shifted = fma(load(x + i), splat(inverse), splat(kRounder));
    Words rounded = (Words)shifted - (Words)splat(kRounder);
    store_levels(levels + i, (Ints)rounded);
    total += rounded;
  }
  return total;
}

// Reduces each of kLanes vectors, and leaves vector i's result in lane i. That takes a quarter of
// the shuffles that reducing them one by one would.
template <int Distance = kLanes / 2, class Vector, class Join>
SONANT_INLINE Vector reduce_each(Vector* v, Join join) {
  if constexpr (Distance == 0) {
    return v[0];
  } else {
    Ints upper = (lane_numbers() & Distance) != 0;
    SONANT_UNROLL
    for (int i = 0; i < Distance; i++) {
      Vector a = v[i], b = v[i + Distance];
      v[i] = join(upper ? b : a, exchange<Distance>(upper ? a : b));
    }
    return reduce_each<Distance / 2>(v, join);
  }
}

// Each of these converts a group of blocks. To fill a short group, its last block is repeated.
void convert(const float* const* x, Block8* const* blocks, int weight_offset) {
  // Magnitudes are compared as integers, where NaN is the largest.
  Ints peaks[kLanes];
  SONANT_UNROLL
  for (int b = 0; b < kLanes; b++) {
    peaks[b] = (Ints)splat(1e-30f);
    SONANT_UNROLL
    for (int i = 0; i < kBlock; i += kLanes) {
      Floats v = load(x[b] + i);
      peaks[b] = greater(peaks[b], (Ints)magnitude(v));
      if (kNarrowPairs) peaks[b] = greater(peaks[b], (Ints)magnitude(v + exchange<1>(v)));
    }
  }
  Floats ranges = (Floats)reduce_each(peaks, greater<Ints>);
  Floats inverses = 127.0f / ranges, scales = ranges * (1.0f / 127);
  Words totals[kLanes];
  SONANT_UNROLL
  for (int b = 0; b < kLanes; b++) totals[b] = round_block(x[b], inverses[b], blocks[b]->levels);
  Words corrections = reduce_each(totals, [](Words a, Words b) { return a + b; }) * -weight_offset;
  for (int b = 0; b < kLanes; b++) {
    blocks[b]->scale = scales[b];
    blocks[b]->correction = corrections[b];
  }
}

// Scaled by the block's length, as int16 weights are, so that no dot product overflows 32 bits.
void convert(const float* const* x, Block16* const* blocks, int) {
  constexpr float kLength = 32760;
  Floats squares[kLanes];
  SONANT_UNROLL
  for (int b = 0; b < kLanes; b++) {
    squares[b] = splat(1e-30f);
    SONANT_UNROLL
    for (int i = 0; i < kBlock; i += kLanes) {
      squares[b] = fma(load(x[b] + i), load(x[b] + i), squares[b]);
    }
  }
  Floats lengths = reduce_each(squares, [](Floats a, Floats b) { return a + b; });
  for (int b = 0; b < kLanes; b++) lengths[b] = __builtin_sqrtf(lengths[b]);
  Floats inverses = kLength / lengths, scales = lengths * (1 / kLength);
  for (int b = 0; b < kLanes; b++) {
    round_block(x[b], inverses[b], blocks[b]->levels);
    blocks[b]->scale = scales[b];
  }
}

void convert(const float* const* x, SplitBlock* const* blocks, int) {
  auto pair = [](Words first, Words second) { return first >> 16 | (second & 0xFFFF0000); };
  auto nearest = [](Floats v) { return ((Words)v + 0x8000) & 0xFFFF0000; };
  for (int b = 0; b < kLanes; b++) {
    SONANT_UNROLL
    for (int i = 0; i < kBlock / 2; i += kLanes) {
      Floats u = load(x[b] + i), v = load(x[b] + i + kBlock / 2);
      store(blocks[b]->high + i, pair(nearest(u), nearest(v)));
      store(blocks[b]->low + i,
            pair((Words)(u - (Floats)nearest(u)), (Words)(v - (Floats)nearest(v))));
    }
  }
}

template <class Block>
void quantize_rows(Rows x, int channels, int rows, char* to, size_t row_bytes,
                   int weight_offset = 0) {
  const float* sources[kLanes];
  Block* blocks[kLanes];
  float padded[kLanes][kBlock];
  int held = 0;
  for (int row = 0; row < rows; row++) {
    for (int at = 0; at < channels; at += kBlock) {
      sources[held] = x.data + row * x.stride + at;
      blocks[held] = (Block*)(to + row * row_bytes) + at / kBlock;
      if (channels - at < kBlock) {
        memset(padded[held], 0, sizeof padded[held]);
        memcpy(padded[held], sources[held], (channels - at) * sizeof(float));
        sources[held] = padded[held];
      }
      if (++held < kLanes) continue;
      convert(sources, blocks, weight_offset);
      held = 0;
    }
  }
  if (held == 0) return;
  for (int b = held; b < kLanes; b++) sources[b] = sources[held - 1], blocks[b] = blocks[held - 1];
  convert(sources, blocks, weight_offset);
}

void quantize(Rows x, int channels, int rows, Format weights, char* to, size_t row_bytes) {
  if (weights == Format::bf16x3) return quantize_rows<SplitBlock>(x, channels, rows, to, row_bytes);
  if (weights == Format::int16) return quantize_rows<Block16>(x, channels, rows, to, row_bytes);
  int weight_offset = weights == Format::int4 ? 8 : kSignedBytes ? 0 : 128;
  quantize_rows<Block8>(x, channels, rows, to, row_bytes, weight_offset);
}

}  // namespace
}  // namespace sonant
