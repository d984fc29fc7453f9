// Input rows are staged for a matmul: normalised, activated, quantised, and padded or joined to
// their history. After that a tap is just an offset from a staged row.
#pragma once

#include <cstring>

#include "tasks.h"

namespace sonant {

// The input of one op. Staged rows are numbered across sequences, each with its padding.
class Stager {
 public:
  Stager(Forward& forward, const View& x, const Taps& taps, Format format, Norm norm,
         Activation before, size_t more_scratch = 0)
      : forward_(forward),
        x_(x),
        taps_(taps),
        format_{format, x.channels},
        norm_(norm),
        before_(before),
        context_(taps.context()),
        more_scratch_(more_scratch),
        scratch_(forward.scratch(more_scratch + std::max(x.channels, kFloatsAtOnce))) {}

  bool quantised() const { return is_blocked(format_.weights); }
  int depth() const { return format_.depth(); }
  size_t row_bytes() const { return format_.row_bytes(); }
  int rows() const { return forward_.rows(x_) + forward_.size() * context_; }

  bool is_needless() const {
    return !quantised() && !context_ && !norm_.present && before_.function == Function::none;
  }

  // The `more_scratch` floats that a thread has for the caller's use.
  float* scratch(int thread) const { return scratch_.data + thread * scratch_.stride; }

  // The staged row under the first tap of an output row.
  int first_tap(int sequence, int output_row) const {
    return output_row * taps_.stride + sequence * context_;
  }

  // The same for `count` output rows from `begin`.
  void find_first_taps(int begin, int count, int* first_taps) const {
    int sequence = context_ ? forward_.sequence_of(x_, begin * taps_.stride) : 0;
    for (int i = 0, row = begin; i < count; i++, row++) {
      if (context_ && sequence + 1 < forward_.size()) {
        sequence += row * taps_.stride >= forward_.first_row(x_, sequence + 1);
      }
      first_taps[i] = first_tap(sequence, row);
    }
  }

  // How many staged rows one output row spans.
  int reach() const { return context_ + taps_.stride; }

  void stage(int begin, int end, char* to, int thread) const {
    float* spare = scratch(thread) + more_scratch_;
    size_t channels = x_.channels, bytes = row_bytes();
    for (int index = begin, sequence = 0; index < end;) {
      while (sequence + 1 < forward_.size() && index >= start_of(sequence + 1)) sequence++;
      int place = index - start_of(sequence);
      int count = std::min(rows_at_once(sequence, place), end - index);
      float* own = quantised() ? spare : (float*)to;
      const float* ready = padded_rows(sequence, place, count, own);
      if (quantised()) {
        forward_.kernels.quantize({(float*)ready, channels}, channels, count, format_.weights, to,
                                  bytes);
      } else if (ready != own) {
        memcpy(own, ready, count * bytes);
      }
      index += count, to += count * bytes;
    }
  }

  const char* stage_all() const {
    char* staged = forward_.device.staging.reserve(rows() * row_bytes());
    forward_.for_row_ranges(rows(), x_.channels, [*this, staged](int begin, int end, int thread) {
      stage(begin, end, staged + begin * row_bytes(), thread);
    });
    return staged;
  }

  void update_history() const {
    if (centred() || !context_) return;
    forward_.device.pool.run(forward_.size(), [&](int sequence, int) {
      for (int i = 0; i < context_; i++) {
        float* row = history(sequence, i);
        const float* ready = padded_rows(sequence, forward_.rows(x_, sequence) + i, 1, row);
        if (ready != row) memcpy(row, ready, sizeof(float) * x_.channels);
      }
    });
  }

 private:
  static constexpr int kFloatsAtOnce = 2048;

  bool centred() const { return taps_.padding >= Padding::centred_zeros; }
  int start_of(int sequence) const {
    return forward_.first_row(x_, sequence) + sequence * context_;
  }
  float* history(int sequence, int index) const {
    return (float*)forward_.state(sequence, taps_.history) + (size_t)index * x_.channels;
  }

  int input_row(int index) const { return index - (centred() ? context_ / 2 : context_); }

  // Narrow rows that lie end to end are staged together, since a call for each would cost more.
  int rows_at_once(int sequence, int index) const {
    if (input_row(index) < 0 || norm_.present || x_.stride != (size_t)x_.channels) return 1;
    int left = forward_.rows(x_, sequence) - input_row(index);
    return std::max(1, std::min(left, kFloatsAtOnce / x_.channels));
  }

  // Rows of a sequence's padded input, either where they already lie or computed into `spare`.
  const float* padded_rows(int sequence, int index, int rows, float* spare) const {
    int count = forward_.rows(x_, sequence), row = input_row(index);
    if (row < 0 || row >= count) {
      if (!centred() && forward_.sequences[sequence].start > 0) return history(sequence, index);
      if (taps_.padding == Padding::repeat) {
        row = 0;
      } else if (taps_.padding == Padding::centred_reflect) {
        row = std::clamp(row < 0 ? -row : 2 * (count - 1) - row, 0, count - 1);
      } else {
        std::fill_n(spare, x_.channels, 0.0f);
        return spare;
      }
    }
    const float* x = forward_.row(x_, forward_.first_row(x_, sequence) + row);
    if (norm_.present) {
      forward_.kernels.normalize(x, spare, x_.channels, norm_);
      x = spare;
    }
    if (before_.function == Function::none) return x;
    forward_.kernels.activate(x, spare, x_.channels, rows, before_);
    return spare;
  }

  Forward& forward_;
  const View x_;
  const Taps taps_;
  const InputFormat format_;
  const Norm norm_;
  const Activation before_;
  const int context_;
  const size_t more_scratch_;
  const Rows scratch_;
};

}  // namespace sonant
