#include "pool.h"

#include <algorithm>
#include <chrono>
#include <stdexcept>
#include <thread>

#include "prefetch.h"

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

namespace sonant {
namespace {

constexpr uint64_t kOneJob = 1 << 24;
// Longer than Python takes between two programs of a frame.
constexpr auto kSpinTime = std::chrono::microseconds(500);
constexpr int kSpinsPerYield = 256;
// About what a core's own cache holds. It is fetched a little at a time, so that no job waits.
constexpr size_t kMostAhead = 1 << 20, kBytesPerFetch = 512;

int count_of(uint64_t word) { return word % kOneJob; }
uint64_t with_count(uint64_t word, int count) { return word - count_of(word) + count; }
bool same_job(uint64_t a, uint64_t b) { return a / kOneJob == b / kOneJob; }

// Returns true now and then, after letting any other runnable thread have the core.
bool relax(int spins) {
#if defined(__x86_64__)
  _mm_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
  if (spins % kSpinsPerYield) return false;
  std::this_thread::yield();
  return true;
}

}  // namespace

#if defined(__x86_64__)
FlushDenormals::FlushDenormals() : saved_(_mm_getcsr()) { _mm_setcsr(0x9FC0); }
FlushDenormals::~FlushDenormals() { _mm_setcsr(saved_); }
#else
FlushDenormals::FlushDenormals() {}
FlushDenormals::~FlushDenormals() {}
#endif

// How far one thread has prefetched into its share of the upcoming memory.
class Pool::Prefetcher {
 public:
  void aim(const Pool& pool, int thread) {
    size_t each = pool.upcoming_bytes_.load(std::memory_order_relaxed) / pool.threads();
    const char* share = pool.upcoming_.load(std::memory_order_relaxed) + each * thread;
    if (share != share_) fetched_ = 0;
    share_ = share;
    wanted_ = std::min(each, kMostAhead);
  }

  bool fetch_some() {
    if (fetched_ >= wanted_) return false;
    size_t end = std::min(fetched_ + kBytesPerFetch, wanted_);
    for (; fetched_ < end; fetched_ += kLine) prefetch_to_l2(share_ + fetched_);
    return true;
  }

 private:
  const char* share_ = nullptr;
  size_t fetched_ = 0, wanted_ = 0;
};

Pool& Pool::serial() {
  static Pool* pool = new Pool;
  return *pool;
}

std::unique_lock<std::mutex> Pool::acquire(int threads) {
  if (threads < 1 || threads > kMaxThreads) throw std::invalid_argument("threads is out of range");
  std::unique_lock held(in_use_);
  if (threads == threads_) return held;
  for (; started_ < threads; started_++) std::thread(&Pool::work, this, started_).detach();
  publish(0);  // A late worker must not divide the last job among the new count of threads.
  std::lock_guard lock(sleep_);
  threads_ = threads;
  job_published_.notify_all();
  resized_.notify_all();
  return held;
}

uint64_t Pool::publish(int tasks) {
  uint64_t job = with_count(job_.load(std::memory_order_relaxed) + kOneJob, tasks);
  job_.store(job);
  return job;
}

void Pool::run_job(int tasks, Function function, const void* body, int body_bytes) {
  if ((uint64_t)tasks >= kOneJob) throw std::invalid_argument("an op has too many rows");
  function_ = function;
  body_.store(body, std::memory_order_relaxed);
  body_bytes_.store(body_bytes, std::memory_order_relaxed);
  upcoming_.store(next_upcoming_.data(), std::memory_order_relaxed);
  upcoming_bytes_.store(next_upcoming_.size(), std::memory_order_relaxed);
  uint64_t job = publish(tasks);
  if (sleepers_.load()) {
    std::lock_guard lock(sleep_);
    job_published_.notify_all();
  }
  take_part(job, 0);

  auto finished = [&] {
    int total = 0;
    for (int thread = 0; thread < threads(); thread++) {
      uint64_t word = finished_[thread].word.load(std::memory_order_acquire);
      total += same_job(word, job) ? count_of(word) : 0;
    }
    return total;
  };
  Prefetcher prefetcher;
  prefetcher.aim(*this, 0);
  for (int spins = 1; finished() < tasks; spins++) {
    if (!prefetcher.fetch_some()) relax(spins);
  }
}

// Runs what is left of one thread's share, and returns how many tasks that was.
int Pool::run_share(uint64_t job, int owner, int thread) {
  // Rounded up, so that the caller's share is never empty.
  auto bound = [&, threads = threads_.load()](int64_t i) {
    return (int)((count_of(job) * i + threads - 1) / threads);
  };
  int end = bound(owner + 1), size = end - bound(owner), done = 0;
  std::atomic<uint64_t>& unclaimed = unclaimed_[owner].word;
  for (uint64_t word = unclaimed.load();;) {
    // The first thread to come starts the count, provided that the job is still the current one.
    int left = same_job(word, job) ? count_of(word) : job_.load() == job ? size : 0;
    if (left == 0) return done;
    if (unclaimed.compare_exchange_weak(word, with_count(job, left - 1))) {
      function_(body_, end - left, thread);
      done++;
      word = unclaimed.load();
    }
  }
}

void Pool::take_part(uint64_t job, int thread) {
  int threads = threads_.load(), total = 0;
  auto run = [&](int owner) {
    if (int done = run_share(job, owner, thread)) {
      finished_[thread].word.store(with_count(job, total += done), std::memory_order_release);
    }
  };
  run(thread);
  // With one task each there is nothing to steal, but the caller must cover for absent workers.
  if (thread > 0 && count_of(job) <= threads) return;
  for (int owner = 0; owner < threads; owner++) prefetch_to_l1(&unclaimed_[owner]);
  for (int i = 1; i < threads; i++) run((thread + i) % threads);
}

uint64_t Pool::await_job(uint64_t seen, int thread, Prefetcher& prefetcher) {
  auto wanted = [&] { return thread < threads_; };
  auto published = [&] { return job_.load() != seen; };
  auto give_up = std::chrono::steady_clock::now() + kSpinTime;
  for (int spins = 1;; spins++) {
    uint64_t job = job_.load();
    if (!wanted()) {
      std::unique_lock lock(sleep_);
      resized_.wait(lock, wanted);
    } else if (job != seen) {
      return job;
    } else if (!prefetcher.fetch_some() && relax(spins) &&
               std::chrono::steady_clock::now() > give_up) {
      std::unique_lock lock(sleep_);
      sleepers_++;
      job_published_.wait(lock, published);
      sleepers_--;
    }
  }
}

void Pool::work(int thread) {
  FlushDenormals flush;
  Prefetcher prefetcher;
  for (uint64_t job = 0;;) {
    job = await_job(job, thread, prefetcher);
    // The body is on the caller's stack. Its lines would otherwise be missed one after another.
    const char* body = (const char*)body_.load(std::memory_order_relaxed);
    for (int at = body_bytes_.load(std::memory_order_relaxed); at >= 0; at -= kLine) {
      prefetch_to_l1(body + at);
    }
    prefetcher.aim(*this, thread);
    take_part(job, thread);
  }
}

}  // namespace sonant
