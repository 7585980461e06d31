// X W, or R W, in one read of X.
//
// A warp takes 16 kTiles rows, 32 channels at a time, and a lane holds channels 4t to 4t + 3 of
// each 16. The next step's X is on its way into registers, and its weights into shared memory.
// Where there are too few rows to fill the card, the grid's y cuts the channels into shares.
#pragma once

#include <cuda_pipeline.h>

#include "operands.cuh"
#include "window.cuh"

namespace odin::cuda {
namespace {

constexpr int kProjectStep = 32;

template <int K, bool kSubtract>
class ProjectThread {
 public:
  static constexpr int kTiles = K <= 16 || kSubtract ? 1 : 2;
  static constexpr int kBlockRows = kTensorWarps * 16 * kTiles;
  struct Shared {
    Pack<float> weights[2][K + 2][12];  // 8 packs, and a gap that spreads the rows over the banks
  };

  __device__ ProjectThread(const Sweep& args, const Operands& operands)
      : args_(args),
        operands_(operands),
        g_(lane() / 4),
        t_(lane() % 4),
        first_(Index(blockIdx.x) * kBlockRows + warp() * 16 * kTiles + g_) {
    if constexpr (kSubtract) load_latents();
  }

  __device__ void run() {
    const Index steps = ceil_div(args_.channels, kProjectStep);
    const int begin = int(steps * blockIdx.y / gridDim.y);
    const int end = int(steps * (blockIdx.y + 1) / gridDim.y);
    request(begin);
    for (int step = begin; step < end; ++step) {
      Pack<float> now[2][kRows];
#pragma unroll
      for (int i = 0; i < 2 * kRows; ++i) now[i / kRows][i % kRows] = next_[i];
      __pipeline_wait_prior(0);
      __syncthreads();
      if (step + 1 < end) request(step + 1);
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const Weights& weights = shared_memory<Shared>().weights[step % 2];
        centre(now[half], weights[K][4 * half + t_]);
        if constexpr (kSubtract) subtract(now[half], weights, half);
        multiply(now[half], weights, half);
      }
    }
  }

  __device__ void write(float* shares) const {
#pragma unroll
    for (int r = 0; r < kRows; ++r) {
      const Index row = first_ + 8 * r;
      if (row >= args_.rows) continue;
      float* to = shares + (blockIdx.y * operands_.padded_rows + row) * (K + 4) + 2 * t_;
#pragma unroll
      for (int j = 0; j < K / 8; ++j) {
        const float* pair = sums_[r / 2][j] + r % 2 * 2;
        *reinterpret_cast<float2*>(to + 8 * j) = {pair[0], pair[1]};
      }
    }
  }

 private:
  static constexpr int kRows = 2 * kTiles;  // a lane's, 8 apart
  using Weights = Pack<float>[K + 2][12];

  __device__ void load_latents() {
#pragma unroll
    for (int i = 0; i < K / 2; ++i) {
      const Index row = lesser(first_ + i % 2 * 8, operands_.padded_rows - 1);
      const float* latents = operands_.latents + row * (K + 4);
      z_[i / 4].set(i % 4, latents[i / 2 * 4 + t_], latents[K]);
    }
  }

  __device__ void request(int step) {
    const Index column = Index(step) * kProjectStep;
    for (int i = threadIdx.x; i < (K + 2) * 8; i += kTensorThreads) {
      __pipeline_memcpy_async(&shared_memory<Shared>().weights[step % 2][i / 8][i % 8],
                              &operands_.weight(i / 8, column + i % 8 * 4), 16);
    }
    __pipeline_commit();
    Window(args_, first_, column + 4 * t_).load(next_, operands_.aligned, [](int i) {
      return Shift{i % kRows * 8, i / kRows * 16};
    });
  }

  __device__ void centre(Pack<float> (&x)[kRows], const Pack<float> offset) const {
#pragma unroll
    for (int i = 0; i < 4 * kRows; ++i) {
      x[i / 4][i % 4] = (x[i / 4][i % 4] - offset[i % 4]) * float(args_.scale);
    }
  }

  // Column g of a product stands for channel 4 (g / 2) + 2 pair + g % 2.
  __device__ void subtract(Pack<float> (&x)[kRows], const Weights& weights, int half) const {
#pragma unroll
    for (int pair = 0; pair < 2; ++pair) {
      const auto at = [&](int row) { return weights[row][4 * half + g_ / 2][2 * pair + g_ % 2]; };
      float large[4] = {}, small[4] = {};
#pragma unroll
      for (int j = 0; j < K / 8; ++j) {
        GridSplit<2> w;
        w.set(0, at(8 * j + t_), at(K + 1));
        w.set(1, at(8 * j + t_ + 4), at(K + 1));
        mma(large, z_[j].high, w.high);
        mma(small, z_[j].past_low, w.high);
        mma(small, z_[j].high, w.past_low);
        mma(small, z_[j].low, w.low);
        mma(small, z_[j].low, w.high);
        mma(small, z_[j].high, w.low);
      }
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        float& value = x[i / 2][2 * pair + i % 2];
        value = (value - large[i]) - small[i];
      }
    }
  }

  __device__ void multiply(const Pack<float> (&x)[kRows], const Weights& weights, int half) {
    Split<4> a[kTiles][2];
#pragma unroll
    for (int m = 0; m < kTiles; ++m) {
      const Pack<float>&u = x[2 * m], &v = x[2 * m + 1];
      a[m][0] = split({u[0], v[0], u[1], v[1]});
      a[m][1] = split({u[2], v[2], u[3], v[3]});
    }
#pragma unroll
    for (int j = 0; j < K / 8; ++j) {
      const Pack<float> w = weights[8 * j + g_][4 * half + t_];
      const Split<2> b[2] = {split({w[0], w[1]}), split({w[2], w[3]})};
#pragma unroll
      for (int m = 0; m < kTiles; ++m) {
        float c[4] = {};
        add_small(c, a[m][0], b[0]), add_small(c, a[m][1], b[1]);
        add_large(c, a[m][0], b[0]), add_large(c, a[m][1], b[1]);
#pragma unroll
        for (int i = 0; i < 4; ++i) sums_[m][j][i] += c[i];
      }
    }
  }

  const Sweep& args_;
  const Operands& operands_;
  const int g_, t_;
  const Index first_;
  Pack<float> next_[2 * kRows];
  GridSplit<4> z_[kSubtract ? K / 8 : 1];
  float sums_[kTiles][K / 8][4] = {};
};

template <int K, bool kSubtract>
__global__ void __launch_bounds__(kTensorThreads)
    project_kernel(const __grid_constant__ Sweep args, const __grid_constant__ Operands operands,
                   float* shares) {
  ProjectThread<K, kSubtract> thread(args, operands);
  thread.run();
  thread.write(shares);
}

// A launch of that kernel. Its shares are laid out like `Operands::latents`, one after another.
struct Projection {
  void (*kernel)(Sweep, Operands, float*);
  Index shared_bytes, blocks;
  int shares;

  template <int K, bool kSubtract>
  static Projection plan(const Launcher& launcher, const Problem& problem) {
    using Thread = ProjectThread<K, kSubtract>;
    constexpr Index kSharedBytes = sizeof(typename Thread::Shared), kFewestSteps = 4;
    const auto kernel = project_kernel<K, kSubtract>;
    const Index blocks = ceil_div(problem.rows, Thread::kBlockRows);
    const Index room = launcher.resident_blocks(kernel, kTensorThreads, kSharedBytes) / blocks;
    const Index shares = clamp(room, 1, problem.channels / (kFewestSteps * kProjectStep));
    return {kernel, kSharedBytes, blocks, int(shares)};
  }

  void launch(const Launcher& launcher, const Sweep& args, const Operands& operands,
              float* to) const {
    launcher.launch("projecting", kernel, dim3(blocks, shares), kTensorThreads, shared_bytes, args,
                    operands, to);
  }
};

}  // namespace
}  // namespace odin::cuda
