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
         Activation before)
      : forward_(forward),
        x_(x),
        taps_(taps),
        format_(format),
        norm_(norm),
        before_(before),
        context_(taps.context()),
        scratch_(forward.scratch(x.channels)) {}

  bool quantised() const { return format_ >= Format::int16; }
  int depth() const { return quantised() ? divide_up(x_.channels, kBlock) : x_.channels; }
  int rows() const { return forward_.rows(x_) + forward_.size() * context_; }

  bool is_needless() const {
    return !quantised() && !context_ && !norm_.present && before_.function == Function::none;
  }

  size_t row_bytes() const {
    if (!quantised()) return sizeof(float) * depth();
    return depth() * (format_ == Format::int16 ? sizeof(Block16) : sizeof(Block8));
  }

  // The staged row under the first tap of an output row.
  int first_tap(int sequence, int output_row) const {
    return output_row * taps_.stride + sequence * context_;
  }

  void stage(int begin, int end, char* to, int thread) const {
    float* spare = scratch_.data + thread * scratch_.stride;
    for (int index = begin, sequence = 0; index < end; index++, to += row_bytes()) {
      while (sequence + 1 < forward_.size() && index >= start_of(sequence + 1)) sequence++;
      float* row = quantised() ? spare : (float*)to;
      const float* ready = padded_row(sequence, index - start_of(sequence), row);
      if (quantised()) {
        forward_.kernels.quantize(ready, x_.channels, format_, to);
      } else if (ready != row) {
        memcpy(row, ready, row_bytes());
      }
    }
  }

  const char* stage_all() const {
    char* staged = forward_.device.staging.reserve(rows() * row_bytes());
    forward_.for_row_ranges(rows(), x_.channels, [&](int begin, int end, int thread) {
      stage(begin, end, staged + begin * row_bytes(), thread);
    });
    return staged;
  }

  void update_history() const {
    if (centred()) return;
    for (int sequence = 0; sequence < forward_.size(); sequence++) {
      for (int i = 0; i < context_; i++) {
        float* row = history(sequence, i);
        const float* ready = padded_row(sequence, forward_.rows(x_, sequence) + i, row);
        if (ready != row) memcpy(row, ready, sizeof(float) * x_.channels);
      }
    }
  }

 private:
  bool centred() const { return taps_.padding >= Padding::centred_zeros; }
  int start_of(int sequence) const {
    return forward_.first_row(x_, sequence) + sequence * context_;
  }
  float* history(int sequence, int index) const {
    return (float*)forward_.state(sequence, taps_.history) + (size_t)index * x_.channels;
  }

  // A row of a sequence's padded input, either where it already lies or computed into `spare`.
  const float* padded_row(int sequence, int index, float* spare) const {
    int count = forward_.rows(x_, sequence), row = index - (centred() ? context_ / 2 : context_);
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
    forward_.kernels.activate(x, spare, x_.channels, before_);
    return spare;
  }

  Forward& forward_;
  const View& x_;
  const Taps& taps_;
  const Format format_;
  const Norm norm_;
  const Activation before_;
  const int context_;
  const Rows scratch_;
};

}  // namespace sonant
