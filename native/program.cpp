#include "program.h"

#include <chrono>
#include <cstring>
#include <new>
#include <stdexcept>

namespace sonant {
namespace {

constexpr std::align_val_t kAlignment{128};

size_t byte_count(const Forward& forward, const View& view) {
  return sizeof(float) * forward.rows(view) * view.channels;
}

template <class Span>
void require_sizes(const Forward& forward, const std::vector<View>& views,
                   const std::vector<Span>& data) {
  auto fits = [&](const View& view, Span bytes) {
    return bytes.size() == byte_count(forward, view);
  };
  if (!std::equal(views.begin(), views.end(), data.begin(), data.end(), fits)) {
    throw std::invalid_argument("an array does not have the size that the program expects");
  }
}

}  // namespace

void Buffer::Free::operator()(char* data) const { operator delete(data, kAlignment); }

char* Buffer::reserve(size_t bytes) {
  if (bytes > size_) {
    data_.reset();
    size_ = 0;
    // Room to spare costs nothing until it is touched, and saves growing step by step.
    data_.reset((char*)operator new(2 * bytes, kAlignment));
    size_ = 2 * bytes;
  }
  return data();
}

Forward::Forward(Device& device, const Storage& storage, std::vector<Sequence> batch)
    : device(device), kernels(device.kernels), storage(storage), sequences(std::move(batch)) {
  for (const Sequence& sequence : sequences) {
    if (sequence.slot < 0 || sequence.slot >= storage.slots || sequence.start < 0 ||
        sequence.steps < 1) {
      throw std::invalid_argument("a sequence's slot, start or steps is out of range");
    }
    steps_ += sequence.steps;
  }
}

int Forward::sequence_of(const View& v, int row) const {
  if (!v.stepped) return row / v.rows;
  auto starts_by = [&](const Sequence& sequence) { return sequence.steps_before * v.rows <= row; };
  return std::partition_point(sequences.begin(), sequences.end(), starts_by) - sequences.begin() -
         1;
}

Rows Forward::scratch(size_t floats) {
  size_t stride = (floats + 63) / 32 * 32;
  return {(float*)device.scratch.reserve(sizeof(float) * stride * device.pool.threads()), stride};
}

Program::Program(const Storage& storage, std::vector<Op> list, std::vector<View> values,
                 std::vector<View> inputs, std::vector<View> outputs)
    : storage(storage), ops(std::move(list)), values(values), inputs(inputs), outputs(outputs) {
  Linear* previous = nullptr;
  for (Op& op : ops) {
    if (Linear* linear = std::get_if<Linear>(&op)) {
      if (previous)
        previous->next_weights = {linear->weights, linear->panels * linear->panel_bytes};
      previous = linear;
    }
  }
}

void Program::run(Device& device, std::vector<Sequence> sequences,
                  const std::vector<std::span<const char>>& input_data,
                  const std::vector<std::span<char>>& output_data) {
  auto lock = device.pool.acquire(device.threads);
  FlushDenormals flush;
  Forward forward(device, storage, std::move(sequences));
  require_sizes(forward, inputs, input_data);
  require_sizes(forward, outputs, output_data);
  for (const View& view : values) {
    if ((size_t)view.buffer >= device.values.size()) device.values.resize(view.buffer + 1);
    device.values[view.buffer].reserve(sizeof(float) * (forward.rows(view) * view.stride + 1));
  }
  for (size_t i = 0; i < inputs.size(); i++) {
    memcpy(forward.row(inputs[i], 0), input_data[i].data(), input_data[i].size());
  }

  seconds.resize(ops.size());
  auto before = std::chrono::steady_clock::now();
  for (size_t i = 0; i < ops.size(); i++) {
    std::visit([&](const auto& op) { execute(op, forward); }, ops[i]);
    auto after = std::chrono::steady_clock::now();
    seconds[i] += std::chrono::duration<double>(after - before).count();
    before = after;
  }

  for (size_t i = 0; i < outputs.size(); i++) {
    size_t bytes = sizeof(float) * outputs[i].channels;
    for (int row = 0; row < forward.rows(outputs[i]); row++) {
      memcpy(output_data[i].data() + row * bytes, forward.row(outputs[i], row), bytes);
    }
  }
}

}  // namespace sonant
