// Prefetches that the compiler keeps. GCC takes a function that only prefetches for one with no
// effect, and drops its calls.
#pragma once

namespace sonant {

constexpr int kLine = 64;  // Bytes in a cache line.

namespace {

[[gnu::always_inline]] inline void prefetch_to_l1(const void* address) {
  __builtin_prefetch(address);
  asm volatile("");
}

[[gnu::always_inline]] inline void prefetch_to_l2(const void* address) {
  __builtin_prefetch(address, 0, 2);
  asm volatile("");
}

[[gnu::always_inline]] inline void prefetch_for_writing(const void* address) {
#if defined(__x86_64__)
  asm volatile("prefetchw (%0)" ::"r"(address));  // The builtin needs a compiler flag for this.
#else
  __builtin_prefetch(address, 1);
  asm volatile("");
#endif
}

}  // namespace
}  // namespace sonant
