// Which way of reading weights is faster differs between processors, by up to a third. So a
// device's first matmuls of one row take turns, and the faster way is kept.
#pragma once

#include <chrono>
#include <vector>

#include "kernels.h"

namespace sonant {

class ReadingTrial {
 public:
  Reading choice() const { return choice_; }
  bool is_over() const { return turn_ == kTurns; }

  // Of a matmul that has just read by `choice`.
  void record(size_t bytes, std::chrono::duration<double> elapsed);

 private:
  static constexpr unsigned kTurns = 256;
  Reading choice_ = Reading::in_order;
  unsigned turn_ = 0;
  std::vector<double> rates_[2];
};

}  // namespace sonant
