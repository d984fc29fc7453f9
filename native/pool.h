// The process's thread pool. Workers spin between ops, and sleep when the work stops.
//
// Each thread owns a contiguous share of a job's tasks, and claims them on a cache line of its own,
// so no line is written by all threads. A thread that finishes early steals from other shares. A
// job waits only for tasks that were claimed, so a sleeping or descheduled worker delays nothing.
#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <span>

namespace sonant {

constexpr int kMaxThreads = 1024;

// While one exists, this thread treats denormal floats as zero. They are very slow on x86.
class FlushDenormals {
 public:
  FlushDenormals();
  ~FlushDenormals();

 private:
  [[maybe_unused]] unsigned saved_ = 0;
};

// A pool is never destroyed: its workers are detached, and sleep until the process ends.
class Pool {
 public:
  ~Pool() = delete;

  // Runs every task on the calling thread, so any number of threads can use it, unacquired.
  static Pool& serial();

  // Waits for the pool to be free, and gives the caller `threads` threads, itself included.
  [[nodiscard]] std::unique_lock<std::mutex> acquire(int threads);

  int threads() const { return threads_.load(std::memory_order_relaxed); }

  // Calls body(task, thread) for every task, the caller being thread 0. `body` must not throw.
  template <class Body>
  void run(int tasks, const Body& body) {
    auto call = [](const void* f, int task, int thread) { (*(const Body*)f)(task, thread); };
    if (tasks > 1 && threads() > 1) return run_job(tasks, call, &body, sizeof body);
    for (int task = 0; task < tasks; task++) body(task, 0);
  }

  // Names memory that a later job will read in the order of its tasks. From the next job on, a
  // thread that has to wait spends the time prefetching the start of its own share.
  void prefetch_when_idle(std::span<const char> memory) {
    if (threads() > 1) next_upcoming_ = memory;
  }

 private:
  using Function = void (*)(const void*, int, int);
  class Prefetcher;

  // A job's number in the high bits, and a count of its tasks in the low bits.
  struct alignas(128) Counter {
    std::atomic<uint64_t> word{0};
  };

  void run_job(int tasks, Function function, const void* body, int body_bytes);
  uint64_t publish(int tasks);
  int run_share(uint64_t job, int owner, int thread);
  void take_part(uint64_t job, int thread);
  void work(int thread);
  uint64_t await_job(uint64_t seen, int thread, Prefetcher&);

  // What workers read, on one cache line.
  alignas(128) std::atomic<uint64_t> job_{0};
  std::atomic<int> threads_{1};
  std::atomic<int> body_bytes_{0};
  Function function_ = nullptr;
  std::atomic<const void*> body_{nullptr};
  std::atomic<const char*> upcoming_{nullptr};
  std::atomic<size_t> upcoming_bytes_{0};

  Counter unclaimed_[kMaxThreads], finished_[kMaxThreads];

  alignas(128) std::span<const char> next_upcoming_;
  int started_ = 1;
  std::atomic<int> sleepers_{0};
  std::mutex in_use_, sleep_;
  std::condition_variable job_published_, resized_;
};

}  // namespace sonant
