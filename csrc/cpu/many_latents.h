// The sweep's products for any number of latents, on strips of a few vectors' width.
//
// Each block is summed from zero and then added to its place, so no chain of roundings is longer
// than a tile or a panel.
#pragma once

#include "tiles.h"

namespace odin {
namespace {

// c = start + a b, with a b left in `sums`.
template <int kRows, int kVectors, class Real>
ODIN_INLINE void add_block(Vector<Real> (&sums)[kRows][kVectors], Matrix<Real> c, Input<Real> start,
                           Scalars<Real> a, Input<Real> b, Index depth, Lookahead& ahead) {
  ODIN_UNROLL for (int r = 0; r < kRows; ++r) {
    ODIN_UNROLL for (int v = 0; v < kVectors; ++v) sums[r][v] = Vector<Real>{};
  }
  outer_steps<false>(sums, a, b, depth, ahead);
  ODIN_UNROLL for (int r = 0; r < kRows; ++r) {
    ODIN_UNROLL for (int v = 0; v < kVectors; ++v) {
      const Index at = v * kLanes<Real>;
      store(c[r] + at, load(start[r] + at) + sums[r][v]);
    }
  }
}

// c = start + a b, where b has whole strips of columns. Unlike `dot_rows`, it adds up no lanes.
template <class Real>
__attribute__((noinline)) void multiply_by_strips(Matrix<Real> c, Input<Real> start, Input<Real> a,
                                                  Input<Real> b, Index rows, Index columns,
                                                  Index depth, Lookahead& shared) {
  // A panel of b's strip stays in L1. Longer sums would also round away a residual of 1e-4.
  constexpr Index kPanel = lesser(24 * 1024 / (kStrip<Real> * sizeof(Real)), 256);
  Lookahead ahead = shared;  // a local copy stays in registers
  const Index panel = ceil_div(depth, ceil_div(depth, kPanel));
  for (Index p = 0; p < depth; p += panel, start = c) {
    for (Index column = 0; column < columns; column += kStrip<Real>) {
      for_blocks<kBlockLong>(rows, [&](auto size, Index row) __attribute__((always_inline)) {
        Vector<Real> sums[size][kBlockShort];
        add_block(sums, c.at(row, column), start.at(row, column), {a[row] + p, a.stride, 1},
                  b.at(p, column), lesser(panel, depth - p), ahead);
      });
    }
  }
  shared = ahead;
}

// Q = x - Z1[:, terms] decoder[terms] a strip at a time, and zr += Z1' Q while that strip is in L1.
template <class Real>
struct ManyLatents {
  Input<Real> x, decoder, z;
  Matrix<Real> zr, q;
  bool keeps_q;  // or else q is one strip, used over and over
  Index rows;
  Index zr_rows;
  const Index* terms;
  Index term_count;     // with none, q must hold x already
  const Real* is_weak;  // 1 or 0 for each row of zr, optional

  // Returns |Q|^2 if there are terms, less twice the sum of z_i' Q w_i over the weak latents.
  double absorb(Index begin, Index end, Lookahead& ahead) const {
    double swept = 0;
    for_strips<Real>(begin, end, [&](auto vectors, Index c) {
      Vector<Real> squares = {};
      for_blocks<kTermsAtOnce>(term_count, [&](auto count, Index first) {
        squares = subtract<decltype(vectors)::value, count>(c, first, ahead);
      });
      swept += sum_lanes<Real>(squares - 2 * accumulate<vectors>(c, ahead));
    });
    return swept;
  }

 private:
  static constexpr int kTermsAtOnce = 5;  // their strips of the decoder stay in registers

  Matrix<Real> q_from(Index c) const { return q.at(0, keeps_q ? c : 0); }

  // Returns lanes that add up to the squares of what these terms and the earlier ones leave.
  template <int kVectors, int kTerms>
  __attribute__((noinline)) Vector<Real> subtract(Index c, Index first, Lookahead& shared) const {
    const Matrix<Real> to = q_from(c);
    const Input<Real> from = first ? to : x.at(0, c), latents = z;
    Index columns[kTerms];
    Vector<Real> weights[kTerms][kVectors], squares[kVectors] = {};
    ODIN_UNROLL for (int t = 0; t < kTerms; ++t) {
      columns[t] = terms[first + t];
      ODIN_UNROLL for (int v = 0; v < kVectors; ++v) {
        weights[t][v] = load(decoder[columns[t]] + c + v * kLanes<Real>);
      }
    }
    Lookahead ahead = shared;
    for (Index r = 0, count = rows; r < count; ++r) {
      ahead.after<kTerms * kVectors>();
      ODIN_UNROLL for (int at = 0; at < kVectors * kVectorBytes; at += kCacheLine) {
        Lookahead::prefetch_near(address_of(from[r]) + 2 * kVectors * kVectorBytes + at);
      }
      Vector<Real> left[kVectors];
      ODIN_UNROLL for (int v = 0; v < kVectors; ++v) left[v] = load(from[r] + v * kLanes<Real>);
      ODIN_UNROLL for (int t = 0; t < kTerms; ++t) {
        const Real latent = latents[r][columns[t]];
        ODIN_UNROLL for (int v = 0; v < kVectors; ++v) left[v] -= latent * weights[t][v];
      }
      ODIN_UNROLL for (int v = 0; v < kVectors; ++v) {
        store(to[r] + v * kLanes<Real>, left[v]);
        squares[v] += left[v] * left[v];
      }
    }
    shared = ahead;
    ODIN_UNROLL for (int v = 1; v < kVectors; ++v) squares[0] += squares[v];
    return squares[0];
  }

  // Returns lanes that add up to the sum of z_i' Q w_i over the weak latents.
  template <int kVectors>
  __attribute__((noinline)) Vector<Real> accumulate(Index c, Lookahead& shared) const {
    Lookahead ahead = shared;
    Vector<Real> overlap = {};
    for_blocks<kBlockLong>(zr_rows, [&](auto size, Index first) __attribute__((always_inline)) {
      constexpr int kRows = size;
      const Matrix<Real> block = zr.at(first, c);
      const Input<Real> weights = decoder.at(first, c);
      ODIN_UNROLL for (int i = 0; i < kRows; ++i) {
        ODIN_UNROLL for (int at = 0; at < kVectors * kVectorBytes; at += kCacheLine) {
          Lookahead::prefetch_near(address_of(block[i]) + at);
          if (is_weak) Lookahead::prefetch_near(address_of(weights[i]) + at);
        }
      }
      Vector<Real> sums[kRows][kVectors];
      add_block(sums, block, block, {z.data + first, 1, z.stride}, q_from(c), rows, ahead);
      if (!is_weak) return;
      ODIN_UNROLL for (int i = 0; i < kRows; ++i) {
        Vector<Real> inner = sums[i][0] * load(weights[i]);
        ODIN_UNROLL for (int v = 1; v < kVectors; ++v) {
          inner += sums[i][v] * load(weights[i] + v * kLanes<Real>);
        }
        overlap += is_weak[first + i] * inner;
      }
    });
    shared = ahead;
    return overlap;
  }
};

}  // namespace
}  // namespace odin
