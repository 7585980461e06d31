// The heart of the sweep: R = tile - Z W', then zr += Z1' R while R is still close at hand.
#pragma once

#include "tiles.h"

namespace odin {
namespace {

// Walks through the next tile of x, asking for it ahead of time. A prefetch cannot fault, so it
// may run past the end of the data.
struct Prefetcher {
  std::uintptr_t address;
  Index step;  // the bytes of x behind one vector of the tile

  ODIN_INLINE void advance(Index vectors) {
    __builtin_prefetch(reinterpret_cast<const void*>(address), 0, 2);
    address += vectors * step;
  }
};

// Up to this many latents, their weights and their sums all fit in registers.
constexpr int kFewLatents = kRegisters == 32 ? 12 : 6;

// Both methods return lanes that add up to the squares of the residual.
template <class Real>
struct ResidualTile {
  Matrix<Real> tile;     // (rows, channels)
  Matrix<Real> z;        // (rows, k + 1), dense
  Matrix<Real> decoder;  // (k, channels)
  Matrix<Real> zr;       // (k + 1, channels)
  Index rows, channels;
  Prefetcher next_tile;

  // Two matrix products a strip: the second finds the first one's result in L1.
  Vector<Real> by_strips(Index k, bool subtract, bool column_sums) const {
    constexpr Index kVectorsPerLine = kCacheLine / kVectorBytes;
    Prefetcher next = next_tile;
    Vector<Real> squares = {};
    for (Index c = 0; c < channels; c += kStrip<Real>) {
      for (Index v = 0; v < rows * kBlockShort; v += kVectorsPerLine) next.advance(kVectorsPerLine);
      if (subtract)
        squares += outer_strip<true>(tile.at(0, c), as_is(z), decoder.at(0, c), rows, k);
      outer_strip(zr.at(0, c), transposed(z), tile.at(0, c), k + column_sums, rows);
    }
    return squares;
  }

  // For few latents, where a product is too shallow to repay loading and storing its block: each
  // vector of R is formed and used in registers. `keep` also stores it and sums its columns.
  Vector<Real> fused(Index k, bool keep) const {
    Vector<Real> squares = {};
    const auto run = [&](auto latents, Index) {
      squares = keep ? fused<latents, true>() : fused<latents, false>();
    };
    with_constant<kFewLatents>(k, 0, run);
    return squares;
  }

  template <int kLatents, bool kKeep>
  __attribute__((noinline)) Vector<Real> fused() const {
    const ResidualTile self = *this;  // a local copy cannot alias the stores below
    Prefetcher next = next_tile;
    Vector<Real> squares = {};
    for (Index c = 0; c < self.channels; c += kLanes<Real>) {
      Vector<Real> weights[kLatents], sums[kLatents + 1] = {};
      ODIN_UNROLL for (int i = 0; i < kLatents; ++i) weights[i] = load(self.decoder[i] + c);

      const auto absorb = [&](auto count, Index first) __attribute__((always_inline)) {
        constexpr int kRows = count, kStride = kLatents + 1;
        const Real* latents = self.z.data + first * kStride;
        Vector<Real> residual[kRows];
        ODIN_UNROLL for (int r = 0; r < kRows; ++r) {
          next.advance(1);
          residual[r] = load(self.tile[first + r] + c);
        }
        ODIN_UNROLL for (int i = 0; i < kLatents; ++i) {
          ODIN_UNROLL for (int r = 0; r < kRows; ++r) {
            residual[r] -= latents[r * kStride + i] * weights[i];
          }
        }
        asm("" : "+r"(latents));  // reading the latents again is cheaper than spilling them
        ODIN_UNROLL for (int r = 0; r < kRows; ++r) {
          ODIN_UNROLL for (int i = 0; i < kLatents; ++i) {
            sums[i] += latents[r * kStride + i] * residual[r];
          }
          squares += residual[r] * residual[r];
          if (kKeep) sums[kLatents] += residual[r];
          if (kKeep) store(self.tile[first + r] + c, residual[r]);
        }
      };
      // A row's subtractions wait on one another, so four rows go together.
      Index first = 0;
      for (; first + 4 <= self.rows; first += 4) absorb(std::integral_constant<int, 4>{}, first);
      for (; first < self.rows; ++first) absorb(std::integral_constant<int, 1>{}, first);

      ODIN_UNROLL for (int i = 0; i < kLatents + kKeep; ++i) {
        store(self.zr[i] + c, load(self.zr[i] + c) + sums[i]);
      }
    }
    return squares;
  }
};

}  // namespace
}  // namespace odin
