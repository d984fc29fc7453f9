#include <stdexcept>

#include "program.h"

namespace sonant {
namespace {

int first_position(const Attend& op, const Call& call, int i) {
  return op.position.value_or(call.requests[i].start * op.x.rows);
}

const int32_t* page_table(const Call& call, int i) {
  return call.storage.table + (size_t)call.requests[i].slot * call.storage.table_width;
}

// The most positions that one request's queries can see.
int checked_span(const Attend& op, const Call& call) {
  int longest = 0;
  for (int i = 0; i < call.size(); i++) {
    int end = first_position(op, call, i) + call.rows(op.x, i), last_page = (end - 1) / kPage;
    bool fits = op.window
                    ? op.causal || end <= op.window
                    : last_page < call.storage.table_width && page_table(call, i)[last_page] >= 0;
    if (!fits) throw std::invalid_argument("a request ran past the end of its cache");
    longest = std::max(longest, op.window ? op.window : end);
  }
  return longest;
}

}  // namespace

void execute(const Attend& op, Call& call) {
  if (op.head_size > kMaxHeadSize) throw std::invalid_argument("attention heads are too wide");
  Rows scratch = call.scratch(kMaxQueries * (checked_span(op, call) + 3 * kPage));
  int group = op.heads / op.kv_heads;
  call.machine.pool.run(call.size() * op.kv_heads, [&](int task, int thread) {
    // Requests vary fastest, so that a voice's shared pages are read while they are in cache.
    int i = task % call.size(), head = task / call.size(), row = call.first_row(op.x, i);
    const float* x = call.row(op.x, row);
    Rows bias;
    if (op.bias)
      bias = {call.row(*op.bias, row) + head * group * (2 * op.window - 1), op.bias->stride};
    char* cache = op.window ? call.state(i, op.offset) : call.storage.pages + op.offset;
    call.kernels.attend(
        {.format = op.format,
         .pages = cache + head * op.head_bytes * (op.window ? op.ring : 1),
         .page_bytes = op.window ? op.head_bytes : call.storage.page_bytes,
         .table = op.window ? nullptr : page_table(call, i),
         .ring = op.ring,
         .head_size = op.head_size,
         .group = group,
         .window = op.window,
         .causal = op.causal,
         .first = first_position(op, call, i),
         .rows = call.rows(op.x, i),
         .queries = x + head * group * op.head_size,
         .keys = x + (op.heads + head) * op.head_size,
         .values = x + (op.heads + op.kv_heads + head) * op.head_size,
         .stride = op.x.stride,
         .out = {call.row(op.out, row) + head * group * op.head_size, op.out.stride},
         .frequencies = op.frequencies,
         .interleaved = op.interleaved,
         .query_norm = op.query_norm,
         .key_norm = op.key_norm,
         .bias = bias,
         .scratch = scratch.data + thread * scratch.stride});
  });
}

}  // namespace sonant
