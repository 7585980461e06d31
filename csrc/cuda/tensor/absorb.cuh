// Z1'R and |R|^2 in one read of X, without storing R.
//
// A warp owns 32 channels, whose weights and part of Z'R stay in registers, and walks down its
// share of the rows. It works transposed: of each 8 rows, a lane holds channels 4g to 4g + 3 of
// rows 2t and 2t + 1. The next step's X is on its way into registers, and its Z into shared memory.
#pragma once

#include <cuda_pipeline.h>

#include "operands.cuh"
#include "window.cuh"

namespace odin::cuda {
namespace {

struct AbsorbShares {
  Index count;
  float* zr;   // (count, K + 1, padded_channels)
  double* rr;  // one for each warp
};

template <int K, bool kSubtract>
class AbsorbThread {
 public:
  static constexpr int kStepRows = K == 64 ? 16 : kLatentRows;
  struct alignas(16) Shared {
    float latents[2][kStepRows][K + 4];
  };

  __device__ AbsorbThread(const Sweep& args, const Operands& operands)
      : args_(args), operands_(operands), g_(lane() / 4), t_(lane() % 4) {
    const unsigned strips = unsigned(operands.padded_channels / kTensorThreads);
    share_ = blockIdx.x / strips;
    column_ = Index(blockIdx.x % strips) * kTensorThreads + warp() * kWarp + 4 * g_;
#pragma unroll
    for (int c = 0; c < 4; ++c) {
      offset_[c] = operands.weight(K, column_ + c);
      const float shifter = operands.weight(K + 1, column_ + c);
#pragma unroll
      for (int i = 0; i < K / 4 * kSubtract; ++i) {
        const float weight = operands.weight(4 * i + t_, column_ + c);
        weights_[c / 2][i / 2].set(i % 2 * 2 + c % 2, weight, shifter);
      }
    }
  }

  __device__ void run(Index shares) {
    const Index step = shares * kStepRows;
    Index first = share_ * kStepRows;
    request(first, 0);
    for (int side = 0; first < args_.rows; first += step, side ^= 1) {
      const int rows = int(lesser(kStepRows, args_.rows - first)) - 2 * t_;
      Pack<float> now[kPacks];
#pragma unroll
      for (int i = 0; i < 4 * kPacks; ++i) {
        const float scale = shift_of(i / 4).rows < rows ? float(args_.scale) : 0;
        now[i / 4][i % 4] = (next_[i / 4][i % 4] - offset_[i % 4]) * scale;
      }
      __pipeline_wait_prior(0);
      __syncthreads();
      if (first + step < args_.rows) request(first + step, side ^ 1);
      float squares = 0;
#pragma unroll
      for (int s = 0; s < kStepRows / 8; ++s) {
        const Latents* latents = shared_memory<Shared>().latents[side] + 8 * s;
        if constexpr (kSubtract) subtract(now[2 * s], now[2 * s + 1], latents);
        add_up(now[2 * s], now[2 * s + 1], latents);
        squares += dot(now[2 * s], now[2 * s]) + dot(now[2 * s + 1], now[2 * s + 1]);
      }
      rr_ += squares;
    }
  }

  __device__ void write(const AbsorbShares& shares) {
    const auto row = [&](int latent) -> Pack<float>& {
      const Index at = (share_ * (K + 1) + latent) * operands_.padded_channels + column_;
      return *reinterpret_cast<Pack<float>*>(shares.zr + at);
    };
#pragma unroll
    for (int i = 0; i < K / 4; ++i) {
      const int j = i / 2, e = i % 2;
      row(8 * j + 2 * t_ +
          e) = {{sums_[0][j][e], sums_[0][j][e + 2], sums_[1][j][e], sums_[1][j][e + 2]}};
    }
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      column_sums_[i % 4] += __shfl_xor_sync(0xffffffff, column_sums_[i % 4], 1 + i / 4);
    }
    if (t_ == 0) row(K) = column_sums_;
    warp_sums({rr_},
              [&](int, double sum) { shares.rr[Index(blockIdx.x) * kTensorWarps + warp()] = sum; });
  }

 private:
  static constexpr int kPacks = kStepRows / 4;
  using Latents = float[K + 4];

  __device__ static Shift shift_of(int pack) { return {pack / 2 * 8 + pack % 2, 0}; }

  __device__ void request(Index first, int side) {
    auto* to = reinterpret_cast<Pack<float>*>(shared_memory<Shared>().latents[side]);
    for (int i = threadIdx.x; i < kStepRows * (K + 4) / 4; i += kTensorThreads) {
      __pipeline_memcpy_async(to + i, operands_.latents + first * (K + 4) + 4 * i, 16);
    }
    __pipeline_commit();
    Window(args_, first + 2 * t_, column_).load(next_, operands_.aligned, [](int i) {
      return shift_of(i);
    });
  }

  __device__ void subtract(Pack<float>& even, Pack<float>& odd, const Latents* latents) const {
    const auto split_latents = [&](int j) {
      GridSplit<2> z;
      z.set(0, latents[g_][8 * j + t_], latents[g_][K]);
      z.set(1, latents[g_][8 * j + t_ + 4], latents[g_][K]);
      return z;
    };
    float large[2][4] = {}, small[2][4] = {};
    if (!args_.tied) {  // where Z is X W, this is taken out later with all else along W
#pragma unroll
      for (int i = 0; i < K / 4; ++i) {
        mma(small[i % 2], weights_[i % 2][i / 2].high, split_latents(i / 2).past_low);
      }
    }
#pragma unroll
    for (int j = 0; j < K / 8; ++j) {
      const GridSplit<2> z = split_latents(j);
#pragma unroll
      for (int m = 0; m < 2; ++m) {
        mma(large[m], weights_[m][j].high, z.high);
        mma(small[m], weights_[m][j].high, z.low);
        mma(small[m], weights_[m][j].low, z.whole);
        mma(small[m], weights_[m][j].low, z.past_whole);
      }
    }
#pragma unroll
    for (int c = 0; c < 4; ++c) {
      even[c] = (even[c] - large[c / 2][c % 2 * 2]) - small[c / 2][c % 2 * 2];
      odd[c] = (odd[c] - large[c / 2][c % 2 * 2 + 1]) - small[c / 2][c % 2 * 2 + 1];
    }
  }

  __device__ void add_up(const Pack<float>& even, const Pack<float>& odd, const Latents* latents) {
    const Split<4> a[2] = {split({even[0], even[1], odd[0], odd[1]}),
                           split({even[2], even[3], odd[2], odd[3]})};
#pragma unroll
    for (int j = 0; j < K / 8; ++j) {
      const Split<2> b = split({latents[2 * t_][8 * j + g_], latents[2 * t_ + 1][8 * j + g_]});
#pragma unroll
      for (int m = 0; m < 2; ++m) {
        float c[4] = {};
        add_small(c, a[m], b), add_large(c, a[m], b);
#pragma unroll
        for (int i = 0; i < 4; ++i) sums_[m][j][i] += c[i];
      }
    }
#pragma unroll
    for (int c = 0; c < 4; ++c) column_sums_[c] += even[c] + odd[c];
  }

  const Sweep& args_;
  const Operands& operands_;
  const int g_, t_;
  Index share_, column_;
  Pack<float> offset_, next_[kPacks], column_sums_ = {};
  GridSplit<4> weights_[2][K / 8];
  float sums_[2][K / 8][4] = {};
  double rr_ = 0;
};

template <int K, bool kSubtract>
__global__ void __launch_bounds__(kTensorThreads)
    absorb_kernel(const __grid_constant__ Sweep args, const __grid_constant__ Operands operands,
                  AbsorbShares shares) {
  AbsorbThread<K, kSubtract> thread(args, operands);
  thread.run(shares.count);
  thread.write(shares);
}

// A launch of that kernel.
struct Absorption {
  void (*kernel)(Sweep, Operands, AbsorbShares);
  Index shared_bytes, blocks, shares;

  template <int K, bool kSubtract>
  static Absorption plan(const Launcher& launcher, const Problem& problem) {
    using Thread = AbsorbThread<K, kSubtract>;
    constexpr Index kSharedBytes = sizeof(typename Thread::Shared);
    const auto kernel = absorb_kernel<K, kSubtract>;
    const Index strips = ceil_div(problem.channels, kTensorThreads);
    const Index wave = launcher.resident_blocks(kernel, kTensorThreads, kSharedBytes) / strips;
    const Index shares = count_row_shares(problem.rows, greater(wave, 1), Thread::kStepRows);
    return {kernel, kSharedBytes, strips * shares, shares};
  }

  void launch(const Launcher& launcher, const Sweep& args, const Operands& operands,
              const AbsorbShares& to) const {
    launcher.launch("absorbing", kernel, dim3(blocks), kTensorThreads, shared_bytes, args, operands,
                    to);
  }
};

}  // namespace
}  // namespace odin::cuda
