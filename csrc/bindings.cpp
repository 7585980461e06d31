// The Python module. It knows nothing of torch, so one build serves every torch version; it
// checks nothing either, and odin_fast/ops/native.py is its only caller.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <type_traits>

#include "cpu/dispatch.h"
#include "kernels.h"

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

// Binds backend.name(workspace, threads, device, stream, dtype, rows, channels, latents, *fields),
// with the fields in the order of their struct in kernels.h.
template <class... Fields, class Args>
void bind(py::class_<Backend>& type, const char* name, Kernel<Args> Backend::* kernel) {
  const auto call = [kernel](const Backend& backend, std::uintptr_t workspace, int threads,
                             int device, std::uintptr_t stream, int dtype, Index rows,
                             Index channels, Index latents, Passed<Fields>... fields) {
    const Args args{{DType(dtype), rows, channels, latents}, Fields{fields}...};
    return (backend.*kernel)(args, {Address{workspace}, threads, device, Address{stream}});
  };
  type.def(name, call, py::call_guard<py::gil_scoped_release>());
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
  type.def("can_sweep", [](const Backend& backend, int dtype, Index channels, Index latents) {
    return backend.can_sweep({DType(dtype), 0, channels, latents});
  });

  constexpr auto kStatic = py::return_value_policy::reference;
  module.def("cpu_backends", &cpu_backends, kStatic);
#ifdef ODIN_WITH_CUDA
  module.def("cuda_backend", &cuda::backend_for, kStatic);
#endif
}

}  // namespace
}  // namespace odin

PYBIND11_MODULE(_native, module) { odin::define(module); }
