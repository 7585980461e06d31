// Index arithmetic and workspace carving for every backend.
//
// All kernel code sits in unnamed namespaces and avoids the standard library's inline functions:
// the linker merges those between objects, and could hand AVX-512 code to every processor.
#pragma once

#include "kernels.h"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#endif

#ifdef __CUDACC__
#define ODIN_ANYWHERE __host__ __device__ inline
#else
#define ODIN_ANYWHERE inline
#endif

namespace odin {
namespace {

ODIN_ANYWHERE constexpr Index lesser(Index a, Index b) { return a < b ? a : b; }
ODIN_ANYWHERE constexpr Index greater(Index a, Index b) { return a < b ? b : a; }
ODIN_ANYWHERE constexpr Index clamp(Index a, Index low, Index high) {
  return greater(low, lesser(a, high));
}
ODIN_ANYWHERE constexpr Index ceil_div(Index a, Index b) { return (a + b - 1) / b; }
ODIN_ANYWHERE constexpr Index round_up(Index a, Index b) { return ceil_div(a, b) * b; }

template <class Data>
struct Precision {
  using Real = float;
};
template <>
struct Precision<double> {
  using Real = double;
};
template <class Data>
using RealOf = typename Precision<Data>::Real;

// Hands out aligned pieces of a workspace. Over a null workspace it only adds up their sizes.
class Arena {
 public:
  explicit Arena(void* workspace) : base_(static_cast<char*>(workspace)) {
    skew_ = -reinterpret_cast<std::uintptr_t>(workspace) % kAlignment;
  }

  template <class T>
  T* take(Index count) {
    const Index bytes = count * Index(sizeof(T));
    const Index span = round_up(bytes, kAlignment) + kAlignment;
    char* piece = base_ ? base_ + skew_ + used_ : nullptr;
    used_ += span;
#ifdef __SANITIZE_ADDRESS__
    if (piece) ASAN_POISON_MEMORY_REGION(piece + bytes, span - bytes);
#endif
    return reinterpret_cast<T*>(piece);
  }

  bool only_measuring() const { return base_ == nullptr; }
  Index bytes() const { return used_ + kAlignment; }

 private:
  static constexpr Index kAlignment = 128;
  char* base_;
  Index skew_;
  Index used_ = 0;
};

}  // namespace
}  // namespace odin
