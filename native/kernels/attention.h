// Attention over pages. One head's page holds keys as [channel][position], values as
// [position][channel padded to kPanel], then, for int8, a scale for each key and each value.
#pragma once

#include "elementwise.h"

namespace sonant {
namespace {

template <class T>
SONANT_INLINE Floats load_stored(const T* from) {
  if constexpr (sizeof(T) == 4) return load(from);
  if constexpr (sizeof(T) == 2) return load_bf16(from);
  return to_floats(load_bytes(from));
}

template <class T>
class Head {
 public:
  explicit Head(const AttentionTask& task)
      : t_(task), size_(task.head_size), padded_((size_ + kPanel - 1) / kPanel * kPanel) {}

  void run() {
    // A ring has room for one more page than its window, so causal rows go a page at a time.
    int stretch = t_.causal ? kPage : t_.rows;
    for (int begin = 0; begin < t_.rows; begin += stretch) {
      int end = lesser(begin + stretch, t_.rows);
      for (int row = begin; row < end; row++) prefetch_row(row);
      for (int row = begin; row < end; row++) write_kv(row);
      int query = begin * t_.group, last = end * t_.group;
      for (; query + kMaxQueries <= last; query += kMaxQueries) attend<kMaxQueries>(query);
      for (; query + 2 <= last; query += 2) attend<2>(query);
      if (query < last) attend<1>(query);
    }
  }

  void add_scores(int first, int count) const {
    float query[1][kMaxHeadSize];
    prepare(t_.queries, query[0], t_.query_norm, t_.first);
    int low = first % kPage, span = (low + count + kPage - 1) / kPage * kPage;
    score(query, first / kPage, span);
    float share = 1 / softmax(t_.scratch, span, low, low + count - 1);
    for (int i = 0; i < count; i++) t_.out.data[i] += t_.scratch[low + i] * share;
  }

 private:
  static constexpr bool kScaled = sizeof(T) == 1;

  T* keys(int page) const {
    return (T*)(t_.pages + (t_.table ? t_.table[page] : page % t_.ring) * t_.page_bytes);
  }
  T* values(int page) const { return keys(page) + size_ * kPage; }
  float* scales(int page) const { return (float*)(values(page) + padded_ * kPage); }

  // Other cores made a row's inputs, and last read the lines that its output goes to.
  void prefetch_row(int row) const {
    constexpr int kLineFloats = kLine / sizeof(float);
    for (int i = 0; i < size_; i += kLineFloats) {
      prefetch_to_l1(t_.keys + row * t_.stride + i);
      prefetch_to_l1(t_.values + row * t_.stride + i);
    }
    for (int i = 0; i < t_.group * size_; i += kLineFloats) {
      prefetch_to_l1(t_.queries + row * t_.stride + i);
      prefetch_for_writing(t_.out.data + row * t_.out.stride + i);
    }
  }

  void prepare(const float* x, float* y, const Norm& norm, int position) const {
    norm.present ? normalize(x, y, size_, norm) : apply(x, y, size_, Function::none);
    if (!t_.frequencies) return;
    int half = size_ / 2;
    float sines[kMaxHeadSize / 2], cosines[kMaxHeadSize / 2];
    map(t_.frequencies, sines, half, [&](Floats f) { return sine(f * (float)position, 0); });
    map(t_.frequencies, cosines, half, [&](Floats f) { return sine(f * (float)position, 0.5f); });
    auto rotate = [&](float& a, float& b, int i) {
      float turned = a * cosines[i] - b * sines[i];
      b = b * cosines[i] + a * sines[i];
      a = turned;
    };
    if (t_.interleaved) {
      for (int i = 0; i < half; i++) rotate(y[2 * i], y[2 * i + 1], i);
    } else {
      for (int i = 0; i < half; i++) rotate(y[i], y[half + i], i);
    }
  }

  void write(const float* x, T* to, int step, float* scale) const {
    if constexpr (kScaled) {
      int32_t peak = 0x0DA24260;  // 1e-30. As in quantize_block, NaN compares highest.
      for (int i = 0; i < size_; i++) peak = greater(peak, load<int32_t>(x + i) & 0x7FFFFFFF);
      float inverse = 127 / load<float>(&peak);
      for (int i = 0; i < size_; i++) {
        float shifted = x[i] * inverse + kRounder;
        to[i * step] = (T)load<int32_t>(&shifted);
      }
      *scale = load<float>(&peak) / 127;
    } else if constexpr (sizeof(T) == 2) {
      for (int i = 0; i < size_; i++) {
        uint32_t bits = load<uint32_t>(x + i);
        to[i * step] = x[i] != x[i] ? 0x7FC0 : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
      }
    } else {
      for (int i = 0; i < size_; i++) to[i * step] = x[i];
    }
  }

  void write_kv(int row) const {
    int position = t_.first + row, page = position / kPage, lane = position % kPage;
    float key[kMaxHeadSize];
    prepare(t_.keys + row * t_.stride, key, t_.key_norm, position);
    write(key, keys(page) + lane, kPage, scales(page) + lane);
    write(t_.values + row * t_.stride, values(page) + lane * padded_, 1,
          scales(page) + kPage + lane);
  }

  int newest(int row) const { return t_.first + (t_.causal ? row : t_.rows - 1); }
  int oldest(int row) const { return t_.window ? greater(newest(row) + 1 - t_.window, 0) : 0; }

  // Queries are numbered by row, then by head within the group.
  template <int Q>
  void attend(int first_query) const {
    float queries[Q][kMaxHeadSize], totals[Q], *outputs[Q];
    int rows[Q];
    for (int q = 0; q < Q; q++) {
      int head = (first_query + q) % t_.group;
      rows[q] = (first_query + q) / t_.group;
      const float* x = t_.queries + rows[q] * t_.stride + head * size_;
      prepare(x, queries[q], t_.query_norm, t_.first + rows[q]);
      outputs[q] = t_.out.data + rows[q] * t_.out.stride + head * size_;
    }
    int low = oldest(rows[0]), high = newest(rows[Q - 1]);
    int first_page = low / kPage, span = (high / kPage + 1 - first_page) * kPage;
    score(queries, first_page, span);
    for (int q = 0; q < Q; q++) {
      if (t_.bias.data) add_bias(t_.scratch + q * span, rows[q], (first_query + q) % t_.group);
      int skipped = first_page * kPage;
      float* weights = t_.scratch + q * span;
      totals[q] = softmax(weights, span, oldest(rows[q]) - skipped, newest(rows[q]) - skipped);
      if constexpr (kScaled)
        apply_value_scales(weights, first_page, span, newest(rows[q]) - skipped);
    }
    constexpr int widest = lesser(greater(kRegisters / 2 / (Q * kPanelVectors), 1), 4);
    int column = 0;
    for (; column + widest * kPanel <= padded_; column += widest * kPanel) {
      sum_values<Q, widest * kPanelVectors>(low, high, span, column, totals, outputs);
    }
    for (; column < padded_; column += kPanel) {
      sum_values<Q, kPanelVectors>(low, high, span, column, totals, outputs);
    }
  }

  // Each score is one chain of multiply-adds, so several pages go together to hide its latency.
  template <int Q>
  void score(const float (&queries)[Q][kMaxHeadSize], int first_page, int span) const {
    constexpr int most = lesser(greater(8 / (Q * kPanelVectors), 1), 4);
    int pages = span / kPage, done = 0;
    for (; done + most <= pages; done += most) score_pages<most>(queries, first_page, done, span);
    for (; done < pages; done++) score_pages<1>(queries, first_page, done, span);
  }

  template <int P, int Q>
  SONANT_INLINE void score_pages(const float (&queries)[Q][kMaxHeadSize], int first_page, int done,
                                 int span) const {
    constexpr int V = P * kPanelVectors;
    Floats sums[Q][V] = {};
    const T *key[P], *next[P];
    for (int page = 0; page < P; page++) {
      key[page] = keys(first_page + done + page);
      next[page] = keys(first_page + lesser(done + P + page, span / kPage - 1));
    }
    for (int i = 0; i < size_; i++) {
      SONANT_UNROLL
      for (int v = 0; v < V; v++) {
        int page = v / kPanelVectors, at = i * kPage + v % kPanelVectors * kLanes;
        // Pages are scattered, and few queries cannot hide that. Values follow a page's keys.
        if (Q < kMaxQueries && v % kPanelVectors == 0) {
          prefetch_to_l1(next[page] + at);
          prefetch_to_l2(key[page] + size_ * kPage + at);
        }
        Floats k = load_stored(key[page] + at);
        SONANT_UNROLL
        for (int q = 0; q < Q; q++) sums[q][v] = fma(k, splat(queries[q][i]), sums[q][v]);
      }
    }
    SONANT_UNROLL
    for (int v = 0; v < V; v++) {
      Floats scale = splat(1 / __builtin_sqrtf(size_));
      if constexpr (kScaled) {
        scale *= load(scales(first_page + done + v / kPanelVectors) + v % kPanelVectors * kLanes);
      }
      float* scores = t_.scratch + done * kPage + v * kLanes;
      SONANT_UNROLL
      for (int q = 0; q < Q; q++) store(scores + q * span, sums[q][v] * scale);
    }
  }

  // Only two-way attention has a bias, so score j is that of row j.
  void add_bias(float* scores, int row, int head) const {
    const float* bias = t_.bias.data + row * t_.bias.stride + head * (2 * t_.window - 1);
    for (int j = 0; j < t_.rows; j++) scores[j] += bias[t_.window - 1 + j - row];
  }

  // Turns scores into weights and returns their total. Unseen positions get exactly zero, so the
  // result does not depend on how far the other queries stretch the span.
  static float softmax(float* scores, int span, int low, int high) {
    auto seen = [&](int at) {
      return (lane_numbers() >= low - at) & (lane_numbers() <= high - at);
    };
    Floats peak = splat(-__builtin_inff()), total = {};
    for (int at = 0; at < span; at += kLanes) {
      peak = seen(at) ? greater(peak, load(scores + at)) : peak;
    }
    peak = max_lanes(peak);
    for (int at = 0; at < span; at += kLanes) {
      Floats weights = exponential(load(scores + at) - peak);
      total += seen(at) ? weights : Floats{};
      store(scores + at, seen(at) ? weights : Floats{});
    }
    return sum_lanes(total)[0];
  }

  // Positions past `high` may hold another sequence's stale scales, which could be NaN.
  void apply_value_scales(float* weights, int first_page, int span, int high) const {
    for (int at = 0; at < span; at += kLanes) {
      Floats scale = load(scales(first_page + at / kPage) + kPage + at % kPage);
      store(weights + at, lane_numbers() <= high - at ? load(weights + at) * scale : Floats{});
    }
  }

  template <int Q, int V>
  SONANT_INLINE void sum_values(int low, int high, int span, int column, const float* totals,
                                float* const* outputs) const {
    Floats sums[Q][V] = {};
    const float* weights = t_.scratch + low % kPage;
    for (int position = low; position <= high;) {
      const T* value = values(position / kPage) + position % kPage * padded_ + column;
      int end = lesser(high, position | (kPage - 1));
      for (; position <= end; position++, weights++, value += padded_) {
        SONANT_UNROLL
        for (int v = 0; v < V; v++) {
          Floats x = load_stored(value + v * kLanes);
          SONANT_UNROLL
          for (int q = 0; q < Q; q++) sums[q][v] = fma(x, splat(weights[q * span]), sums[q][v]);
        }
      }
    }
    SONANT_UNROLL
    for (int q = 0; q < Q; q++) {
      SONANT_UNROLL
      for (int v = 0; v < V; v++) {
        int at = column + v * kLanes;
        store_some(outputs[q] + at, sums[q][v] * (1 / totals[q]), size_ - at);
      }
    }
  }

  const AttentionTask& t_;
  const int size_, padded_;
};

template <class Body>
void with_head(const AttentionTask& task, Body body) {
  if (task.format == Format::int8) return body(Head<int8_t>(task));
  if (task.format == Format::bf16) return body(Head<uint16_t>(task));
  body(Head<float>(task));
}

void attend(const AttentionTask& task) {
  with_head(task, [](auto head) { head.run(); });
}

void add_scores(const AttentionTask& task, int first, int count) {
  with_head(task, [&](auto head) { head.add_scores(first, count); });
}

}  // namespace
}  // namespace sonant
