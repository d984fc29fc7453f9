// A frame's matmuls wait for memory and a codec's for arithmetic, so the two are run together.
//
// While a thread multiplies the codec's tiles, it prefetches one task's weights for the frame. When
// they have arrived, it runs that task between two tiles and claims another. The thread that ends a
// matmul runs the small ops up to the next one. No thread ever waits: it goes on with the codec.
#pragma once

#include "program.h"

namespace sonant {

class Overlap {
 public:
  // Takes `ops` up to the first matmul that does not suit. While it exists, `host`'s int16 matmuls
  // run them.
  Overlap(std::span<const Op> ops, const Forward&, Device& host);
  ~Overlap();

  bool done() const { return current_ == matmuls_.size(); }

  // Completes the matmul that is under way, and returns how many of the ops have then run.
  size_t settle();

 private:
  static constexpr int kMostRows = 4;

  // Tasks are numbered across all the matmuls.
  struct Matmul {
    const Linear& op;
    size_t index;
    int first_task, end_task;
  };

  // The task that one thread has claimed.
  struct alignas(128) Claim : SideTask {
    Overlap* overlap;
    size_t matmul = 0;
    int task = -1;
  };

  void prepare(size_t matmul);
  void multiply(const Matmul&, int task) const;
  void resume(Claim&);

  const std::span<const Op> ops_;
  Device& host_;
  Forward forward_;
  std::vector<Matmul> matmuls_;
  std::vector<Claim> claims_;
  size_t ops_run_ = 0;
  // These two are of the current matmul, and are written before it is made current.
  MatmulTask whole_;
  const char* inputs_[kMostRows];
  std::atomic<size_t> current_ = 0;
  alignas(128) std::atomic<int> claimed_ = 0, finished_ = 0;
};

}  // namespace sonant
