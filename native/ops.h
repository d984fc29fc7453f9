// The ops of backends/ops.py, with values resolved to buffers and state to offsets.
#pragma once

#include <optional>
#include <span>
#include <variant>
#include <vector>

#include "kernels.h"

namespace sonant {

struct View {
  int buffer;
  size_t offset, stride;
  int channels;
  int rows;  // For each step if `stepped`, else for each sequence.
  bool stepped;
};

enum class Padding { zeros, repeat, centred_zeros, centred_reflect };

struct Taps {
  int count = 1, stride = 1, dilation = 1;
  Padding padding = Padding::zeros;
  size_t history = 0;

  int context() const { return (count - 1) * dilation + 1 - stride; }
};

struct Constant {
  View out;
  const float* row;
};

struct Linear {
  View out, x;
  std::optional<View> gate, add;
  Format format;
  const char* weights;
  size_t panel_bytes;
  int panels;
  const float* bias;
  Norm norm;
  Activation before;
  Taps taps;
  Function function;
  bool gated;
  std::optional<Winograd> winograd;
  std::span<const char> next_weights = {};  // Of the program's next matmul.
};

struct Depthwise {
  View out, x;
  const float *weight, *bias;
  Taps taps;
};

struct Normalize {
  View out, x;
  std::optional<View> scale, shift, add;
  Norm norm;
};

struct Attend {
  View out, x;
  int heads, kv_heads, head_size;
  int window;  // If nonzero, the cache is a ring of `ring` pages in the slot.
  int ring;
  Format format;
  size_t offset, head_bytes;
  std::optional<int> position;
  const float* frequencies;
  bool interleaved, causal;
  Norm query_norm, key_norm;
  std::optional<View> bias;
};

struct AttentionScores {
  Attend attend;  // The op that stored the keys, but with this op's output.
  View span;
  std::vector<int> heads;
};

struct Activate {
  View out, x;
  Activation activation;
};

struct Combine {
  View out, x, y;
  bool multiply;
};

struct Embed {
  View out, ids;
  const void* table;
  int entries, stride;
  bool bf16;
};

struct Sample {
  View out, logits, settings;
  size_t recent;
  int memory;
  bool additive;
  std::optional<size_t> end;
};

struct Concatenate {
  View out, x, y;
  bool by_rows;
};

enum class Reduction { last, mean, max };

struct Reduce {
  View out, x;
  Reduction kind;
};

// Copies between a value and the slot.
struct Transfer {
  View value;
  size_t state;
  bool store;
};

using Op = std::variant<Constant, Linear, Depthwise, Normalize, Attend, AttentionScores, Activate,
                        Combine, Embed, Sample, Concatenate, Reduce, Transfer>;

class Forward;
void execute(const Op&, Forward&);
void execute(const Constant&, Forward&);
void execute(const Linear&, Forward&);
void execute(const Linear&, const Winograd&, Forward&);
void execute(const Depthwise&, Forward&);
void execute(const Normalize&, Forward&);
void execute(const Attend&, Forward&);
void execute(const AttentionScores&, Forward&);
void execute(const Activate&, Forward&);
void execute(const Combine&, Forward&);
void execute(const Embed&, Forward&);
void execute(const Sample&, Forward&);
void execute(const Concatenate&, Forward&);
void execute(const Reduce&, Forward&);
void execute(const Transfer&, Forward&);

}  // namespace sonant
