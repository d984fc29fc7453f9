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

struct Candidate {
  double weight;
  int index;
};

// The classes that the temperature, top-k and top-p leave, in order.
class Survivors {
 public:
  // How many floats `spare` must hold.
  static size_t room(int count) { return count * (1 + sizeof(Candidate) / sizeof(float)) + kPanel; }

  Survivors(const Kernels& kernels, const float* logits, int count, const Settings& settings,
            void* spare)
      : logits_(logits), temperature_(settings.temperature), begin_((Candidate*)spare) {
    bool greedy = !(temperature_ > 0), cuts = settings.top_k >= 1 && settings.top_k < count;
    int k = greedy ? 1 : cuts ? (int)settings.top_k : 0;
    float lowest = k ? kernels.kth_largest(logits, count, k, spare) : kNever;
    size_t kept = 0;  // Every class is written and few are kept, which spares a branch.
    for (int i = 0; i < count; kept += logits[i++] >= lowest) begin_[kept].index = i;
    end_ = begin_ + kept;
    best_ = std::max_element(begin_, end_, [&](Candidate a, Candidate b) {
              return logits[a.index] < logits[b.index];
            })->index;
    if (greedy || !std::isfinite(logits[best_])) {
      *begin_ = {1, best_};
      end_ = begin_ + 1;
      return;
    }
    for (Candidate* c = begin_; c < end_; c++) c->weight = weight_of(logits[c->index]);
    if (settings.top_p < 1) keep_nucleus(settings.top_p);
  }

  int best() const { return best_; }

  // Takes the class `last` out of the draw, and returns its weight.
  double withdraw(int last) {
    return end_ > begin_ && end_[-1].index == last ? (--end_)->weight : 0;
  }

  double total() const {
    double sum = 0;
    for (Candidate* c = begin_; c < end_; c++) sum += c->weight;
    return sum;
  }

  // If no survivor has any weight, the best of the first `count` classes.
  int draw(int count, float draw) const {
    double cumulative = 0, goal = draw * total();
    for (Candidate* c = begin_; c < end_; c++) {
      if ((cumulative += c->weight) > goal) return c->index;
    }
    return std::max_element(logits_, logits_ + count) - logits_;
  }

 private:
  double weight_of(float logit) const {
    return std::exp((double)(logit - logits_[best_]) / temperature_);
  }

  void keep_nucleus(float top_p) {
    double allowed = top_p * total(), kept = 0;
    float *ranked = (float*)end_, lowest = kNever;
    float* end =
        std::transform(begin_, end_, ranked, [&](Candidate c) { return logits_[c.index]; });
    std::sort(ranked, end, std::greater<>());
    for (float* x = ranked; x < end && kept <= allowed; x++) kept += weight_of(lowest = *x);
    end_ = std::remove_if(begin_, end_, [&](Candidate c) { return logits_[c.index] < lowest; });
  }

  const float* logits_;
  const float temperature_;
  Candidate *const begin_, *end_;
  int best_;
};

// Sorting needs a total order.
float without_nan(float x) { return std::isnan(x) ? kNever : x; }

}  // namespace

void execute(const Sample& op, Forward& forward) {
  int count = op.logits.channels;
  Rows scratch = forward.scratch(Survivors::room(count) + count);
  forward.device.pool.run(forward.size(), [&](int i, int thread) {
    Settings settings;
    memcpy(&settings, forward.row(op.settings, i), sizeof settings);
    float* recent = op.memory ? (float*)forward.state(i, op.recent) : nullptr;
    const float* given = forward.row(op.logits, i);
    float *spare = scratch.data + thread * scratch.stride, *logits = spare + Survivors::room(count);
    std::transform(given, given + count, logits, without_nan);
    for (int c = 0; recent && c < count; c++) {
      if (!(recent[c] > 0)) continue;
      float x = given[c], penalty = settings.penalty;
      logits[c] = without_nan(op.additive ? x - penalty : x > 0 ? x / penalty : x * penalty);
    }
    Survivors survivors(forward.kernels, logits, count, settings, spare);
    int drawable = op.end ? count - 1 : count;
    if (op.end) {
      float* end = (float*)forward.state(i, *op.end);
      double weight = survivors.withdraw(drawable);
      end[0] = weight / (survivors.total() + weight);
      end[1] = survivors.best() == drawable;
    }
    bool forced = settings.forced >= 0 && settings.forced < count;
    int32_t chosen = forced ? (int)settings.forced : survivors.draw(drawable, settings.draw);
    if (recent) {
      for (int c = 0; c < count; c++) recent[c] = std::max(recent[c] - 1, 0.0f);
      recent[chosen] = op.memory;
    }
    memcpy(forward.row(op.out, i), &chosen, sizeof chosen);
  });
}

}  // namespace sonant
