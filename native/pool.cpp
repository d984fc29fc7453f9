#include "pool.h"

#include <algorithm>
#include <chrono>

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

namespace sonant {
namespace {

constexpr uint64_t kOpen = 1ull << 31, kInside = kOpen - 1;
constexpr int kJobShift = 32;
// Longer than Python takes between two programs of a frame.
constexpr auto kSpinTime = std::chrono::microseconds(500);
constexpr int kSpinsPerYield = 256;
// About what a core's own cache holds. It is fetched a little at a time, so that no job waits.
constexpr size_t kMostAhead = 1 << 20, kBytesPerFetch = 512, kLine = 64;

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

void Pool::Lookahead::aim(std::span<const char> memory, int thread, int threads) {
  const char* share = memory.data() + memory.size() / threads * thread;
  if (share != share_) fetched_ = 0;
  share_ = share;
  wanted_ = std::min(memory.size() / threads, kMostAhead);
}

bool Pool::Lookahead::fetch_some() {
  if (fetched_ >= wanted_) return false;
  for (size_t end = std::min(fetched_ + kBytesPerFetch, wanted_); fetched_ < end;
       fetched_ += kLine) {
    __builtin_prefetch(share_ + fetched_, 0, 2);
  }
  return true;
}

Pool::Pool(int threads) : threads_(threads), runs_(new Run[threads]) {
  try {
    for (int thread = 1; thread < threads; thread++)
      workers_.emplace_back(&Pool::work, this, thread);
  } catch (...) {
    stop();
    throw;
  }
}

Pool::~Pool() { stop(); }

void Pool::stop() {
  {
    std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  wake_.notify_all();
  for (std::thread& worker : workers_) worker.join();
}

void Pool::share(int tasks, Call call, const void* body) {
  call_ = call;
  body_ = body;
  for (int thread = 0; thread < threads_; thread++) {
    runs_[thread].next.store((int64_t)tasks * thread / threads_, std::memory_order_relaxed);
    runs_[thread].end = (int64_t)tasks * (thread + 1) / threads_;
  }
  state_.fetch_add((1ull << kJobShift) + kOpen);
  if (sleepers_.load()) {
    std::lock_guard lock(mutex_);
    wake_.notify_all();
  }
  drain(0);
  state_.fetch_sub(kOpen);
  callers_lookahead_.aim(expected_, 0, threads_);
  for (int spins = 1; state_.load(std::memory_order_acquire) & kInside; spins++) {
    if (!callers_lookahead_.fetch_some()) relax(spins);
  }
}

void Pool::drain(int thread) {
  for (int i = 0; i < threads_; i++) {
    Run& run = runs_[(thread + i) % threads_];
    while (run.next.load(std::memory_order_relaxed) < run.end) {
      int task = run.next.fetch_add(1, std::memory_order_relaxed);
      if (task < run.end) call_(body_, task, thread);
    }
  }
}

uint64_t Pool::await_job(uint64_t seen, Lookahead& lookahead) {
  auto ready = [&] { return state_.load() >> kJobShift != seen || stopping_; };
  auto give_up = std::chrono::steady_clock::now() + kSpinTime;
  for (int spins = 1; !ready(); spins++) {
    if (lookahead.fetch_some()) continue;
    if (relax(spins) && std::chrono::steady_clock::now() > give_up) {
      std::unique_lock lock(mutex_);
      sleepers_++;
      wake_.wait(lock, ready);
      sleepers_--;
    }
  }
  return state_.load() >> kJobShift;
}

void Pool::work(int thread) {
  FlushDenormals flush;
  Lookahead lookahead;
  for (uint64_t seen = await_job(0, lookahead); !stopping_; seen = await_job(seen, lookahead)) {
    if (state_.fetch_add(1) & kOpen) {
      lookahead.aim(expected_, thread, threads_);
      drain(thread);
    }
    state_.fetch_sub(1);
  }
}

}  // namespace sonant
