// Two generic kernels for the small steps around the main ones. Sums are in double and in a fixed
// order: there are no atomics anywhere, so every run gives the same bits.
#pragma once

#include "launch.cuh"
#include "primitives.cuh"

namespace odin::cuda {
namespace {

constexpr int kLoopWarps = 8;
constexpr int kLoopThreads = kLoopWarps * kWarp;
constexpr Index kMostLoopBlocks = 1 << 16;

template <class Body>
__global__ void __launch_bounds__(kLoopThreads) for_each_kernel(Index count, Body body) {
  const Index step = Index(gridDim.x) * kLoopThreads;
  for (Index i = Index(blockIdx.x) * kLoopThreads + threadIdx.x; i < count; i += step) body(i);
}

// body(i) for i < count
template <class Body>
void for_each(const Launcher& launcher, const char* name, Index count, Body body) {
  const dim3 grid(clamp(ceil_div(count, kLoopThreads), 1, kMostLoopBlocks));
  launcher.launch(name, for_each_kernel<Body>, grid, kLoopThreads, 0, count, body);
}

using WarpShares = double[kLoopWarps][kWarp];

// Lanes take neighbouring outputs, so reads coalesce, and the warps share out the terms.
template <class Term, class Done>
__global__ void __launch_bounds__(kLoopThreads)
    sum_terms_kernel(Index count, Index terms, Term term, Done done) {
  auto& shares = shared_memory<WarpShares>();
  for (Index first = Index(blockIdx.x) * kWarp; first < count; first += Index(gridDim.x) * kWarp) {
    const Index i = first + lane();
    double sum = 0;
    if (i < count) {
#pragma unroll 4
      for (Index t = warp(); t < terms; t += kLoopWarps) sum += term(i, t);
    }
    shares[warp()][lane()] = sum;
    __syncthreads();
    if (warp() == 0 && i < count) {
      for (int w = 1; w < kLoopWarps; ++w) sum += shares[w][lane()];
      done(i, sum);
    }
    __syncthreads();
  }
}

// done(i, the sum of term(i, t) over t < terms) for i < count
template <class Term, class Done>
void sum_terms(const Launcher& launcher, const char* name, Index count, Index terms, Term term,
               Done done) {
  const dim3 grid(clamp(ceil_div(count, kWarp), 1, kMostLoopBlocks));
  launcher.launch(name, sum_terms_kernel<Term, Done>, grid, kLoopThreads, sizeof(WarpShares), count,
                  terms, term, done);
}

// done(i, the sum of every block's share of i), from shares laid out as (blocks, count).
template <class Share, class Done>
void sum_shares(const Launcher& launcher, const char* name, const Share* shares, Index blocks,
                Index count, Done done) {
  const auto share = [=] __device__(Index i, Index block) { return shares[block * count + i]; };
  sum_terms(launcher, name, count, blocks, share, done);
}

}  // namespace
}  // namespace odin::cuda
