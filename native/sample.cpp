#include <cmath>
#include <cstring>
#include <functional>
#include <limits>

#include "program.h"

namespace sonant {
namespace {

constexpr float kNever = -std::numeric_limits<float>::infinity();

struct Settings {
  float temperature, top_k, top_p, penalty, draw, forced;
};

// The classes that the temperature, top-k and top-p leave.
class Survivors {
 public:
  // `ranked` is working space for `count` floats.
  Survivors(const float* logits, int count, const Settings& settings, float* ranked)
      : logits_(logits), temperature_(settings.temperature), best_(best_of(count)) {
    greedy_ = !(temperature_ > 0) || !std::isfinite(logits[best_]);
    if (greedy_) return;
    if (settings.top_k >= 1 && settings.top_k < count) {
      int k = settings.top_k;
      std::copy_n(logits, count, ranked);
      std::nth_element(ranked, ranked + k - 1, ranked + count, std::greater<>());
      lowest_ = ranked[k - 1];
    }
    if (settings.top_p < 1) keep_nucleus(count, settings.top_p, ranked);
  }

  int best_of(int count) const { return std::max_element(logits_, logits_ + count) - logits_; }

  double weight(int i) const {
    return greedy_ ? i == best_ : logits_[i] >= lowest_ ? weight_of(logits_[i]) : 0;
  }

  double total(int count) const {
    double sum = 0;
    for (int i = 0; i < count; i++) sum += weight(i);
    return sum;
  }

  // Among the first `count` classes, whose weights add up to `total`.
  int draw(int count, double total, float draw) const {
    double cumulative = 0;
    for (int i = 0; i < count; i++) {
      if ((cumulative += weight(i)) > draw * total) return i;
    }
    return best_of(count);
  }

 private:
  double weight_of(float logit) const {
    return std::exp((double)(logit - logits_[best_]) / temperature_);
  }

  void keep_nucleus(int count, float top_p, float* ranked) {
    double allowed = top_p * total(count), kept = 0;
    float* end =
        std::copy_if(logits_, logits_ + count, ranked, [&](float x) { return x >= lowest_; });
    std::sort(ranked, end, std::greater<>());
    for (float* x = ranked; x < end && kept <= allowed; x++) kept += weight_of(lowest_ = *x);
  }

  const float* logits_;
  const float temperature_;
  const int best_;
  bool greedy_;
  float lowest_ = kNever;
};

}  // namespace

void execute(const Sample& op, Call& call) {
  int count = op.logits.channels;
  Rows scratch = call.scratch(2 * count);
  call.machine.pool.run(call.size(), [&](int i, int thread) {
    Settings settings;
    memcpy(&settings, call.row(op.settings, i), sizeof settings);
    float* recent = op.memory ? (float*)call.state(i, op.recent) : nullptr;
    const float* given = call.row(op.logits, i);
    float* logits = scratch.data + thread * scratch.stride;
    for (int c = 0; c < count; c++) {
      float x = given[c], penalty = settings.penalty;
      if (recent && recent[c] > 0)
        x = op.additive ? x - penalty : x > 0 ? x / penalty : x * penalty;
      logits[c] = std::isnan(x) ? kNever : x;  // Sorting needs a total order.
    }
    bool forced = settings.forced >= 0 && settings.forced < count;
    Survivors survivors(logits, count, settings, logits + count);
    int drawable = op.end ? count - 1 : count;
    double total = survivors.total(drawable);
    int32_t chosen = forced ? (int)settings.forced : survivors.draw(drawable, total, settings.draw);
    if (op.end) {
      float* end = (float*)call.state(i, *op.end);
      end[0] = survivors.weight(drawable) / (total + survivors.weight(drawable));
      end[1] = survivors.best_of(count) == drawable;
    }
    if (recent) {
      for (int c = 0; c < count; c++) recent[c] = std::max(recent[c] - 1, 0.0f);
      recent[chosen] = op.memory;
    }
    memcpy(call.row(op.out, i), &chosen, sizeof chosen);
  });
}

}  // namespace sonant
