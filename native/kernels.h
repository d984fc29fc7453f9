// The leaf routines that are built once for each instruction set.
//
// Every output element is computed by one fixed sequence of operations, whatever tile or task it
// falls in. That is what makes a row's result independent of its batch and of the thread count.
#pragma once

#include <cstddef>
#include <cstdint>

namespace sonant {

constexpr int kPanel = 16;  // Output channels that are packed side by side.
constexpr int kBlock = 32;  // Inputs that share a scale.
constexpr int kPage = 16;   // Positions in a page of keys and values.
constexpr int kTaskPanels = 4;
constexpr int kTaskColumns = kTaskPanels * kPanel;
constexpr int kTaskRows = 72;

// `fp32_row` is a matrix with one output. `bf16x3` needs AMX.
enum class Format { fp32, bf16, fp32_row, bf16x3, int16, int8, int4 };

// Whether inputs are converted to blocks.
constexpr bool is_blocked(Format format) { return format >= Format::bf16x3; }

enum class Function {
  none,
  relu,
  elu,
  silu,
  gelu,
  gelu_tanh,
  sigmoid,
  tanh,
  exp,
  sqrt,
  sin,
  cos,
  clamp,
  snake
};

struct Activation {
  Function function = Function::none;
  const float* frequency = nullptr;
  const float* gain = nullptr;
};

struct Norm {
  bool present = false;
  bool centred = false;
  float eps = 0;
  const float* gain = nullptr;
  const float* bias = nullptr;
};

// Quantised activations. int16 weights take Block16; int8 and int4 weights take Block8.
struct Block8 {
  int8_t levels[kBlock];
  float scale;
  int32_t correction;  // Cancels the offset that makes the weights unsigned.
};

struct Block16 {
  int16_t levels[kBlock];
  float scale;
};

// For bf16x3: each value's bf16, and the bf16 of the rest. Word i holds values i and i + 16.
struct SplitBlock {
  uint32_t high[kBlock / 2], low[kBlock / 2];
};

// Rows of floats, or none if `data` is null.
struct Rows {
  float* data = nullptr;
  size_t stride = 0;
};

// How a matmul of one row takes its integer panels from memory. Its sums are the same.
enum class Reading { in_order, side_by_side };

// Weights that an int16 matmul prefetches for another one, a little with each block. Once it has
// reached their end, it calls `resume` between its tiles. See overlap.h.
struct SideTask {
  const char *ahead = nullptr, *end = nullptr;
  void (*resume)(SideTask&) = nullptr;
};

// Up to kTaskRows rows times up to kTaskPanels panels. Weights are laid out by cpu/packing.py.
struct MatmulTask {
  Format format;
  const char* weights;
  size_t panel_bytes;
  int panels;
  const float* bias;  // Padded to whole panels.
  const char* const* inputs;
  int rows;
  int taps;
  size_t tap_bytes;
  int depth;  // For each tap: floats, or blocks if the format is an integer one.
  Function function;
  bool gated;  // Then panels alternate between gate and value.
  int columns;
  Rows out, gate, add;
  Reading reading;
  uint64_t zero_rows = 0;  // A bit for each input row that is known to be all zeros.
  SideTask* side = nullptr;
};

// Winograd's convolution makes a tile of kWinogradRows outputs with one matmul for each of its
// points.
constexpr int kWinogradRows = 4;
constexpr int kMaxPoints = 10;

struct Winograd {
  int points;
  const float* to_points;   // [input row][point]
  const float* to_outputs;  // [point][kWinogradRows]
};

// Output rows, a dilation apart. Rows that would lie past the end of the step are left out.
struct RowTile {
  int first, count;
};

// The rows of one sequence, for one key/value head and the query heads that share it.
struct AttentionTask {
  Format format;
  char* pages;  // This head's part of page 0.
  size_t page_bytes;
  const int32_t* table;  // Null for a ring of `ring` pages.
  int ring;
  int head_size;
  int group;
  int window;
  bool causal;
  int first, rows;
  const float *queries, *keys, *values;
  size_t stride;
  Rows out;
  const float* frequencies;
  bool interleaved;
  Norm query_norm, key_norm;
  Rows bias;  // For each query head, a term for each of 2 * window - 1 relative positions.
  float* scratch;
};

constexpr int kMaxQueries = 4;
constexpr int kMaxHeadSize = 512;

struct Kernels {
  const char* name;
  bool fast_int16;
  bool has_tiles;  // AMX
  void (*matmul)(const MatmulTask&);
  // `count` rows, a stride apart, become one row for each point.
  void (*to_points)(const Winograd&, Rows x, int count, int channels, Rows points);
  // The matmul has a row for each tile and a tap for each point. `sums` is working space.
  void (*winograd_matmul)(const MatmulTask&, const Winograd&, const RowTile*, int dilation,
                          float* sums);
  void (*attend)(const AttentionTask&);
  // Adds to `out` the softmax, over `count` positions from `first`, of the task's first query.
  void (*add_scores)(const AttentionTask&, int first, int count);
  void (*normalize)(const float* x, float* y, int count, const Norm&);
  // Over contiguous rows.
  void (*activate)(const float* x, float* y, int channels, int rows, const Activation&);
  // y = a * b + c
  void (*multiply_add)(const float* a, const float* b, const float* c, float* y, int count);
  void (*quantize)(Rows x, int channels, int rows, Format weights, char* to, size_t row_bytes);
  // Of floats that are not NaN. `spare` is working space for count + kPanel floats.
  float (*kth_largest)(const float* x, int count, int k, void* spare);
  // Loops for measuring the machine. The second returns how many multiply-adds it did.
  int32_t (*read_memory)(const char* data, size_t bytes, int streams);
  double (*spin_multiply_adds)(Format, int rounds);
};

}  // namespace sonant
