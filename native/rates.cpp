#include "rates.h"

#include <chrono>

namespace sonant {
namespace {

// `task` returns how much work it did.
template <class Task>
double best_rate(Device& device, int trials, int tasks, const Task& task) {
  auto lock = device.pool.acquire(device.threads);
  double best = 0;
  for (int trial = 0; trial < trials; trial++) {
    std::atomic<int64_t> work = 0;
    auto begin = std::chrono::steady_clock::now();
    device.pool.run(tasks, [&](int index, int) { work += task(index); });
    std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - begin;
    best = std::max(best, work / elapsed.count());
  }
  return best;
}

}  // namespace

double measure_bytes_per_second(Device& device, std::span<const char> memory, int trials) {
  // Not a power of two, or the streams would share cache sets.
  constexpr size_t kShare = 250 << 10;
  auto with = [&](int streams) {
    return best_rate(device, trials, memory.size() / kShare, [&](int index) {
      device.kernels.read_memory(memory.data() + index * kShare, kShare, streams);
      return (int64_t)kShare;
    });
  };
  return std::max(with(1), with(4));
}

double measure_multiply_adds_per_second(Device& device, Format format) {
  return best_rate(device, kTrials, 32 * device.threads,
                   [&](int) { return (int64_t)device.kernels.spin_multiply_adds(format, 10000); });
}

}  // namespace sonant
