// The Python module. It knows nothing of torch, so one build serves every torch version; it
// checks nothing either, and its callers check through odin_fast/ops/pointers.py.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <list>
#include <memory>
#include <tuple>
#include <type_traits>
#include <vector>

#include "bumps.h"
#include "complete.h"
#include "cpu/dispatch.h"
#include "filter.h"
#include "gram.h"
#include "kernels.h"
#include "networks.h"
#include "ridges.h"

#ifdef ODIN_WITH_CUDA
#include "cuda/backend.h"
#endif

namespace py = pybind11;

namespace odin {
namespace {

// Stands for a pointer field, which Python passes as an integer.
struct Address {
  std::uintptr_t value;
  template <class T>
  operator T*() const {
    return reinterpret_cast<T*>(value);
  }
};

template <class Field>
using Passed = std::conditional_t<std::is_same_v<Field, Address>, std::uintptr_t, Field>;

// On a CPU the workspace comes from the heap, which saves Python a second call and a tensor.
template <class Args>
void run_on_cpu(Kernel<Args> kernel, const Args& args, int threads) {
  const py::gil_scoped_release unlocked;
  const std::unique_ptr<char[]> workspace(new char[kernel(args, {nullptr, threads, 0, nullptr})]);
  kernel(args, {workspace.get(), threads, 0, nullptr});
}

// Binds backend.name(place, dtype, rows, channels, latents, *fields), with the fields in the order
// of their struct in kernels.h. The place is a number of threads, or on a GPU a tuple of the
// device, the stream and a function from a number of bytes to the address of that many.
template <class... Fields, class Args>
void bind(py::class_<Backend>& type, const char* name, Kernel<Args> Backend::* kernel) {
  type.def(name, [kernel](const Backend& backend, py::handle place, int dtype, Index rows,
                          Index channels, Index latents, Passed<Fields>... fields) {
    const Args args{{DType(dtype), rows, channels, latents}, Fields{fields}...};
    if (py::isinstance<py::int_>(place))
      return run_on_cpu(backend.*kernel, args, place.cast<int>());
    const auto [device, stream, reserve] =
        place.cast<std::tuple<int, std::uintptr_t, py::object>>();
    Context context{nullptr, 1, device, Address{stream}};
    const py::object address = reserve((backend.*kernel)(args, context));
    context.workspace = Address{address.cast<std::uintptr_t>()};
    const py::gil_scoped_release unlocked;  // a launch waits when the card's queue is full
    (backend.*kernel)(args, context);
  });
}

// Builds the structs of the CPU's own kernels from Python objects with their fields' names.
// A field that is left out here does not compile, and one that Python leaves out raises.
class Reader {
 public:
  template <class T>
  T read(py::handle from) {
    if constexpr (std::is_pointer_v<T>) {
      return Address{from.cast<std::uintptr_t>()};
    } else if constexpr (std::is_enum_v<T>) {
      return T(from.cast<int>());
    } else if constexpr (std::is_arithmetic_v<T>) {
      return from.cast<T>();
    } else {
      return fields(from, T{});
    }
  }

 private:
#define F(name) .name = read<decltype(like.name)>(from.attr(#name))
  Parameter fields(py::handle from, Parameter like) { return {F(values), F(mean), F(square)}; }
  Layer fields(py::handle from, Layer like) {
    return {F(inputs), F(outputs), F(activation), F(weight), F(bias)};
  }
  Network fields(py::handle from, Network) {
    std::vector<Layer>& layers = networks_.emplace_back();
    for (py::handle layer : from) layers.push_back(read<Layer>(layer));
    return {layers.data(), Index(layers.size())};
  }
  Forward fields(py::handle from, Forward like) {
    return {F(dtype),          F(network),     F(rows),   F(x),    F(x_dtype), F(row_stride),
            F(channel_stride), F(remove_mean), F(offset), F(gain), F(reach),   F(out),
            F(out_dtype),      F(squares)};
  }
  Path fields(py::handle from, Path like) {
    return {F(readers), F(patterns), F(input_scale), F(latent_gain), F(output_gain), F(reach)};
  }
  Prefixes fields(py::handle from, Prefixes like) { return {F(count), F(masks), F(weights)}; }
  Anchors fields(py::handle from, Anchors like) { return {F(count), F(mixing), F(weights)}; }
  Penalty fields(py::handle from, Penalty like) {
    return {F(weight),         F(centred),        F(normalised), F(momentum),
            F(relative_floor), F(absolute_floor), F(movable),    F(moments)};
  }
  Adam fields(py::handle from, Adam like) {
    return {F(beta1), F(beta2), F(epsilon), F(weight_decay)};
  }
  Train fields(py::handle from, Train like) {
    return {F(dtype),   F(encoder), F(decoder), F(path),       F(prefixes), F(tether),
            F(anchors), F(penalty), F(adam),    F(first_step), F(steps),    F(batch),
            F(table),   F(indices), F(choices), F(rates),      F(losses)};
  }
  Filter fields(py::handle from, Filter like) {
    return {F(dtype),       F(rows),   F(width),  F(x),       F(row_stride), F(kept),
            F(standardise), F(window), F(firsts), F(weights), F(out)};
  }
  Bumps fields(py::handle from, Bumps like) {
    return {F(rows),   F(inputs), F(count),   F(outputs), F(x),     F(row_stride),
            F(scales), F(limit),  F(centres), F(heights), F(reach), F(out)};
  }
  BumpTable fields(py::handle from, BumpTable like) {
    return {F(rows),    F(inputs),        F(count),  F(points), F(folds),  F(limit),
            F(centres), F(centres_folds), F(hidden), F(table),  F(nearest)};
  }
  Farthest fields(py::handle from, Farthest like) {
    return {F(rows), F(inputs), F(points), F(given), F(count), F(chosen)};
  }
  Gram fields(py::handle from, Gram like) {
    return {F(dtype),          F(rows),   F(channels), F(x),  F(row_stride),
            F(channel_stride), F(offset), F(scale),    F(out)};
  }
  Ridges fields(py::handle from, Ridges like) {
    return {F(systems), F(count),  F(size),  F(targets), F(grams),
            F(penalty), F(ridges), F(pulls), F(out)};
  }
  Complete fields(py::handle from, Complete like) {
    return {F(dtype),   F(rows),           F(channels), F(rank),     F(x),    F(row_stride),
            F(weights), F(weights_stride), F(is_used),  F(typical),  F(mean), F(axes),
            F(priors),  F(scores),         F(resolved), F(observed), F(out)};
  }
#undef F

  std::list<std::vector<Layer>> networks_;
};

// Binds backend.name(threads, args).
template <class Args>
void bind_named(py::class_<Backend>& type, const char* name, Kernel<Args> Backend::* kernel) {
  type.def(name, [kernel](const Backend& backend, int threads, py::handle fields) {
    if (!(backend.*kernel)) throw py::value_error("this kernel runs only on the CPU");
    Reader reader;
    run_on_cpu(backend.*kernel, reader.read<Args>(fields), threads);
  });
}

void define(py::module_& module) {
  using A = Address;
  py::class_<Backend> type(module, "Backend");
  type.def_readonly("name", &Backend::name);
  bind<bool, A, A, A, A, A, A>(type, "decode", &Backend::decode);
  bind<A, A, A, A, A, Index, Index, A, A, A, A, A>(type, "decode_backward",
                                                   &Backend::decode_backward);
  bind<bool, bool, double, A, Index, Index, A, A, A, A, A, A, A>(type, "sweep", &Backend::sweep);
  bind<double, A, A, A, A, A, A, A>(type, "errors", &Backend::errors);
  bind<bool, double, A, A, A, A, A, A, A, A, A, A, A>(type, "gradient", &Backend::gradient);
  bind_named(type, "forward", &Backend::forward);
  bind_named(type, "train", &Backend::train);
  bind_named(type, "filter", &Backend::filter);
  bind_named(type, "bumps", &Backend::bumps);
  bind_named(type, "bump_table", &Backend::bump_table);
  bind_named(type, "farthest", &Backend::farthest);
  bind_named(type, "gram", &Backend::gram);
  bind_named(type, "ridges", &Backend::ridges);
  bind_named(type, "complete", &Backend::complete);
  type.def("can_sweep", [](const Backend& backend, int dtype, Index channels, Index latents) {
    return backend.can_sweep({DType(dtype), 0, channels, latents});
  });

  constexpr auto kStatic = py::return_value_policy::reference;
  module.def("cpu_backends", &cpu_backends, kStatic);
#ifdef ODIN_WITH_CUDA
  module.def("cuda_backend", &cuda::backend_for, kStatic);
  type.def("cuda_sweep_route",
           [](const Backend& backend, int dtype, Index rows, Index n, Index k) -> py::object {
             const Problem problem{DType(dtype), rows, n, k};
             const auto [name, latents] = cuda::sweep_route(problem);
             if (!name || !backend.can_sweep(problem)) return py::none();
             return py::make_tuple(name, latents);
           });
#endif
}

}  // namespace
}  // namespace odin

PYBIND11_MODULE(_native, module) { odin::define(module); }
