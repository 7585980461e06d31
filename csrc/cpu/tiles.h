// Padded matrices in the workspace, and the two register-blocked products that do nearly all the
// arithmetic. Rows are padded with zeros, so the products work on whole vectors.
#pragma once

#include "lookahead.h"

namespace odin {
namespace {

// Both products keep three quarters of the registers as accumulators: 6 x 2 or 6 x 4.
constexpr int kBlockLong = 6;
constexpr int kBlockShort = kRegisters / 8;
template <class Real>
constexpr Index kStrip = kBlockShort * kLanes<Real>;

template <class T>
struct Matrix {
  T* data;
  Index stride;

  T* operator[](Index row) const { return data + row * stride; }
  Matrix at(Index row, Index column) const { return {data + row * stride + column, stride}; }
  operator Matrix<const T>() const { return {data, stride}; }
  void clear(Index rows) const { __builtin_memset(data, 0, rows * stride * sizeof(T)); }
};

// A matrix that is only read. Its type is never deduced, so a writable one converts to it.
template <class Real>
using Input = Matrix<const std::remove_const_t<Real>>;

template <class Real, Index kPadTo = kStrip<Real>>
Matrix<Real> take_matrix(Arena& arena, Index rows, Index columns) {
  // An odd number of cache lines a row spreads a column over all the cache's sets.
  constexpr Index kLine = kCacheLine / sizeof(Real);
  const Index stride = (ceil_div(round_up(columns, kPadTo), kLine) | 1) * kLine;
  return {arena.take<Real>(rows * stride), stride};
}

// A left operand, read one element at a time, so transposing it is free.
template <class Real>
struct Scalars {
  const Real* data;
  Index row_stride;
  Index depth_stride;

  Scalars at(Index row, Index depth) const {
    return {data + row * row_stride + depth * depth_stride, row_stride, depth_stride};
  }
};
template <class Real>
Scalars<Real> as_is(Matrix<Real> matrix) {
  return {matrix.data, matrix.stride, 1};
}
template <class Real>
Scalars<Real> transposed(Matrix<Real> matrix) {
  return {matrix.data, 1, matrix.stride};
}

// to = from', with zeros up to `width`, which is the whole of each row of `to` by default.
template <class To, class From>
void pack_transposed(Matrix<To> to, const From* from, Index from_rows, Index from_columns,
                     Index width = 0) {
  constexpr Index kBand = 16;
  for (Index band = 0; band < from_rows; band += kBand) {
    const Index end = lesser(band + kBand, from_rows);
    for (Index i = 0; i < from_columns; ++i) {
      for (Index c = band; c < end; ++c) to[i][c] = from[c * from_columns + i];
    }
  }
  for (Index i = 0; i < from_columns; ++i) {
    for (Index c = from_rows; c < (width ? width : to.stride); ++c) to[i][c] = 0;
  }
}

template <class Real>
void copy_rows(Matrix<Real> to, Input<Real> from, Index rows, Index columns) {
  for (Index r = 0; r < rows; ++r) __builtin_memcpy(to[r], from[r], columns * sizeof(Real));
}

// One padded row from an optional vector.
template <class Real>
void pack_row(Matrix<Real> to, const void* from, Index width) {
  to.clear(1);
  if (from) __builtin_memcpy(to.data, from, width * sizeof(Real));
}

template <int kMax, class Body>
ODIN_INLINE void with_constant(Index value, Index first, Body& body) {
  if (value == kMax) {
    body(std::integral_constant<int, kMax>{}, first);
  } else if constexpr (kMax > 1) {
    with_constant<kMax - 1>(value, first, body);
  }
}

// Calls body(size as a constant, first) over blocks of at most kMax. The last two share what is
// left evenly, because a block of one or two cannot hide the latency of a multiply-add.
template <int kMax, class Body>
ODIN_INLINE void for_blocks(Index count, Body body) {
  for (Index first = 0; first < count;) {
    const Index left = count - first;
    const Index size = left <= kMax ? left : left < 2 * kMax ? (left + 1) / 2 : kMax;
    with_constant<kMax>(size, first, body);
    first += size;
  }
}

// Calls body(vectors as a constant, column) over whole strips, and then over single vectors.
template <class Real, class Body>
ODIN_INLINE void for_strips(Index begin, Index end, Body body) {
  Index column = begin;
  for (; end - column > kStrip<Real> - kLanes<Real>; column += kStrip<Real>) {
    body(std::integral_constant<int, kBlockShort>{}, column);
  }
  for (; column < end; column += kLanes<Real>) body(std::integral_constant<int, 1>{}, column);
}

// sums += a b, or -=, on kRows rows of kVectors.
template <bool kSubtract, int kRows, int kVectors, class Real, class Ahead>
ODIN_INLINE void outer_steps(Vector<Real> (&sums)[kRows][kVectors], Scalars<Real> a, Input<Real> b,
                             Index depth, Ahead& ahead) {
  if (depth < 1) __builtin_unreachable();  // or GCC spills the block, in case the loop is skipped
#pragma GCC unroll 2
  for (Index p = 0; p < depth; ++p) {
    ahead.template after<kRows * kVectors>();
    Vector<Real> right[kVectors];
    ODIN_UNROLL for (int v = 0; v < kVectors; ++v) right[v] = load(b[p] + v * kLanes<Real>);
    ODIN_UNROLL for (int r = 0; r < kRows; ++r) {
      const Real left = a.data[r * a.row_stride + p * a.depth_stride];
      ODIN_UNROLL for (int v = 0; v < kVectors; ++v) {
        sums[r][v] = kSubtract ? sums[r][v] - left * right[v] : sums[r][v] + left * right[v];
      }
    }
  }
}

// c = start + a b, or start - a b, on kRows rows of kVectors.
template <int kRows, int kVectors, bool kSubtract, class Real, class Ahead>
ODIN_INLINE void outer_block(Matrix<Real> c, Input<Real> start, Scalars<Real> a, Input<Real> b,
                             Index depth, Ahead& ahead) {
  Vector<Real> sums[kRows][kVectors];
  ODIN_UNROLL for (int r = 0; r < kRows; ++r) {
    ODIN_UNROLL for (int v = 0; v < kVectors; ++v) sums[r][v] = load(start[r] + v * kLanes<Real>);
  }
  outer_steps<kSubtract>(sums, a, b, depth, ahead);
  ODIN_UNROLL for (int r = 0; r < kRows; ++r) {
    ODIN_UNROLL for (int v = 0; v < kVectors; ++v) store(c[r] + v * kLanes<Real>, sums[r][v]);
  }
}

// c += a b, down one strip.
template <int kVectors, class Real>
__attribute__((noinline)) void outer_strip(Matrix<Real> c, Scalars<Real> a, Input<Real> b,
                                           Index rows, Index depth) {
  NoLookahead nothing;
  for_blocks<kBlockLong>(rows, [&](auto size, Index row) __attribute__((always_inline)) {
    const Matrix<Real> block = c.at(row, 0);
    outer_block<size, kVectors, false>(block, block, a.at(row, 0), b, depth, nothing);
  });
}

// c (rows x columns) += a (rows x depth) b (depth x columns)
template <class Real>
void add_product(Matrix<Real> c, Scalars<Real> a, Input<Real> b, Index rows, Index columns,
                 Index depth) {
  for_strips<Real>(0, columns, [&](auto vectors, Index column) {
    outer_strip<vectors>(c.at(0, column), a, b.at(0, column), rows, depth);
  });
}

template <int kRows, int kColumns, class Real>
ODIN_INLINE void dot_block(Matrix<Real> c, Input<Real> start, Input<Real> a, Input<Real> b,
                           Index depth, Lookahead& ahead) {
  Vector<Real> sums[kRows][kColumns] = {};
  for_vectors<Real>(depth, [&](Index p, auto part) __attribute__((always_inline)) {
    ahead.after<kRows * kColumns>();
    Vector<Real> left[kRows];
    ODIN_UNROLL for (int r = 0; r < kRows; ++r) left[r] = load(a[r] + p, part);
    ODIN_UNROLL for (int i = 0; i < kColumns; ++i) {
      const Vector<Real> right = in_register(load(b[i] + p));
      ODIN_UNROLL for (int r = 0; r < kRows; ++r) sums[r][i] += left[r] * right;
    }
  });
  Vector<Real> flat[kRows * kColumns];
  ODIN_UNROLL for (int i = 0; i < kRows * kColumns; ++i) flat[i] = sums[i / kColumns][i % kColumns];
  Real totals[round_up(kRows * kColumns, kLanes<Real>)];
  sum_each<kLanes<Real>>(flat, totals);
  ODIN_UNROLL for (int r = 0; r < kRows; ++r) {
    ODIN_UNROLL for (int i = 0; i < kColumns; ++i) c[r][i] = start[r][i] + totals[r * kColumns + i];
  }
}

// The depth of the fewest equal panels of which a block's rows stay in L1.
template <class Real>
Index even_panel(Index depth) {
  constexpr Index kLongest = 3072 / sizeof(Real);
  return round_up(ceil_div(depth, ceil_div(depth, kLongest)), kLanes<Real>);
}

// c (rows x columns) = start + a (rows x depth) b' (depth x columns). Vectors run along the depth,
// so no lane is wasted however few the columns. Only b needs padding. A panel of it stays in L1
// while the rows of a stream by.
template <class Real>
__attribute__((noinline)) void dot_rows(Matrix<Real> c, Input<Real> start, Input<Real> a,
                                        Input<Real> b, Index rows, Index columns, Index depth,
                                        Lookahead& shared) {
  Lookahead ahead = shared;
  const Index panel = even_panel<Real>(depth);
  for (Index p = 0; p < depth; p += panel, start = c) {
    for_blocks<kBlockLong>(columns, [&](auto width, Index column) __attribute__((always_inline)) {
      for_blocks<kBlockShort>(rows, [&](auto height, Index row) __attribute__((always_inline)) {
        dot_block<height, decltype(width)::value>(c.at(row, column), start.at(row, column),
                                                  a.at(row, p), b.at(column, p),
                                                  lesser(panel, depth - p), ahead);
      });
    });
  }
  shared = ahead;
}

}  // namespace
}  // namespace odin
