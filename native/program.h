// Running a list of ops over a batch of sequences.
#pragma once

#include <algorithm>
#include <memory>
#include <span>
#include <vector>

#include "ops.h"
#include "pool.h"
#include "reading.h"

namespace sonant {

// Aligned working memory that only grows. Growing discards its contents.
class Buffer {
 public:
  char* reserve(size_t bytes);
  char* data() const { return data_.get(); }

 private:
  struct Free {
    void operator()(char* data) const;
  };
  std::unique_ptr<char, Free> data_;
  size_t size_ = 0;
};

struct alignas(128) LastBlock {
  uint64_t matmul = 0;
  int block = 0;
};

// The kernels and working memory that a back end's programs share. Acquiring the pool guards them.
struct Device {
  Device(Pool& pool, int threads, const Kernels& kernels)
      : pool(pool), threads(threads), kernels(kernels), last_blocks(threads) {}

  Pool& pool;
  const int threads;
  const Kernels& kernels;
  std::vector<Buffer> values;
  Buffer staging, points, scratch;
  std::vector<LastBlock> last_blocks;  // For each thread.
  // Only the calling thread writes these, so they are kept off the lines that workers read.
  alignas(128) uint64_t matmuls = 0;
  ReadingTrial reading;
};

// Memory that Python owns: fixed-size state for each slot, and pages of keys and values.
struct Storage {
  char* states;
  size_t state_bytes;
  int slots;
  char* pages;
  size_t page_bytes;
  const int32_t* table;
  int table_width;
};

struct Sequence {
  int slot, start, steps;
  int steps_before;  // Of the earlier sequences in the batch.
};

// One run of a program: its batch, and where each value's rows are.
class Forward {
 public:
  Forward(Device& device, const Storage& storage, std::vector<Sequence> sequences);

  int size() const { return (int)sequences.size(); }
  int rows(const View& v) const { return v.rows * (v.stepped ? steps_ : size()); }
  int rows(const View& v, int i) const { return v.rows * (v.stepped ? sequences[i].steps : 1); }
  int first_row(const View& v, int i) const {
    return v.rows * (v.stepped ? sequences[i].steps_before : i);
  }
  int sequence_of(const View& v, int row) const;

  float* row(const View& v, int index) const {
    return (float*)device.values[v.buffer].data() + v.offset + index * v.stride;
  }
  char* state(int i, size_t offset) const {
    return storage.states + sequences[i].slot * storage.state_bytes + offset;
  }

  // Gives every thread `floats` of its own, until the next call.
  Rows scratch(size_t floats);

  // Calls body(begin, end, thread) over `count` rows, in parallel if that is worth it.
  template <class Body>
  void for_row_ranges(int count, int channels, const Body& body) {
    int each = std::max(1, kElementsPerTask / std::max(channels, 1));
    device.pool.run((count + each - 1) / each, [=](int task, int thread) {
      body(task * each, std::min(count, (task + 1) * each), thread);
    });
  }

  template <class Body>
  void for_rows(const View& v, const Body& body) {
    for_row_ranges(rows(v), v.channels, [&](int begin, int end, int) {
      for (int index = begin; index < end; index++) body(index);
    });
  }

  Device& device;
  const Kernels& kernels;
  const Storage& storage;
  const std::vector<Sequence> sequences;

 private:
  static constexpr int kElementsPerTask = 2048;
  int steps_ = 0;
};

struct Program {
  Program(const Storage&, std::vector<Op>, std::vector<View> values, std::vector<View> inputs,
          std::vector<View> outputs);

  void run(Device&, std::vector<Sequence>, const std::vector<std::span<const char>>& input_data,
           const std::vector<std::span<char>>& output_data);

  Storage storage;
  std::vector<Op> ops;
  std::vector<View> values, inputs, outputs;
  std::vector<double> seconds;  // Spent in each op so far.
};

}  // namespace sonant
