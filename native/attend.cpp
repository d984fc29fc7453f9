#include <cstring>
#include <stdexcept>

#include "program.h"

namespace sonant {
namespace {

int first_position(const Attend& op, const Forward& forward, int i) {
  return op.position.value_or(forward.sequences[i].start * op.x.rows);
}

const int32_t* page_table(const Forward& forward, int i) {
  return forward.storage.table + (size_t)forward.sequences[i].slot * forward.storage.table_width;
}

// The most positions that one sequence's queries can see.
int checked_span(const Attend& op, const Forward& forward) {
  int longest = 0;
  for (int i = 0; i < forward.size(); i++) {
    int end = first_position(op, forward, i) + forward.rows(op.x, i), last_page = (end - 1) / kPage;
    bool fits = op.window ? op.causal || end <= op.window
                          : last_page < forward.storage.table_width &&
                                page_table(forward, i)[last_page] >= 0;
    if (!fits) throw std::invalid_argument("a sequence ran past the end of its cache");
    longest = std::max(longest, op.window ? op.window : end);
  }
  return longest;
}

// Sequence i's rows, for one key/value head.
AttentionTask head_task(const Attend& op, const Forward& forward, int i, int head, float* scratch) {
  int group = op.heads / op.kv_heads, row = forward.first_row(op.x, i);
  const float* x = forward.row(op.x, row);
  Rows bias;
  if (op.bias) {
    bias = {forward.row(*op.bias, row) + head * group * (2 * op.window - 1), op.bias->stride};
  }
  char* cache = op.window ? forward.state(i, op.offset) : forward.storage.pages + op.offset;
  return {.format = op.format,
          .pages = cache + head * op.head_bytes * (op.window ? op.ring : 1),
          .page_bytes = op.window ? op.head_bytes : forward.storage.page_bytes,
          .table = op.window ? nullptr : page_table(forward, i),
          .ring = op.ring,
          .head_size = op.head_size,
          .group = group,
          .window = op.window,
          .causal = op.causal,
          .first = first_position(op, forward, i),
          .rows = forward.rows(op.x, i),
          .queries = x + head * group * op.head_size,
          .keys = x + (op.heads + head) * op.head_size,
          .values = x + (op.heads + op.kv_heads + head) * op.head_size,
          .stride = op.x.stride,
          .out = {},
          .frequencies = op.frequencies,
          .interleaved = op.interleaved,
          .query_norm = op.query_norm,
          .key_norm = op.key_norm,
          .bias = bias,
          .scratch = scratch};
}

struct Span {
  int32_t first, count;
};

Span span_of(const AttentionScores& op, const Forward& forward, int i) {
  Span span;
  memcpy(&span, forward.row(op.span, i), sizeof span);
  return span;
}

}  // namespace

void execute(const Attend& op, Forward& forward) {
  if (op.head_size > kMaxHeadSize) throw std::invalid_argument("attention heads are too wide");
  Rows scratch = forward.scratch(kMaxQueries * (checked_span(op, forward) + 3 * kPage));
  forward.device.pool.run(forward.size() * op.kv_heads, [&](int index, int thread) {
    // Sequences vary fastest, so that a voice's shared pages are read while they are in cache.
    int i = index % forward.size(), head = index / forward.size();
    AttentionTask task = head_task(op, forward, i, head, scratch.data + thread * scratch.stride);
    float* out = forward.row(op.out, forward.first_row(op.x, i));
    task.out = {out + head * task.group * op.head_size, op.out.stride};
    forward.kernels.attend(task);
  });
}

void execute(const AttentionScores& op, Forward& forward) {
  const Attend& attend = op.attend;
  int width = attend.out.channels, group = attend.heads / attend.kv_heads;
  for (int i = 0; i < forward.size(); i++) {
    auto [first, count] = span_of(op, forward, i);
    int end = first_position(attend, forward, i) + forward.rows(attend.x, i);
    if (count && (first < 0 || count < 0 || count > width || first > end - count)) {
      throw std::invalid_argument("a span of attention scores is out of range");
    }
  }
  Rows scratch = forward.scratch(width + 2 * kPage);
  forward.device.pool.run(forward.size(), [&](int i, int thread) {
    auto [first, count] = span_of(op, forward, i);
    float* out = forward.row(attend.out, i);
    std::fill_n(out, width, 0.0f);
    if (count == 0) return;
    for (int head : op.heads) {
      float* own = scratch.data + thread * scratch.stride;
      AttentionTask task = head_task(attend, forward, i, head / group, own);
      task.queries += (task.rows - 1) * task.stride + head % group * attend.head_size;
      task.first += task.rows - 1;
      task.out = {out};
      forward.kernels.add_scores(task, first, count);
    }
  });
}

}  // namespace sonant
