// How the tensor-core kernels read X.
#pragma once

#include "../primitives.cuh"

namespace odin::cuda {
namespace {

struct Shift {
  int rows, columns;
};

// What a lane reads of X in one step: packs of four channels, at fixed shifts from a corner. Past
// the edges of X they read as zero.
class Window {
 public:
  __device__ Window(const Sweep& args, Index row, Index column)
      : args_(args),
        corner_(row * args.row_stride + column * args.channel_stride),
        rows_(int(clamp(args.rows - row, 0, kFar))),
        columns_(int(clamp(args.channels - column, 0, kFar))) {}

  // The type is a branch that the whole grid takes alike, which spares each large kernel its
  // copies.
  template <int kCount, class Shifts>
  __device__ void load(Pack<float> (&packs)[kCount], bool aligned, Shifts shift_of) const {
    if (aligned) {
#pragma unroll
      for (int i = 0; i < kCount; ++i) packs[i] = whole(shift_of(i));
    } else if (args_.dtype == DType::kFloat32) {
      by_elements<float>(packs, shift_of);
    } else if (args_.dtype == DType::kBFloat16) {
      by_elements<__nv_bfloat16>(packs, shift_of);
    } else {
      by_elements<__half>(packs, shift_of);
    }
  }

 private:
  static constexpr int kFar = 64;

  __device__ Pack<float> whole(Shift by) const {
    float4 pack = {};
    if (by.rows < rows_ && by.columns < columns_) {
      const float* corner = static_cast<const float*>(args_.x) + corner_;
      pack =
          __ldcs(reinterpret_cast<const float4*>(corner + by.rows * args_.row_stride + by.columns));
    }
    return {{pack.x, pack.y, pack.z, pack.w}};
  }

  template <class Data, int kCount, class Shifts>
  __device__ void by_elements(Pack<float> (&packs)[kCount], Shifts shift_of) const {
#pragma unroll
    for (int i = 0; i < 4 * kCount; ++i) {
      const int row = shift_of(i / 4).rows, column = shift_of(i / 4).columns + i % 4;
      const Index at = corner_ + row * args_.row_stride + column * args_.channel_stride;
      const bool inside = row < rows_ && column < columns_;
      packs[i / 4][i % 4] = inside ? float(static_cast<const Data*>(args_.x)[at]) : 0;
    }
  }

  const Sweep& args_;
  Index corner_;
  int rows_, columns_;
};

}  // namespace
}  // namespace odin::cuda
