// Device building blocks: packed accesses, warp sums, shared memory.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include "../support.h"

namespace odin::cuda {
namespace {

constexpr int kWarp = 32;

__device__ inline int lane() { return threadIdx.x % kWarp; }
__device__ inline int warp() { return threadIdx.x / kWarp; }

// The host shim in tests/native supplies its own, which it can poison and bounds-check.
#ifndef ODIN_SHARED_MEMORY
extern __shared__ __align__(16) char dynamic_shared_memory[];
#define ODIN_SHARED_MEMORY dynamic_shared_memory
#endif

template <class Layout>
__device__ Layout& shared_memory(Index skip_bytes = 0) {
  return *reinterpret_cast<Layout*>(ODIN_SHARED_MEMORY + skip_bytes);
}

// A thread's neighbouring channels: 16 bytes of Real. For the half types that is an 8-byte access,
// which keeps widths such as 1,340 on the packed path.
template <class Data>
constexpr int kPack = 16 / sizeof(RealOf<Data>);

template <class Data>
struct alignas(kPack<Data> * sizeof(Data)) Pack {
  Data values[kPack<Data>];

  __device__ Data& operator[](int i) { return values[i]; }
  __device__ const Data& operator[](int i) const { return values[i]; }
};

template <class To, class From>
__device__ Pack<To> convert(const Pack<From>& from) {
  Pack<To> to;
#pragma unroll
  for (int i = 0; i < kPack<To>; ++i) to[i] = To(from[i]);
  return to;
}

template <class Real>
__device__ Real dot(const Pack<Real>& a, const Pack<Real>& b) {
  Real sum = a[0] * b[0];
#pragma unroll
  for (int i = 1; i < kPack<Real>; ++i) sum += a[i] * b[i];
  return sum;
}

template <class Real>
__device__ void add_scaled(Pack<Real>& sum, Real factor, const Pack<Real>& term) {
#pragma unroll
  for (int i = 0; i < kPack<Real>; ++i) sum[i] += factor * term[i];
}

// Whether every pack of an array with this width and these strides is whole and aligned.
template <class Data, class... Counts>
bool packs_align(const void* data, Counts... counts) {
  return reinterpret_cast<std::uintptr_t>(data) % sizeof(Pack<Data>) == 0 &&
         ((counts % kPack<Data> == 0) && ...);
}

// Accesses to the first `count` elements of a pack; the rest read as zero. If `aligned`, the count
// is a whole pack or nothing, and there is one access.
template <class Data>
__device__ Pack<RealOf<Data>> load_pack(const Data* from, Index at, int count, bool aligned) {
  Pack<RealOf<Data>> pack = {};
  if (aligned) {
    if (count > 0)
      pack = convert<RealOf<Data>>(Pack<Data>(*reinterpret_cast<const Pack<Data>*>(from + at)));
  } else {
#pragma unroll
    for (int i = 0; i < kPack<Data>; ++i) {
      if (i < count) pack[i] = RealOf<Data>(from[at + i]);
    }
  }
  return pack;
}

template <class Data>
__device__ void store_pack(Data* to, Index at, const Pack<RealOf<Data>>& pack, int count,
                           bool aligned) {
  if (aligned) {
    if (count > 0) *reinterpret_cast<Pack<Data>*>(to + at) = convert<Data>(pack);
  } else {
#pragma unroll
    for (int i = 0; i < kPack<Data>; ++i) {
      if (i < count) to[at + i] = Data(pack[i]);
    }
  }
}

// Sums each of kCount <= 32 values over the warp, and calls done(index, sum) on the one lane that
// ends up with it. At each step a lane trades away half of its values, so the whole costs about
// kCount shuffles instead of 5 kCount.
template <int kMask = kWarp / 2, int kCount, class Real, class Done>
__device__ void warp_sums(const Real (&values)[kCount], Done done, int first = 0,
                          int owned = kCount) {
  static_assert(kCount <= 2 * kMask);
  constexpr int kHalf = (kCount + 1) / 2;
  const bool upper = lane() & kMask;
  Real kept[kHalf];
#pragma unroll
  for (int i = 0; i < kHalf; ++i) {
    const Real low = values[i], high = i + kHalf < kCount ? values[(i + kHalf) % kCount] : 0;
    kept[i] = (upper ? high : low) + __shfl_xor_sync(0xffffffff, upper ? low : high, kMask);
  }
  first += upper ? kHalf : 0;
  owned = upper ? owned - kHalf : owned < kHalf ? owned : kHalf;
  if constexpr (kMask > 1) {
    warp_sums<kMask / 2>(kept, done, first, owned);
  } else if (owned > 0) {
    done(first, kept[0]);
  }
}

}  // namespace
}  // namespace odin::cuda
