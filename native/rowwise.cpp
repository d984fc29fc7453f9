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

void execute(const Constant& op, Forward& forward) {
  forward.for_rows(op.out, [&](int row) { copy_row(forward.row(op.out, row), op.row, op.out); });
}

void execute(const Normalize& op, Forward& forward) {
  int count = op.out.channels;
  forward.for_rows(op.out, [&](int row) {
    float* out = forward.row(op.out, row);
    forward.kernels.normalize(forward.row(op.x, row), out, count, op.norm);
    if (op.scale) forward.kernels.multiply_add(out, forward.row(*op.scale, row), out, out, count);
    if (op.shift) accumulate(out, forward.row(*op.shift, row), count);
    if (op.add) accumulate(out, forward.row(*op.add, row), count);
  });
}

void execute(const Activate& op, Forward& forward) {
  forward.for_rows(op.out, [&](int row) {
    forward.kernels.activate(forward.row(op.x, row), forward.row(op.out, row), op.x.channels, 1,
                             op.activation);
  });
}

void execute(const Combine& op, Forward& forward) {
  int group = op.x.channels / op.y.channels;
  bool same_rows = op.x.rows == op.y.rows && op.x.stepped == op.y.stepped;
  forward.for_rows(op.out, [&](int row) {
    const float* x = forward.row(op.x, row);
    const float* y = forward.row(op.y, same_rows ? row : forward.sequence_of(op.x, row));
    float* out = forward.row(op.out, row);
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

void execute(const Embed& op, Forward& forward) {
  forward.for_rows(op.out, [&](int row) {
    float* out = forward.row(op.out, row);
    std::fill_n(out, op.out.channels, 0.0f);
    for (int64_t c = 0; c < op.ids.channels; c++) {
      int32_t id;
      memcpy(&id, forward.row(op.ids, row) + c, sizeof id);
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

void execute(const Concatenate& op, Forward& forward) {
  forward.for_rows(op.out, [&](int row) {
    float* out = forward.row(op.out, row);
    int sequence = row / op.out.rows, index = row % op.out.rows;
    if (!op.by_rows) {
      copy_row(out, forward.row(op.x, row), op.x);
      copy_row(out + op.x.channels, forward.row(op.y, row), op.y);
    } else if (index < op.x.rows) {
      copy_row(out, forward.row(op.x, sequence * op.x.rows + index), op.x);
    } else {
      copy_row(out, forward.row(op.y, sequence * op.y.rows + index - op.x.rows), op.y);
    }
  });
}

void execute(const Reduce& op, Forward& forward) {
  forward.for_rows(op.out, [&](int i) {
    int first = forward.first_row(op.x, i), count = forward.rows(op.x, i), channels = op.x.channels;
    float* out = forward.row(op.out, i);
    copy_row(out, forward.row(op.x, first + count - 1), op.x);
    if (op.kind == Reduction::last) return;
    for (int row = first; row < first + count - 1; row++) {
      const float* x = forward.row(op.x, row);
      for (int c = 0; c < channels; c++) {
        out[c] = op.kind == Reduction::max ? std::max(out[c], x[c]) : out[c] + x[c];
      }
    }
    if (op.kind == Reduction::mean) std::for_each_n(out, channels, [&](float& x) { x /= count; });
  });
}

void execute(const Transfer& op, Forward& forward) {
  const View& v = op.value;
  forward.for_rows(v, [&](int row) {
    float* stored = (float*)forward.state(row / v.rows, op.state) + row % v.rows * v.channels;
    op.store ? copy_row(stored, forward.row(v, row), v) : copy_row(forward.row(v, row), stored, v);
  });
}

}  // namespace sonant
