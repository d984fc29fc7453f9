#include "dispatch.h"

#if defined(SONANT_HAS_neon) && defined(__linux__)
#include <asm/hwcap.h>
#include <sys/auxv.h>
#elif defined(__x86_64__) && defined(__linux__)
#include <sys/syscall.h>
#include <unistd.h>
#endif

#define SONANT_DECLARE(isa)     \
  namespace isa {               \
  extern const Kernels kernels; \
  }

namespace sonant {

SONANT_DECLARE(amx)
SONANT_DECLARE(avx512)
SONANT_DECLARE(avxvnni)
SONANT_DECLARE(avx2)
SONANT_DECLARE(neon)
SONANT_DECLARE(portable)

#if defined(__x86_64__)
namespace {

// __builtin_cpu_supports would need a runtime library that Clang does not link on Windows.
struct Features {
  bool avx2 = false, avxvnni = false, avx512 = false, amx = false;
};

struct Leaf {
  uint32_t eax, ebx, ecx, edx;
};

Leaf cpuid(uint32_t number, uint32_t subleaf = 0) {
  Leaf leaf;
  asm volatile("cpuid"
               : "=a"(leaf.eax), "=b"(leaf.ebx), "=c"(leaf.ecx), "=d"(leaf.edx)
               : "a"(number), "c"(subleaf));
  return leaf;
}

// The kinds of register that the system saves when it switches threads.
uint32_t saved_registers() {
  uint32_t low, high;
  asm volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
  return low;
}

// Linux makes room for the tiles' state only in a process that asks for it.
bool may_use_tiles() {
#if defined(__linux__)
  constexpr int kRequestPermission = 0x1023, kTileData = 18;
  return syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
#else
  return false;
#endif
}

Features x86_features() {
  constexpr uint32_t kFma = 1 << 12, kXgetbv = 1 << 27, kAvx2 = 1 << 5, kVnni = 1 << 11;
  constexpr uint32_t kAvx512 = 1 << 16 | 1 << 17 | 1 << 30 | 1u << 31;  // F, DQ, BW and VL
  constexpr uint32_t kYmmRegisters = 0x06, kZmmRegisters = 0xE6, kTileRegisters = 0x60000;
  constexpr uint32_t kAvxVnni = 1 << 4, kAmx = 1 << 22 | 1 << 24;  // BF16 and TILE
  auto has = [](uint32_t bits, uint32_t wanted) { return (bits & wanted) == wanted; };
  if (cpuid(0).eax < 7 || !has(cpuid(1).ecx, kFma | kXgetbv)) return {};
  Leaf leaf = cpuid(7);
  uint32_t saved = saved_registers();
  Features found;
  found.avx2 = has(saved, kYmmRegisters) && has(leaf.ebx, kAvx2);
  found.avxvnni = found.avx2 && leaf.eax >= 1 && has(cpuid(7, 1).eax, kAvxVnni);
  found.avx512 = has(saved, kZmmRegisters) && has(leaf.ebx, kAvx512) && has(leaf.ecx, kVnni);
  found.amx = found.avx512 && has(saved, kTileRegisters) && has(leaf.edx, kAmx) && may_use_tiles();
  return found;
}

}  // namespace
#endif

std::vector<const Kernels*> usable_kernels() {
  std::vector<const Kernels*> usable;
#if defined(SONANT_HAS_avx2)
  static const Features features = x86_features();
  if (features.amx) usable.push_back(&amx::kernels);
  if (features.avx512) usable.push_back(&avx512::kernels);
#if defined(SONANT_HAS_avxvnni)
  if (features.avxvnni) usable.push_back(&avxvnni::kernels);
#endif
  if (features.avx2) usable.push_back(&avx2::kernels);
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
