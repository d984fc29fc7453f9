// Built once for each instruction set, with SONANT_ISA set to its name.
#include "attention.h"
#include "matmul.h"
#include "quantize.h"
#include "ranking.h"
#include "winograd.h"
#if defined(SONANT_ISA_avx512)
#include "amx.h"
#endif

#define SONANT_QUOTE(name) #name
#define SONANT_NAME(name) SONANT_QUOTE(name)

namespace sonant {
namespace {

int32_t read_memory(const char* data, size_t bytes, int streams) {
  size_t length = bytes / streams;
  Ints seen = {};
  for (size_t at = 0; at + kLine <= length; at += kLine) {
    if (streams == 1) prefetch_to_l1(data + at + kLead);
    for (int stream = 0; stream < streams; stream++) {
      SONANT_UNROLL
      for (int i = 0; i < kLine; i += sizeof seen)
        seen |= load<Ints>(data + stream * length + at + i);
    }
  }
  return max_lanes(seen)[0];
}

// Repeats `step` on enough separate sums to hide its latency, and returns the lanes it computed.
template <class Vector, class Step>
double spin(int rounds, Step step) {
  constexpr int chains = 12;
  Vector sums[chains], total = {};
  for (int i = 0; i < chains; i++) sums[i] = Vector{} + (short)i;
  for (int round = 0; round < rounds; round++) {
    SONANT_UNROLL
    for (int i = 0; i < chains; i++) sums[i] = step(sums[i]);
  }
  SONANT_UNROLL
  for (int i = 0; i < chains; i++) total += sums[i];
  volatile float keep = total[0];
  (void)keep;
  return (double)rounds * chains * kLanes;
}

double spin_multiply_adds(Format format, int rounds) {
#if defined(SONANT_ISA_avx512)
  if (format == Format::bf16x3) return tiles::spin_split(rounds);
#endif
  Ints levels = splat(rounds);
  Floats factor = splat(1.0f / rounds);
  if (format == Format::int16) {
    return 2 * spin<Ints>(rounds, [=](Ints sum) { return dot_halves(sum, sum, levels); });
  }
  if (format == Format::int8) {
    return 4 * spin<Ints>(rounds, [=](Ints sum) { return dot_bytes(sum, sum, levels); });
  }
  return spin<Floats>(rounds, [=](Floats sum) { return fma(sum, factor, factor); });
}

template <Multiply multiply>
constexpr Kernels kernels_with(const char* name, bool has_tiles) {
  return {name,
          kFastInt16,
          has_tiles,
          matmul<multiply>,
          to_points<>,
          winograd_matmul<multiply>,
          attend,
          add_scores,
          normalize,
          activate,
          multiply_add,
          quantize,
          kth_largest,
          read_memory,
          spin_multiply_adds};
}

}  // namespace

namespace SONANT_ISA {
extern const Kernels kernels;
const Kernels kernels = kernels_with<multiply_any>(SONANT_NAME(SONANT_ISA), false);
}  // namespace SONANT_ISA

#if defined(SONANT_ISA_avx512)
namespace amx {
extern const Kernels kernels;
const Kernels kernels = kernels_with<tiles::multiply_on_tiles>("amx", true);
}  // namespace amx
#endif
}  // namespace sonant
