#include "reading.h"

#include <algorithm>
#include <bit>

namespace sonant {
namespace {

// A smaller matmul's time says more about waking threads than about memory.
constexpr size_t kFewestBytes = 1 << 20;

double median(std::vector<double>& rates) {
  auto middle = rates.begin() + rates.size() / 2;
  std::nth_element(rates.begin(), middle, rates.end());
  return *middle;
}

}  // namespace

void ReadingTrial::record(size_t bytes, std::chrono::duration<double> elapsed) {
  if (bytes < kFewestBytes) return;
  rates_[(int)choice_].push_back(bytes / elapsed.count());
  turn_++;
  // Strict alternation would give each way its own half of a layer's matmuls.
  choice_ = (Reading)(is_over() ? median(rates_[1]) > median(rates_[0]) : std::popcount(turn_) % 2);
}

}  // namespace sonant
