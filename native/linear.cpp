// Products and convolutions. Input rows are staged (normalised, activated, quantised, and padded
// or joined to their history), after which a tap is just an offset from a staged row.
#include <cstring>

#include "program.h"

namespace sonant {
namespace {

int divide_up(int a, int b) { return (a + b - 1) / b; }

// The input of one op. Staged rows are numbered across requests, each with its padding.
class Stager {
 public:
  Stager(Call& call, const View& x, const Taps& taps, Format format, Norm norm, Activation before)
      : call_(call),
        x_(x),
        taps_(taps),
        format_(format),
        norm_(norm),
        before_(before),
        context_(taps.context()),
        scratch_(call.scratch(x.channels)) {}

  bool quantised() const { return format_ >= Format::int16; }
  int depth() const { return quantised() ? divide_up(x_.channels, kBlock) : x_.channels; }
  int rows() const { return call_.rows(x_) + call_.size() * context_; }

  bool is_needless() const {
    return !quantised() && !context_ && !norm_.present && before_.function == Function::none;
  }

  size_t row_bytes() const {
    if (!quantised()) return sizeof(float) * depth();
    return depth() * (format_ == Format::int16 ? sizeof(Block16) : sizeof(Block8));
  }

  // The staged row under the first tap of an output row.
  int first_tap(int request, int output_row) const {
    return output_row * taps_.stride + request * context_;
  }

  void stage(int begin, int end, char* to, int thread) const {
    float* spare = scratch_.data + thread * scratch_.stride;
    for (int index = begin, request = 0; index < end; index++, to += row_bytes()) {
      while (request + 1 < call_.size() && index >= start_of(request + 1)) request++;
      float* row = quantised() ? spare : (float*)to;
      const float* ready = padded_row(request, index - start_of(request), row);
      if (quantised()) {
        call_.kernels.quantize(ready, x_.channels, format_, to);
      } else if (ready != row) {
        memcpy(row, ready, row_bytes());
      }
    }
  }

  const char* stage_all() const {
    char* staged = call_.machine.staging.reserve(rows() * row_bytes());
    call_.for_row_ranges(rows(), x_.channels, [&](int begin, int end, int thread) {
      stage(begin, end, staged + begin * row_bytes(), thread);
    });
    return staged;
  }

  void update_history() const {
    if (centred()) return;
    for (int request = 0; request < call_.size(); request++) {
      for (int i = 0; i < context_; i++) {
        float* row = history(request, i);
        const float* ready = padded_row(request, call_.rows(x_, request) + i, row);
        if (ready != row) memcpy(row, ready, sizeof(float) * x_.channels);
      }
    }
  }

 private:
  bool centred() const { return taps_.padding >= Padding::centred_zeros; }
  int start_of(int request) const { return call_.first_row(x_, request) + request * context_; }
  float* history(int request, int index) const {
    return (float*)call_.state(request, taps_.history) + (size_t)index * x_.channels;
  }

  // A row of a request's padded input, either where it already lies or computed into `spare`.
  const float* padded_row(int request, int index, float* spare) const {
    int count = call_.rows(x_, request), row = index - (centred() ? context_ / 2 : context_);
    if (row < 0 || row >= count) {
      if (!centred() && call_.requests[request].start > 0) return history(request, index);
      if (taps_.padding == Padding::repeat) {
        row = 0;
      } else if (taps_.padding == Padding::centred_reflect) {
        row = std::clamp(row < 0 ? -row : 2 * (count - 1) - row, 0, count - 1);
      } else {
        std::fill_n(spare, x_.channels, 0.0f);
        return spare;
      }
    }
    const float* x = call_.row(x_, call_.first_row(x_, request) + row);
    if (norm_.present) {
      call_.kernels.normalize(x, spare, x_.channels, norm_);
      x = spare;
    }
    if (before_.function == Function::none) return x;
    call_.kernels.activate(x, spare, x_.channels, before_);
    return spare;
  }

  Call& call_;
  const View& x_;
  const Taps& taps_;
  const Format format_;
  const Norm norm_;
  const Activation before_;
  const int context_;
  const Rows scratch_;
};

// A block of output rows, and where their inputs are.
struct RowBlock {
  RowBlock(const Call& call, const Linear& op, const Stager& stager, int begin, int end)
      : begin(begin), count(end - begin) {
    int request = call.request_of(op.out, begin);
    for (int row = begin; row < end; row++) {
      if (request + 1 < call.size() && row >= call.first_row(op.out, request + 1)) request++;
      first_taps[row - begin] = stager.first_tap(request, row);
    }
  }

  void locate(const char* staged, int first_staged, size_t bytes) {
    row_bytes = bytes;
    for (int i = 0; i < count; i++) inputs[i] = staged + (first_taps[i] - first_staged) * bytes;
  }

  int begin, count;
  int first_taps[kTaskRows];
  const char* inputs[kTaskRows];
  size_t row_bytes = 0;
};

void multiply(const Call& call, const Linear& op, int depth, const RowBlock& block, int group) {
  int panel = group * kTaskPanels, panels = std::min(kTaskPanels, op.panels - panel);
  int columns_per_panel = op.gated ? kPanel / 2 : kPanel, column = panel * columns_per_panel;
  auto corner = [&](const std::optional<View>& view) {
    return view ? Rows{call.row(*view, block.begin) + column, view->stride} : Rows{};
  };
  call.kernels.product({.format = op.format,
                        .weights = op.weights + panel * op.panel_bytes,
                        .panel_bytes = op.panel_bytes,
                        .panels = panels,
                        .bias = op.bias + panel * kPanel,
                        .inputs = block.inputs,
                        .rows = block.count,
                        .taps = op.taps.count,
                        .tap_bytes = op.taps.dilation * block.row_bytes,
                        .depth = depth,
                        .function = op.function,
                        .gated = op.gated,
                        .columns = std::min(panels * columns_per_panel, op.out.channels - column),
                        .out = corner(op.out),
                        .gate = corner(op.gate),
                        .add = corner(op.add)});
}

}  // namespace

void execute(const Linear& op, Call& call) {
  constexpr int kWholeTiles = 24;  // A multiple of every tile's height.
  constexpr size_t kCachedWeightBytes = 320 << 10;
  Stager stager(call, op.x, op.taps, op.format, op.norm, op.before);
  Pool& pool = call.machine.pool;
  int rows = call.rows(op.out), groups = divide_up(op.panels, kTaskPanels);
  int height = divide_up(divide_up(rows, divide_up(rows, kTaskRows)), kWholeTiles) * kWholeTiles;
  int blocks = divide_up(rows, height);
  auto block_at = [&](int index) {
    return RowBlock(call, op, stager, index * height, std::min(rows, (index + 1) * height));
  };

  size_t bytes = stager.row_bytes();
  bool tall = blocks >= 3 * pool.threads() && op.panels * op.panel_bytes <= kCachedWeightBytes;
  if (tall && !stager.is_needless()) {
    // Each task stages its own rows and uses them while they are still in its cache.
    int requests = std::min(call.size(), height);
    size_t room =
        (height * op.taps.stride + requests * op.taps.context()) * bytes / 128 * 128 + 128;
    char* staging = call.machine.staging.reserve(room * pool.threads());
    pool.expect(op.next_weights);
    pool.run(blocks, [&](int index, int thread) {
      RowBlock block = block_at(index);
      int first = block.first_taps[0], last = block.first_taps[block.count - 1];
      stager.stage(first, last + op.taps.context() + op.taps.stride, staging + thread * room,
                   thread);
      block.locate(staging + thread * room, first, bytes);
      for (int group = 0; group < groups; group++) multiply(call, op, stager.depth(), block, group);
    });
  } else {
    const char* staged = stager.is_needless() ? (const char*)call.row(op.x, 0) : stager.stage_all();
    if (stager.is_needless()) bytes = sizeof(float) * op.x.stride;
    pool.expect(op.next_weights);
    pool.run(blocks * groups, [&](int task, int) {
      RowBlock block = block_at(tall ? task / groups : task % blocks);
      block.locate(staged, 0, bytes);
      multiply(call, op, stager.depth(), block, tall ? task % groups : task / blocks);
    });
  }
  stager.update_history();
}

void execute(const Depthwise& op, Call& call) {
  Stager stager(call, op.x, op.taps, Format::fp32, {}, {});
  const float* staged = (const float*)stager.stage_all();
  size_t channels = op.x.channels;
  int phases = op.out.rows / op.x.rows;
  call.for_rows(op.out, [&](int row) {
    const float* x =
        staged + stager.first_tap(call.request_of(op.out, row), row / phases) * channels;
    const float* weight = op.weight + row % phases * op.taps.count * channels;
    float* out = call.row(op.out, row);
    for (int tap = 0; tap < op.taps.count; tap++, x += channels, weight += channels) {
      call.kernels.multiply_add(x, weight, tap ? out : op.bias, out, channels);
    }
  });
  stager.update_history();
}

}  // namespace sonant
