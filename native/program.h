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
      : pool(pool),
        threads(threads),
        kernels(kernels),
        last_blocks(threads),
        side_tasks(threads),
        solos(threads) {}

  // For one thread to run ops by itself.
  Device& solo(int thread) {
    if (!solos[thread]) solos[thread] = std::make_unique<Device>(Pool::serial(), 1, kernels);
    return *solos[thread];
  }

  Pool& pool;
  const int threads;
  const Kernels& kernels;
  std::vector<Buffer> values;
  Buffer staging, points, scratch;
  // These three have an entry for each thread.
  std::vector<LastBlock> last_blocks;
  std::vector<SideTask*> side_tasks;
  std::vector<std::unique_ptr<Device>> solos;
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

// A batch, and where each value's rows are.
class Forward {
 public:
  Forward(Device& device, const Storage& storage, std::vector<Sequence> sequences);
  // The same rows, with another device's threads and working memory.
  Forward(const Forward&, Device& device);

  int size() const { return (int)sequences.size(); }
  int rows(const View& v) const { return v.rows * (v.stepped ? steps_ : size()); }
  int rows(const View& v, int i) const { return v.rows * (v.stepped ? sequences[i].steps : 1); }
  int first_row(const View& v, int i) const {
    return v.rows * (v.stepped ? sequences[i].steps_before : i);
  }
  int sequence_of(const View& v, int row) const;

  float* row(const View& v, int index) const {
    return (float*)values_[v.buffer].data() + v.offset + index * v.stride;
  }
  char* state(int i, size_t offset) const {
    return storage.states + sequences[i].slot * storage.state_bytes + offset;
  }

  void reserve(const std::vector<View>& values);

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
  std::vector<Buffer>& values_;
  int steps_ = 0;
};

struct Program {
  Program(const Storage&, std::vector<Op>, std::vector<View> values, std::vector<View> inputs,
          std::vector<View> outputs);

  Storage storage;
  std::vector<Op> ops;
  std::vector<View> values, inputs, outputs;
  std::vector<double> seconds;  // Spent in each op so far.
};

struct Arguments {
  std::vector<Sequence> sequences;
  std::vector<std::span<const char>> inputs;
  std::vector<std::span<char>> outputs;
};

// One run of a program, which can pause between ops. It has the device's working memory until it
// is done. The inputs are copied at once, and the outputs are written after the last op.
class Run {
 public:
  Run(Program&, Device&, const Arguments&);

  Device& device() const { return forward_.device; }
  bool done() const { return next_op_ == program_.ops.size(); }

  // The caller must have acquired the pool. `codec` is a run on another device, which advances for
  // as long as it can overlap with this one.
  void finish(Run* codec = nullptr);

 private:
  void run_next_op();
  void overlap_with(Run& codec);
  void advance(size_t ops);

  Program& program_;
  Forward forward_;
  std::vector<std::span<char>> outputs_;
  size_t next_op_ = 0;
};

}  // namespace sonant
