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

// `ranked` is working space for `count` floats.
int draw_class(const float* logits, int count, const Settings& settings, float* ranked) {
  int best = std::max_element(logits, logits + count) - logits;
  if (!(settings.temperature > 0) || !std::isfinite(logits[best])) return best;
  auto weight = [&](float logit) {
    return std::exp((double)(logit - logits[best]) / settings.temperature);
  };

  float lowest = kNever;
  if (settings.top_k >= 1 && settings.top_k < count) {
    int k = settings.top_k;
    std::copy_n(logits, count, ranked);
    std::nth_element(ranked, ranked + k - 1, ranked + count, std::greater<>());
    lowest = ranked[k - 1];
  }
  float* end = std::copy_if(logits, logits + count, ranked, [&](float x) { return x >= lowest; });
  double total = 0;
  for (float* x = ranked; x < end; x++) total += weight(*x);

  if (settings.top_p < 1) {
    std::sort(ranked, end, std::greater<>());
    double kept = 0;
    for (float* x = ranked;
         x < end && (x == ranked || *x == lowest || kept <= settings.top_p * total); x++) {
      kept += weight(lowest = *x);
    }
    total = kept;
  }

  double cumulative = 0;
  for (int i = 0; i < count; i++) {
    if (logits[i] >= lowest && (cumulative += weight(logits[i])) > settings.draw * total) return i;
  }
  return best;
}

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
    int32_t chosen =
        forced ? (int)settings.forced : draw_class(logits, count, settings, logits + count);
    if (recent) {
      for (int c = 0; c < count; c++) recent[c] = std::max(recent[c] - 1, 0.0f);
      recent[chosen] = op.memory;
    }
    memcpy(call.row(op.out, i), &chosen, sizeof chosen);
  });
}

}  // namespace sonant
