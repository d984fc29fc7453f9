// Threads that share out numbered tasks. They spin between ops and sleep when the work stops.
#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <memory>
#include <mutex>
#include <span>
#include <thread>
#include <vector>

namespace sonant {

// While one exists, this thread treats denormal floats as zero. They are very slow on x86.
class FlushDenormals {
 public:
  FlushDenormals();
  ~FlushDenormals();

 private:
  [[maybe_unused]] unsigned saved_ = 0;
};

class Pool {
 public:
  explicit Pool(int threads);
  ~Pool();

  int threads() const { return threads_; }

  // Calls body(task, thread) for every task, the caller being thread 0. `body` must not throw.
  template <class Body>
  void run(int tasks, const Body& body) {
    auto call = [](const void* f, int task, int thread) { (*(const Body*)f)(task, thread); };
    if (tasks > 1 && threads_ > 1) return share(tasks, call, &body);
    for (int task = 0; task < tasks; task++) body(task, 0);
  }

  // Names memory that a later job will read in the order of its tasks. From the next job on, a
  // thread that has to wait spends the time fetching the start of its own share.
  void expect(std::span<const char> memory) { expected_ = memory; }

 private:
  using Call = void (*)(const void*, int, int);

  // Each thread starts on a run of neighbouring tasks, then helps with the others' runs.
  struct alignas(128) Run {
    std::atomic<int> next;
    int end;
  };

  // How far one thread has fetched into the expected memory.
  class Lookahead {
   public:
    void aim(std::span<const char> memory, int thread, int threads);
    bool fetch_some();

   private:
    const char* share_ = nullptr;
    size_t fetched_ = 0, wanted_ = 0;
  };

  void share(int tasks, Call call, const void* body);
  void drain(int thread);
  void work(int thread);
  uint64_t await_job(uint64_t seen, Lookahead& lookahead);
  void stop();

  const int threads_;
  std::unique_ptr<Run[]> runs_;
  // A job number, an open flag and a count of workers inside. A job waits only for workers that
  // entered it, so one that is asleep or descheduled delays nothing.
  alignas(128) std::atomic<uint64_t> state_{0};
  Call call_ = nullptr;
  const void* body_ = nullptr;
  std::span<const char> expected_;
  alignas(128) Lookahead callers_lookahead_;
  alignas(128) std::atomic<int> sleepers_{0};
  std::atomic<bool> stopping_{false};
  std::mutex mutex_;
  std::condition_variable wake_;
  std::vector<std::thread> workers_;
};

}  // namespace sonant
