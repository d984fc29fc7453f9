// The Python face of the extension. cpu/lowering.py describes each op as a dict, and keeps alive
// the arrays whose addresses it passes.
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <stdexcept>

#include "dispatch.h"
#include "rates.h"

namespace nb = nanobind;

namespace sonant {
namespace {

using Input = nb::ndarray<nb::ro, nb::c_contig, nb::device::cpu>;
using Integers = nb::ndarray<const int32_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>;
using Output = nb::ndarray<nb::c_contig, nb::device::cpu>;

// One entry of a dict, which converts to whatever type the op's member has.
struct Field {
  nb::object value;

  Field operator[](const char* name) const { return {value[name]}; }

  template <class T>
    requires std::is_arithmetic_v<T> || std::is_enum_v<T> || std::is_pointer_v<T>
  operator T() const {
    if constexpr (std::is_arithmetic_v<T>) {
      return nb::cast<T>(value);
    } else {
      return (T)nb::cast<uintptr_t>(value);
    }
  }

  View view() const {
    const Field& f = *this;
    return {f["buffer"], f["offset"], f["stride"], f["channels"], f["rows"], f["stepped"]};
  }
  std::optional<View> optional_view() const {
    return value.is_none() ? std::nullopt : std::optional(view());
  }
  Norm norm() const {
    const Field& f = *this;
    return value.is_none() ? Norm{} : Norm{true, f["centred"], f["eps"], f["gain"], f["bias"]};
  }
  Activation activation() const {
    const Field& f = *this;
    return {f["function"], f["frequency"], f["gain"]};
  }
  Taps taps() const {
    const Field& f = *this;
    if (value.is_none()) return {};
    return {f["count"], f["stride"], f["dilation"], f["padding"], f["history"]};
  }
  std::optional<Winograd> winograd() const {
    const Field& f = *this;
    if (value.is_none()) return {};
    return Winograd{f["points"], f["to_points"], f["to_outputs"]};
  }
};

// clang-format off
Attend read_attend(const Field& f) {
  return {f["out"].view(), f["x"].view(), f["heads"], f["kv_heads"], f["head_size"], f["window"],
          f["ring"], f["format"], f["offset"], f["head_bytes"],
          nb::cast<std::optional<int>>(f["position"].value), f["frequencies"], f["interleaved"],
          f["causal"], f["query_norm"].norm(), f["key_norm"].norm(), f["bias"].optional_view()};
}

Op read_op(const Field& f) {
  std::string op = nb::cast<std::string>(f["op"].value);
  View out = f["out"].view();
  if (op == "Constant") return Constant{out, f["row"]};
  if (op == "Load") return Transfer{out, f["state"], false};
  if (op == "Embed") {
    return Embed{out, f["ids"].view(), f["table"], f["entries"], f["stride"], f["bf16"]};
  }
  if (op == "Sample") {
    return Sample{out, f["logits"].view(), f["settings"].view(), f["recent"], f["memory"],
                  f["additive"], nb::cast<std::optional<size_t>>(f["end"].value)};
  }
  View x = f["x"].view();
  if (op == "Store") return Transfer{x, f["state"], true};
  if (op == "Activate") return Activate{out, x, f["activation"].activation()};
  if (op == "Combine") return Combine{out, x, f["y"].view(), f["multiply"]};
  if (op == "Concatenate") return Concatenate{out, x, f["y"].view(), f["by_rows"]};
  if (op == "Pool") return Reduce{out, x, f["kind"]};
  if (op == "Depthwise") return Depthwise{out, x, f["weight"], f["bias"], f["taps"].taps()};
  if (op == "Normalize") {
    return Normalize{out, x, f["scale"].optional_view(), f["shift"].optional_view(),
                     f["add"].optional_view(), f["norm"].norm()};
  }
  if (op == "Linear") {
    return Linear{out, x, f["gate"].optional_view(), f["add"].optional_view(), f["format"],
                  f["weight"], f["panel_bytes"], f["panels"], f["bias"], f["norm"].norm(),
                  f["before"].activation(), f["taps"].taps(), f["activation"]["function"],
                  f["gated"], f["winograd"].winograd()};
  }
  if (op == "Attend") return read_attend(f);
  if (op == "AttentionScores") {
    return AttentionScores{read_attend(f), f["span"].view(),
                           nb::cast<std::vector<int>>(f["scored_heads"].value)};
  }
  throw std::invalid_argument("unknown op " + op);
}
// clang-format on

void read_program(Program* program, nb::dict description) {
  Field f{description}, s = f["storage"];
  auto views = [&](const char* name) {
    std::vector<View> found;
    for (nb::handle view : f[name].value) found.push_back(Field{nb::borrow(view)}.view());
    return found;
  };
  std::vector<Op> ops;
  for (nb::handle op : f["ops"].value) ops.push_back(read_op({nb::borrow(op)}));
  Storage storage{s["states"],     s["state_bytes"], s["slots"],      s["pages"],
                  s["page_bytes"], s["table"],       s["table_width"]};
  new (program) Program(storage, ops, views("values"), views("inputs"), views("outputs"));
}

Arguments read_arguments(Integers slots, Integers starts, Integers steps,
                         const std::vector<Input>& inputs, const std::vector<Output>& outputs) {
  if (starts.size() != slots.size() || steps.size() != slots.size()) {
    throw std::invalid_argument("a batch needs as many starts and steps as slots");
  }
  if (slots.size() == 0) throw std::invalid_argument("a batch needs at least one sequence");
  Arguments given;
  for (size_t i = 0, before = 0; i < slots.size(); before += steps(i++)) {
    given.sequences.push_back({slots(i), starts(i), steps(i), (int)before});
  }
  for (const Input& x : inputs) given.inputs.emplace_back((const char*)x.data(), x.nbytes());
  for (const Output& x : outputs) given.outputs.emplace_back((char*)x.data(), x.nbytes());
  return given;
}

void run_program(Program& program, Device& device, const Arguments& given, Run* codec) {
  auto lock = device.pool.acquire(device.threads);
  Run(program, device, given).finish(codec);
}

void finish_run(Run& run) {
  auto lock = run.device().pool.acquire(run.device().threads);
  run.finish();
}

// Pools are never destroyed, so Python holds only a pointer.
struct PoolHandle {
  Pool* pool = new Pool;
};

void open_device(Device* device, PoolHandle& pool, int threads,
                 const std::string& instruction_set) {
  for (const Kernels* kernels : usable_kernels()) {
    if (kernels->name == instruction_set && threads > 0) {
      new (device) Device(*pool.pool, threads, *kernels);
      return;
    }
  }
  throw std::invalid_argument("cannot run " + instruction_set + " kernels here");
}

std::optional<std::string> reading_of(const Device& device) {
  if (!device.reading.is_over()) return {};
  return device.reading.choice() == Reading::in_order ? "in order" : "side by side";
}

double read_rate(Device& device, Input memory, int trials) {
  return measure_bytes_per_second(device, {(const char*)memory.data(), memory.nbytes()}, trials);
}

}  // namespace
}  // namespace sonant

NB_MODULE(_native, m) {
  using namespace sonant;
  nb::set_leak_warnings(false);  // An engine may still be open when the interpreter exits.

  m.def("instruction_sets", [] {
    std::vector<std::string> names;
    for (const Kernels* kernels : usable_kernels()) names.push_back(kernels->name);
    return names;
  });

  nb::class_<PoolHandle>(m, "Pool").def(nb::init<>());

  nb::class_<Device>(m, "Device")
      .def("__init__", open_device)
      .def("twin",
           [](Device& device) { return new Device(device.pool, device.threads, device.kernels); })
      .def_ro("threads", &Device::threads)
      .def_prop_ro("fast_int16", [](const Device& device) { return device.kernels.fast_int16; })
      .def_prop_ro("has_tiles", [](const Device& device) { return device.kernels.has_tiles; })
      .def_prop_ro("reading", reading_of)
      .def("multiply_adds_per_second",
           [](Device& device, int format) {
             return measure_multiply_adds_per_second(device, (Format)format);
           })
      .def("bytes_per_second", read_rate, nb::arg("memory"), nb::arg("trials") = kTrials);

  nb::class_<Arguments>(m, "Arguments");
  m.def("arguments", read_arguments);

  nb::call_guard<nb::gil_scoped_release> without_gil;
  nb::class_<Run>(m, "Run")
      .def(nb::init<Program&, Device&, const Arguments&>())
      .def_prop_ro("done", &Run::done)
      .def("finish", finish_run, without_gil);

  nb::class_<Program>(m, "Program")
      .def("__init__", read_program)
      .def("run", run_program, nb::arg("device"), nb::arg("given"), nb::arg("codec").none(),
           without_gil)
      .def_ro("seconds", &Program::seconds);
}
