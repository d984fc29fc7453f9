#include "program.h"

#include <chrono>
#include <cstring>
#include <new>
#include <stdexcept>

#include "overlap.h"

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
    : device(device),
      kernels(device.kernels),
      storage(storage),
      sequences(std::move(batch)),
      values_(device.values) {
  for (const Sequence& sequence : sequences) {
    if (sequence.slot < 0 || sequence.slot >= storage.slots || sequence.start < 0 ||
        sequence.steps < 1) {
      throw std::invalid_argument("a sequence's slot, start or steps is out of range");
    }
    steps_ += sequence.steps;
  }
}

Forward::Forward(const Forward& other, Device& device)
    : device(device),
      kernels(device.kernels),
      storage(other.storage),
      sequences(other.sequences),
      values_(other.values_),
      steps_(other.steps_) {}

int Forward::sequence_of(const View& v, int row) const {
  if (!v.stepped) return row / v.rows;
  auto starts_by = [&](const Sequence& sequence) { return sequence.steps_before * v.rows <= row; };
  return std::partition_point(sequences.begin(), sequences.end(), starts_by) - sequences.begin() -
         1;
}

void Forward::reserve(const std::vector<View>& values) {
  for (const View& view : values) {
    if ((size_t)view.buffer >= values_.size()) values_.resize(view.buffer + 1);
    values_[view.buffer].reserve(sizeof(float) * (rows(view) * view.stride + 1));
  }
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

void execute(const Op& op, Forward& forward) {
  std::visit([&](const auto& particular) { execute(particular, forward); }, op);
}

Run::Run(Program& program, Device& device, const Arguments& given)
    : program_(program),
      forward_(device, program.storage, given.sequences),
      outputs_(given.outputs) {
  require_sizes(forward_, program.inputs, given.inputs);
  require_sizes(forward_, program.outputs, given.outputs);
  forward_.reserve(program.values);
  for (size_t i = 0; i < given.inputs.size(); i++) {
    memcpy(forward_.row(program.inputs[i], 0), given.inputs[i].data(), given.inputs[i].size());
  }
  program.seconds.resize(program.ops.size());
  advance(0);
}

void Run::finish(Run* codec) {
  FlushDenormals flush;
  while (!done()) {
    if (codec && !codec->done()) overlap_with(*codec);
    if (!done()) run_next_op();
  }
}

void Run::run_next_op() {
  auto begin = std::chrono::steady_clock::now();
  execute(program_.ops[next_op_], forward_);
  std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - begin;
  program_.seconds[next_op_] += elapsed.count();
  advance(1);
}

void Run::overlap_with(Run& codec) {
  Overlap overlap(std::span(program_.ops).subspan(next_op_), forward_, codec.device());
  while (!overlap.done() && !codec.done()) codec.run_next_op();
  advance(overlap.settle());
}

void Run::advance(size_t ops) {
  next_op_ += ops;
  if (!done()) return;
  for (size_t i = 0; i < outputs_.size(); i++) {
    const View& view = program_.outputs[i];
    size_t bytes = sizeof(float) * view.channels;
    for (int row = 0; row < forward_.rows(view); row++) {
      memcpy(outputs_[i].data() + row * bytes, forward_.row(view, row), bytes);
    }
  }
}

}  // namespace sonant
