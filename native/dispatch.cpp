#include "dispatch.h"

#if defined(SONANT_HAS_neon) && defined(__linux__)
#include <asm/hwcap.h>
#include <sys/auxv.h>
#endif

#define SONANT_DECLARE(isa)     \
  namespace isa {               \
  extern const Kernels kernels; \
  }

namespace sonant {

SONANT_DECLARE(avx512)
SONANT_DECLARE(avx2)
SONANT_DECLARE(neon)
SONANT_DECLARE(portable)

std::vector<const Kernels*> usable_kernels() {
  std::vector<const Kernels*> usable;
#if defined(SONANT_HAS_avx512)
  if (__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
      __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512vnni")) {
    usable.push_back(&avx512::kernels);
  }
#endif
#if defined(SONANT_HAS_avx2)
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    usable.push_back(&avx2::kernels);
  }
#endif
#if defined(SONANT_HAS_neon) && defined(__linux__)
  if (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) usable.push_back(&neon::kernels);
#elif defined(SONANT_HAS_neon) && defined(__APPLE__)
  usable.push_back(&neon::kernels);  // Every Apple Silicon Mac has the dot product.
#endif
  usable.push_back(&portable::kernels);
  return usable;
}

}  // namespace sonant
