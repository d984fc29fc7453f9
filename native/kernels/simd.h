// Vector types, and the few operations that differ between instruction sets.
//
// Code in this folder uses no standard-library templates and has internal linkage: the linker
// could otherwise keep an AVX-512 copy of an inline function for every caller.
#pragma once

#include <cstring>

#include "../kernels.h"
#include "../prefetch.h"

#if defined(SONANT_ISA_avxvnni)
#define SONANT_ISA_avx2  // It differs only in its dot products.
#endif

#if defined(SONANT_ISA_avx512) || defined(SONANT_ISA_avx2)
#include <immintrin.h>
#elif defined(SONANT_ISA_neon)
#include <arm_neon.h>
#endif

#define SONANT_INLINE inline __attribute__((always_inline))
#define SONANT_INLINE_LAMBDA __attribute__((always_inline))
#define SONANT_UNROLL _Pragma("GCC unroll 16")

namespace sonant {
namespace {

#if defined(SONANT_ISA_avx512)
constexpr int kLanes = 16, kRegisters = 32;
#elif defined(SONANT_ISA_avx2)
constexpr int kLanes = 8, kRegisters = 16;
#elif defined(SONANT_ISA_neon)
constexpr int kLanes = 4, kRegisters = 32;
#else
constexpr int kLanes = 4, kRegisters = 16;
#endif
constexpr int kPanelVectors = kPanel / kLanes;

typedef float Floats __attribute__((vector_size(4 * kLanes)));
typedef int32_t Ints __attribute__((vector_size(4 * kLanes)));
typedef uint32_t Words __attribute__((vector_size(4 * kLanes)));
typedef int16_t Halves __attribute__((vector_size(4 * kLanes)));
typedef uint16_t NarrowWords __attribute__((vector_size(2 * kLanes)));
typedef int8_t NarrowBytes __attribute__((vector_size(kLanes)));

template <class T>
constexpr T lesser(T a, T b) {
  return a < b ? a : b;
}

template <class T>
constexpr T greater(T a, T b) {
  return a > b ? a : b;
}

template <class T = Floats>
SONANT_INLINE T load(const void* from) {
  T value;
  memcpy(&value, from, sizeof value);
  return value;
}

template <class T>
SONANT_INLINE void store(void* to, T value) {
  memcpy(to, &value, sizeof value);
}

// These two touch only the first `count` lanes' memory; missing lanes load as zero.
SONANT_INLINE Floats load_some(const float* from, int count) {
  if (__builtin_expect(count >= kLanes, 1)) return load(from);
  Floats value = {};
  for (int i = 0; i < count; i++) value[i] = from[i];
  return value;
}

SONANT_INLINE void store_some(float* to, Floats value, int count) {
  if (__builtin_expect(count >= kLanes, 1)) return store(to, value);
  for (int i = 0; i < count; i++) to[i] = value[i];
}

SONANT_INLINE Floats splat(float x) { return x - Floats{}; }
SONANT_INLINE Ints splat(int32_t x) { return x - Ints{}; }
SONANT_INLINE Floats to_floats(Ints x) { return __builtin_convertvector(x, Floats); }
SONANT_INLINE Floats magnitude(Floats x) { return (Floats)((Ints)x & 0x7FFFFFFF); }

SONANT_INLINE Ints lane_numbers() {
  static constexpr int32_t numbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  return load<Ints>(numbers);
}

// dot_bytes adds to each lane the four products of unsigned `weights` and signed `levels`.
// dot_halves adds the two products of signed 16-bit values.
#if defined(SONANT_ISA_avx512)

constexpr bool kFastInt16 = true, kSignedBytes = false;
SONANT_INLINE Floats fma(Floats a, Floats b, Floats c) { return _mm512_fmadd_ps(a, b, c); }
SONANT_INLINE Ints dot_bytes(Ints sum, Ints weights, Ints levels) {
  return (Ints)_mm512_dpbusd_epi32((__m512i)sum, (__m512i)weights, (__m512i)levels);
}
SONANT_INLINE Ints dot_halves(Ints sum, Ints weights, Ints levels) {
  return (Ints)_mm512_dpwssd_epi32((__m512i)sum, (__m512i)weights, (__m512i)levels);
}
SONANT_INLINE Ints load_halves(const void* from) {
  return (Ints)_mm512_maskz_cvtepu16_epi32(0xFFFF, load<__m256i>(from));
}
SONANT_INLINE Ints load_bytes(const void* from) {
  return (Ints)_mm512_maskz_cvtepi8_epi32(0xFFFF, load<__m128i>(from));
}

#elif defined(SONANT_ISA_avx2)

constexpr bool kFastInt16 = true, kSignedBytes = false;
SONANT_INLINE Floats fma(Floats a, Floats b, Floats c) { return _mm256_fmadd_ps(a, b, c); }
#if defined(SONANT_ISA_avxvnni)
SONANT_INLINE Ints dot_bytes(Ints sum, Ints weights, Ints levels) {
  return (Ints)_mm256_dpbusd_avx_epi32((__m256i)sum, (__m256i)weights, (__m256i)levels);
}
SONANT_INLINE Ints dot_halves(Ints sum, Ints weights, Ints levels) {
  return (Ints)_mm256_dpwssd_avx_epi32((__m256i)sum, (__m256i)weights, (__m256i)levels);
}
#else
SONANT_INLINE Ints dot_halves(Ints sum, Ints weights, Ints levels) {
  sum += (Ints)_mm256_madd_epi16((__m256i)weights, (__m256i)levels);
  // Stops the compiler from regrouping a block's additions into a tree that spills.
  asm("" : "+x"(sum));
  return sum;
}
SONANT_INLINE Ints dot_bytes(Ints sum, Ints weights, Ints levels) {
  // The quantiser bounds each pair of levels, so these 16-bit sums never saturate.
  Ints pairs = (Ints)_mm256_maddubs_epi16((__m256i)weights, (__m256i)levels);
  return dot_halves(sum, pairs, splat(0x00010001));
}
#endif
SONANT_INLINE Ints load_halves(const void* from) {
  return (Ints)_mm256_cvtepu16_epi32(load<__m128i>(from));
}
SONANT_INLINE Ints load_bytes(const void* from) {
  return (Ints)_mm256_cvtepi8_epi32(_mm_loadl_epi64((const __m128i*)from));
}

#else

SONANT_INLINE Ints low_half(Ints x) { return (Ints)((Words)x << 16) >> 16; }
SONANT_INLINE Ints dot_halves(Ints sum, Ints weights, Ints levels) {
  return sum + low_half(weights) * low_half(levels) + (weights >> 16) * (levels >> 16);
}
SONANT_INLINE Ints load_halves(const void* from) {
  return __builtin_convertvector(load<NarrowWords>(from), Ints);
}
SONANT_INLINE Ints load_bytes(const void* from) {
  return __builtin_convertvector(load<NarrowBytes>(from), Ints);
}

#if defined(SONANT_ISA_neon)
// This instruction takes signed weights, so int8 weights lose their offset as they are loaded.
constexpr bool kFastInt16 = false, kSignedBytes = true;
SONANT_INLINE Floats fma(Floats a, Floats b, Floats c) {
  return (Floats)vfmaq_f32((float32x4_t)c, (float32x4_t)a, (float32x4_t)b);
}
SONANT_INLINE Ints dot_bytes(Ints sum, Ints weights, Ints levels) {
  return (Ints)vdotq_s32((int32x4_t)sum, (int8x16_t)weights, (int8x16_t)levels);
}
#else
constexpr bool kFastInt16 = false, kSignedBytes = false;
SONANT_INLINE Floats fma(Floats a, Floats b, Floats c) { return a * b + c; }
SONANT_INLINE Ints dot_bytes(Ints sum, Ints weights, Ints levels) {
  Halves even = (Halves)(weights & 0x00FF00FF) * ((Halves)((Words)levels << 8) >> 8);
  Halves odd = (Halves)((weights >> 8) & 0x00FF00FF) * ((Halves)levels >> 8);
  Ints pairs = (Ints)(even + odd);
  return sum + low_half(pairs) + (pairs >> 16);
}
#endif

#endif

// Without a dot product instruction, dot_bytes adds each pair of products in 16 bits. The quantiser
// then bounds the sum of each pair of levels too, at the price of a coarser step.
#if defined(SONANT_ISA_portable) || (defined(SONANT_ISA_avx2) && !defined(SONANT_ISA_avxvnni))
constexpr bool kNarrowPairs = true;
#else
constexpr bool kNarrowPairs = false;
#endif

// With 4-bit weights, a whole block's sums fit 16 bits. On AVX2 that halves the multiplications:
// dot_nibbles keeps two such sums in each lane.
#if defined(SONANT_ISA_avx2) && !defined(SONANT_ISA_avxvnni)
constexpr bool kNarrowNibbles = true;
SONANT_INLINE Ints dot_nibbles(Ints sums, Ints weights, Ints levels) {
  sums = (Ints)((Halves)sums + (Halves)_mm256_maddubs_epi16((__m256i)weights, (__m256i)levels));
  asm("" : "+x"(sums));  // As in dot_halves.
  return sums;
}
#else
constexpr bool kNarrowNibbles = false;
constexpr auto dot_nibbles = dot_bytes;
#endif

SONANT_INLINE Floats load_bf16(const void* from) {
  return (Floats)((Words)load_halves(from) << 16);
}

// Narrows lanes that already fit.
SONANT_INLINE void store_levels(int16_t* to, Ints x) {
#if defined(SONANT_ISA_avx2)
  __m256i wide = (__m256i)x;
  store(to, _mm_packs_epi32(_mm256_castsi256_si128(wide), _mm256_extracti128_si256(wide, 1)));
#else
  store(to, __builtin_convertvector(x, NarrowWords));
#endif
}

SONANT_INLINE void store_levels(int8_t* to, Ints x) {
#if defined(SONANT_ISA_avx2)
  int16_t halves[kLanes];
  store_levels(halves, x);
  _mm_storel_epi64((__m128i*)to, _mm_packs_epi16(load<__m128i>(halves), __m128i{}));
#else
  store(to, __builtin_convertvector(x, NarrowBytes));
#endif
}

// Exchanges each lane with the one `Distance` away.
template <int Distance, class Vector>
SONANT_INLINE Vector exchange(Vector x) {
#if defined(__clang__)
  Vector y;
  SONANT_UNROLL
  for (int i = 0; i < kLanes; i++) y[i] = x[i ^ Distance];
  return y;
#else
  return __builtin_shuffle(x, lane_numbers() ^ Distance);
#endif
}

// These two leave their result in every lane.
template <int Distance = kLanes / 2, class Vector>
SONANT_INLINE Vector sum_lanes(Vector x) {
  if constexpr (Distance == 0) {
    return x;
  } else {
    return sum_lanes<Distance / 2>(x + exchange<Distance>(x));
  }
}

template <int Distance = kLanes / 2, class Vector>
SONANT_INLINE Vector max_lanes(Vector x) {
  if constexpr (Distance == 0) {
    return x;
  } else {
    return max_lanes<Distance / 2>(greater(x, exchange<Distance>(x)));
  }
}

}  // namespace
}  // namespace sonant
