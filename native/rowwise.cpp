// The small ops: each output row comes from one or a few input rows.
#include <bit>
#include <cstring>

#include "program.h"

namespace sonant {
namespace {

void copy_row(void* to, const void* from, const View& shape) {
  memcpy(to, from, sizeof(float) * shape.channels);
}

void accumulate(float* sum, const float* x, int count) {
  for (int i = 0; i < count; i++) sum[i] += x[i];
}

}  // namespace

void execute(const Constant& op, Call& call) {
  call.for_rows(op.out, [&](int row) { copy_row(call.row(op.out, row), op.row, op.out); });
}

void execute(const Normalize& op, Call& call) {
  int count = op.out.channels;
  call.for_rows(op.out, [&](int row) {
    float* out = call.row(op.out, row);
    call.kernels.normalize(call.row(op.x, row), out, count, op.norm);
    if (op.scale) call.kernels.multiply_add(out, call.row(*op.scale, row), out, out, count);
    if (op.shift) accumulate(out, call.row(*op.shift, row), count);
    if (op.add) accumulate(out, call.row(*op.add, row), count);
  });
}

void execute(const Activate& op, Call& call) {
  call.for_rows(op.out, [&](int row) {
    call.kernels.activate(call.row(op.x, row), call.row(op.out, row), op.x.channels, op.activation);
  });
}

void execute(const Combine& op, Call& call) {
  int group = op.x.channels / op.y.channels;
  bool same_rows = op.x.rows == op.y.rows && op.x.stepped == op.y.stepped;
  call.for_rows(op.out, [&](int row) {
    const float* x = call.row(op.x, row);
    const float* y = call.row(op.y, same_rows ? row : call.request_of(op.x, row));
    float* out = call.row(op.out, row);
    auto apply = [multiply = op.multiply](float a, float b) { return multiply ? a * b : a + b; };
    if (group == 1) {
      std::transform(x, x + op.x.channels, y, out, apply);
    } else {
      for (int i = 0; i < op.y.channels; i++, x += group, out += group) {
        std::transform(x, x + group, out, [&, b = y[i]](float a) { return apply(a, b); });
      }
    }
  });
}

void execute(const Embed& op, Call& call) {
  call.for_rows(op.out, [&](int row) {
    float* out = call.row(op.out, row);
    std::fill_n(out, op.out.channels, 0.0f);
    for (int64_t c = 0; c < op.ids.channels; c++) {
      int32_t id;
      memcpy(&id, call.row(op.ids, row) + c, sizeof id);
      int64_t entry = id + c * op.stride;
      if (id < 0 || entry >= op.entries) continue;
      int count = op.out.channels;
      if (op.bf16) {
        const uint16_t* halves = (const uint16_t*)op.table + entry * count;
        for (int i = 0; i < count; i++) out[i] += std::bit_cast<float>((uint32_t)halves[i] << 16);
      } else {
        accumulate(out, (const float*)op.table + entry * count, count);
      }
    }
  });
}

void execute(const Concatenate& op, Call& call) {
  call.for_rows(op.out, [&](int row) {
    float* out = call.row(op.out, row);
    int request = row / op.out.rows, index = row % op.out.rows;
    if (!op.below) {
      copy_row(out, call.row(op.x, row), op.x);
      copy_row(out + op.x.channels, call.row(op.y, row), op.y);
    } else if (index < op.x.rows) {
      copy_row(out, call.row(op.x, request * op.x.rows + index), op.x);
    } else {
      copy_row(out, call.row(op.y, request * op.y.rows + index - op.x.rows), op.y);
    }
  });
}

void execute(const Reduce& op, Call& call) {
  call.for_rows(op.out, [&](int i) {
    int first = call.first_row(op.x, i), count = call.rows(op.x, i), channels = op.x.channels;
    float* out = call.row(op.out, i);
    copy_row(out, call.row(op.x, first + count - 1), op.x);
    if (op.kind == Reduction::last) return;
    for (int row = first; row < first + count - 1; row++) {
      const float* x = call.row(op.x, row);
      for (int c = 0; c < channels; c++) {
        out[c] = op.kind == Reduction::max ? std::max(out[c], x[c]) : out[c] + x[c];
      }
    }
    if (op.kind == Reduction::mean) std::for_each_n(out, channels, [&](float& x) { x /= count; });
  });
}

void execute(const Transfer& op, Call& call) {
  const View& v = op.value;
  call.for_rows(v, [&](int row) {
    float* stored = (float*)call.state(row / v.rows, op.state) + row % v.rows * v.channels;
    op.store ? copy_row(stored, call.row(v, row), v) : copy_row(call.row(v, row), stored, v);
  });
}

}  // namespace sonant
