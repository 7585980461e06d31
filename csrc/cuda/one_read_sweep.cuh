// The one-read sweep. It moves N n elements and does 6 k operations on each, so up to about a
// dozen latents it is bound by memory.
//
// A block spans the whole width and strides over batches of four rows. Each thread owns one pack
// of channels, and keeps their weights and their part of Z'R in registers for the whole launch.
// Rows arrive by asynchronous copy into a three-stage ring in shared memory; a thread reads only
// what it copied itself, so the ring needs no barrier. Only the dot products cross threads: warp
// shuffles first, then one value a warp through shared memory.
#pragma once

#include <cuda_pipeline.h>

#include "loops.cuh"

namespace odin::cuda {
namespace {

constexpr int kBatchRows = 4;
constexpr int kStages = 3;
constexpr int kMostLatents = 16;
constexpr int kMostSweepThreads = 512;
constexpr int kMostSharedBytes = 99 * 1024;  // what every card from sm_80 on can give a block

template <class Data, int kLatents>
struct SweepShape {
  using Real = RealOf<Data>;
  // Sixteen latents need 128 registers for weights and sums alone, so fewer threads fit.
  static constexpr int kMostThreads = kLatents > 8       ? 384
                                      : sizeof(Real) > 4 ? 480
                                                         : kMostSweepThreads;
  // Promising more threads than are launched caps the registers at 80, so that two blocks of 1,340
  // channels share a multiprocessor and fill each other's waits at the barriers.
  static constexpr int kLaunchBound = kLatents <= 5 && sizeof(Real) == 4 ? 768 : kMostThreads;
  // Rows whose dot products are summed over the warp together.
  static constexpr int kGroupRows = kLatents <= 5 ? 4 : kLatents <= 8 ? 2 : 1;
  static constexpr int kBatchValues = kBatchRows * kLatents;

  struct alignas(16) Shared {
    Real z[kBatchRows][kLatents];
    Real warp_dots[kMostThreads / kWarp][kBatchValues];
    double zz[(kLatents + 1) * (kLatents + 1)];
  };
  // The ring follows, as Pack<Data>[threads][kStages][kBatchRows] with the thread index fastest.
  static constexpr Index shared_bytes(int threads) {
    return sizeof(Shared) + Index(threads) * kStages * kBatchRows * sizeof(Pack<Data>);
  }
  static_assert(shared_bytes(kMostThreads) <= kMostSharedBytes);
};

template <class Real>
struct SweepShares {
  Real* zr;       // (blocks, k + 1, n)
  double* zz_rr;  // (blocks, (k + 1)^2 + 1)
};

// One thread's part in the sweep. Latents past k, and channels past n, have zero weights.
template <class Data, int kLatents>
class SweepThread {
  using Real = RealOf<Data>;
  using Shape = SweepShape<Data, kLatents>;
  using Shared = typename Shape::Shared;
  static constexpr int kGroupRows = Shape::kGroupRows;

 public:
  __device__ SweepThread(const Sweep& args, bool aligned)
      : args_(args),
        shared_(shared_memory<Shared>()),
        k_(int(args.latents)),
        column_(threadIdx.x * kPack<Data>),
        columns_(int(clamp(args.channels - column_, 0, kPack<Data>))),
        aligned_(aligned) {
    const Real* weight = static_cast<const Real*>(args.weight);
#pragma unroll
    for (int i = 0; i < kLatents; ++i) {
#pragma unroll
      for (int c = 0; c < kPack<Data>; ++c) {
        weights_[i][c] = i < k_ && c < columns_ ? weight[(column_ + c) * k_ + i] : 0;
      }
    }
    offset_ = load_pack(static_cast<const Real*>(args.offset), column_, args.offset ? columns_ : 0,
                        false);
    for (int pair = threadIdx.x; pair < kPairs; pair += blockDim.x) shared_.zz[pair] = 0;
  }

  __device__ void run() {
    const Index step = Index(gridDim.x) * kBatchRows;
    Index first = Index(blockIdx.x) * kBatchRows;
    for (int stage = 0; stage < kStages - 1; ++stage) request(first + stage * step, stage);
    for (int stage = 0; first < args_.rows; first += step, stage = (stage + 1) % kStages) {
      const int rows = int(lesser(kBatchRows, args_.rows - first));
      request(first + (kStages - 1) * step, (stage + kStages - 1) % kStages);
      const Real given = given_latent(first, rows);
      __pipeline_wait_prior(kStages - 1);

      if (args_.tied) project([&](int r) { return r < rows ? centred(stage, r) : Pack<Real>{}; });
      __syncthreads();
      if (threadIdx.x < Shape::kBatchValues) {
        shared_.z[threadIdx.x / kLatents][threadIdx.x % kLatents] =
            args_.tied ? total_dot() : given;
      }
      __syncthreads();

      add_to_gram(rows);
      if (args_.rw) {
        project([&](int r) { return r < rows ? absorb(stage, r) : Pack<Real>{}; });
        __syncthreads();
        const Index at = latent_index(first, rows);
        if (at >= 0) static_cast<Real*>(args_.rw)[at] = total_dot();
        if (args_.tied) __syncthreads();  // the next batch's projection reuses warp_dots at once
      } else {
#pragma unroll kGroupRows
        for (int r = 0; r < rows; ++r) absorb(stage, r);
      }
    }
  }

  __device__ void write(const SweepShares<Real>& shares) {
    const Index n = args_.channels;
    Real* zr = shares.zr + blockIdx.x * (k_ + 1) * n;
#pragma unroll
    for (int i = 0; i < kLatents; ++i) {
      if (i < k_) store_pack(zr, i * n + column_, sums_[i], columns_, false);
    }
    store_pack(zr, k_ * n + column_, column_sums_, columns_, false);

    const int side = k_ + 1;
    double* zz = shares.zz_rr + Index(blockIdx.x) * (side * side + 1);
    for (int pair = threadIdx.x; pair < side * side; pair += blockDim.x)
      zz[pair] = shared_.zz[pair];

    // Each warp's share of |R|^2 goes through the ring, which is idle by now.
    __pipeline_wait_prior(0);
    __syncthreads();
    double* warp_rr = &shared_memory<double>(sizeof(Shared));
    warp_sums({double(rr_)}, [&](int, double sum) { warp_rr[warp()] = sum; });
    __syncthreads();
    if (threadIdx.x == 0) {
      double rr = 0;
      for (int w = 0; w < int(blockDim.x) / kWarp; ++w) rr += warp_rr[w];
      zz[side * side] = rr;
    }
  }

 private:
  static constexpr int kPairs = (kLatents + 1) * (kLatents + 1);

  __device__ Pack<Data>& slot(int stage, int r) const {
    const int index = (stage * kBatchRows + r) * blockDim.x + threadIdx.x;
    return (&shared_memory<Pack<Data>>(sizeof(Shared)))[index];
  }

  // Starts copying this thread's channels of a batch. Past the last row, the group is empty.
  __device__ void request(Index first, int stage) const {
#pragma unroll
    for (int r = 0; r < kBatchRows; ++r) {
      if (first + r >= args_.rows) break;
      const Data* row = static_cast<const Data*>(args_.x) + (first + r) * args_.row_stride;
      Pack<Data>& to = slot(stage, r);
      if (aligned_ && columns_ > 0) {
        __pipeline_memcpy_async(&to, row + column_, sizeof to);
        continue;
      }
#pragma unroll 1
      for (int c = 0; c < kPack<Data>; ++c) {
        if (c >= columns_) {
          to[c] = Data(0.f);
        } else if constexpr (sizeof(Data) >= 4) {
          __pipeline_memcpy_async(&to[c], row + (column_ + c) * args_.channel_stride, sizeof(Data));
        } else {  // too narrow for the copy engine
          to[c] = row[(column_ + c) * args_.channel_stride];
        }
      }
    }
    __pipeline_commit();
  }

  __device__ Pack<Real> centred(int stage, int r) const {
    Pack<Real> row = convert<Real>(Pack<Data>(slot(stage, r)));
#pragma unroll
    for (int c = 0; c < kPack<Data>; ++c) row[c] = (row[c] - offset_[c]) * Real(args_.scale);
    return row;
  }

  // Where this thread's one of the batch's latents lies in an (N, k) array, or -1.
  __device__ Index latent_index(Index first, int rows) const {
    const int r = threadIdx.x / kLatents, i = threadIdx.x % kLatents;
    return r < rows && i < k_ ? (first + r) * k_ + i : -1;
  }

  __device__ Real given_latent(Index first, int rows) const {
    const Index at = args_.tied ? -1 : latent_index(first, rows);
    return at >= 0 ? static_cast<const Real*>(args_.z)[at] : 0;
  }

  // Leaves in warp_dots this warp's share of row(r) . w_i, for the whole batch.
  template <class Row>
  __device__ void project(Row row) {
#pragma unroll 1
    for (int group = 0; group < kBatchRows; group += kGroupRows) {
      Real dots[kGroupRows * kLatents];
#pragma unroll
      for (int r = 0; r < kGroupRows; ++r) {
        const Pack<Real> values = row(group + r);
#pragma unroll
        for (int i = 0; i < kLatents; ++i) dots[r * kLatents + i] = dot(values, weights_[i]);
      }
      warp_sums(dots,
                [&](int i, Real sum) { shared_.warp_dots[warp()][group * kLatents + i] = sum; });
    }
  }

  __device__ Real total_dot() const {
    Real sum = 0;
    for (int w = 0; w < int(blockDim.x) / kWarp; ++w) sum += shared_.warp_dots[w][threadIdx.x];
    return sum;
  }

  // Forms one row's residual, adds it to the running sums, and returns it.
  __device__ Pack<Real> absorb(int stage, int r) {
    Pack<Real> residual = centred(stage, r);
    if (args_.subtract) {
#pragma unroll
      for (int i = 0; i < kLatents; ++i) add_scaled(residual, -shared_.z[r][i], weights_[i]);
    }
#pragma unroll
    for (int i = 0; i < kLatents; ++i) add_scaled(sums_[i], shared_.z[r][i], residual);
    add_scaled(column_sums_, Real(1), residual);
    rr_ += dot(residual, residual);
    return residual;
  }

  // Each entry of Z1'Z1 belongs to one thread.
  __device__ void add_to_gram(int rows) {
    const int side = k_ + 1;
    for (int pair = threadIdx.x; pair < side * side; pair += blockDim.x) {
      const int i = pair / side, l = pair % side;
      double sum = shared_.zz[pair];
#pragma unroll 1
      for (int r = 0; r < rows; ++r) {
        sum += double(i < k_ ? shared_.z[r][i] : 1) * double(l < k_ ? shared_.z[r][l] : 1);
      }
      shared_.zz[pair] = sum;
    }
  }

  const Sweep& args_;
  Shared& shared_;
  const int k_, column_, columns_;
  const bool aligned_;
  Pack<Real> weights_[kLatents], offset_;
  Pack<Real> sums_[kLatents] = {}, column_sums_ = {};
  Real rr_ = 0;
};

template <class Data, int kLatents>
__global__ void __launch_bounds__(SweepShape<Data, kLatents>::kLaunchBound)
    sweep_kernel(const __grid_constant__ Sweep args, SweepShares<RealOf<Data>> shares,
                 bool aligned) {
  SweepThread<Data, kLatents> thread(args, aligned);
  thread.run();
  thread.write(shares);
}

// At least one thread for each latent of a batch.
template <class Data>
constexpr Index sweep_threads(Index channels) {
  return round_up(greater(ceil_div(channels, kPack<Data>), kBatchRows * kMostLatents), kWarp);
}

template <class Data, int kLatents>
Index sweep_with(const Sweep& args, const Context& context) {
  using Real = RealOf<Data>;
  const Launcher launcher(context);
  const auto kernel = sweep_kernel<Data, kLatents>;
  check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, kMostSharedBytes),
        "reserving shared memory for the sweep");
  const int threads = int(sweep_threads<Data>(args.channels));
  const Index shared_bytes = SweepShape<Data, kLatents>::shared_bytes(threads);
  const Index wave = launcher.resident_blocks(kernel, threads, shared_bytes);
  const Index blocks = count_row_shares(args.rows, wave, kBatchRows);

  const Index side = args.latents + 1, pairs = side * side;
  Arena arena(context.workspace);
  const SweepShares<Real> shares{arena.take<Real>(blocks * side * args.channels),
                                 arena.take<double>(blocks * (pairs + 1))};
  if (arena.only_measuring()) return arena.bytes();

  const bool aligned =
      args.channel_stride == 1 && packs_align<Data>(args.x, args.channels, args.row_stride);
  launcher.launch("sweep", kernel, dim3(blocks), threads, shared_bytes, args, shares, aligned);
  sum_shares(launcher, "summing Z'R", shares.zr, blocks, side * args.channels,
             [=] __device__(Index i, double sum) { args.zr[i] = sum; });
  sum_shares(launcher, "summing Z'Z", shares.zz_rr, blocks, pairs + 1,
             [=] __device__(Index i, double sum) { *(i < pairs ? args.zz + i : args.rr) = sum; });
  return arena.bytes();
}

// Wider or deeper problems do not fit in registers.
template <class Data>
bool fits_one_read(const Problem& problem) {
  const int most_threads = problem.latents > 8 ? SweepShape<Data, kMostLatents>::kMostThreads
                                               : SweepShape<Data, 8>::kMostThreads;
  return problem.latents <= kMostLatents && sweep_threads<Data>(problem.channels) <= most_threads;
}

constexpr int one_read_latents(Index k) { return k <= 5 ? 5 : k <= 8 ? 8 : kMostLatents; }

template <class Data>
Index one_read_sweep(const Sweep& args, const Context& context) {
  const int latents = one_read_latents(args.latents);
  if (latents == 5) return sweep_with<Data, 5>(args, context);
  if (latents == 8) return sweep_with<Data, 8>(args, context);
  return sweep_with<Data, kMostLatents>(args, context);
}

}  // namespace
}  // namespace odin::cuda
