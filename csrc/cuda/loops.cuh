// Two generic kernels for the small steps around the main ones. Sums are in double and in a fixed
// order: there are no atomics anywhere, so every run gives the same bits.
#pragma once

#include "launch.cuh"
#include "primitives.cuh"

namespace odin::cuda {
namespace {

constexpr int kLoopThreads = 256;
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

using ThreadShares = double[kLoopThreads];

// A block takes `width` neighbouring outputs, so reads coalesce, and shares out their terms.
template <class Term, class Done>
__global__ void __launch_bounds__(kLoopThreads)
    sum_terms_kernel(Index count, Index terms, int width, Term term, Done done) {
  auto& shares = shared_memory<ThreadShares>();
  const int sharer = threadIdx.x / width, sharers = kLoopThreads / width;
  for (Index first = Index(blockIdx.x) * width; first < count; first += Index(gridDim.x) * width) {
    const Index i = first + threadIdx.x % width;
    double sum = 0;
    if (i < count) {
#pragma unroll 4
      for (Index t = sharer; t < terms; t += sharers) sum += term(i, t);
    }
    shares[threadIdx.x] = sum;
    __syncthreads();
    if (sharer == 0 && i < count) {
      for (int other = 1; other < sharers; ++other) sum += shares[other * width + threadIdx.x];
      done(i, sum);
    }
    __syncthreads();
  }
}

// done(i, the sum of term(i, t) over t < terms) for i < count
template <class Term, class Done>
void sum_terms(const Launcher& launcher, const char* name, Index count, Index terms, Term term,
               Done done) {
  // A few long sums would leave the card idle, so they get more threads each.
  const int width = count <= 512 && terms >= 32 ? 4 : kWarp;
  const dim3 grid(clamp(ceil_div(count, width), 1, kMostLoopBlocks));
  launcher.launch(name, sum_terms_kernel<Term, Done>, grid, kLoopThreads, sizeof(ThreadShares),
                  count, terms, width, term, done);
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
