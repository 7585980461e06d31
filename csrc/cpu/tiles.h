// Padded matrices in the workspace, and the two register-blocked products that do nearly all the
// arithmetic. Rows are padded with zeros to whole strips, so neither product has a ragged edge.
#pragma once

#include "vector.h"

namespace odin {
namespace {

// Both products keep three quarters of the registers as accumulators: 6 x 2 or 6 x 4.
constexpr int kBlockLong = 6;
constexpr int kBlockShort = kRegisters / 8;
template <class Real>
constexpr Index kStrip = kBlockShort * kLanes<Real>;
constexpr Index kCacheLine = 64;

template <class T>
struct Matrix {
  T* data;
  Index stride;

  T* operator[](Index row) const { return data + row * stride; }
  Matrix at(Index row, Index column) const { return {data + row * stride + column, stride}; }
  void clear(Index rows) const { __builtin_memset(data, 0, rows * stride * sizeof(T)); }
};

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

// to = from', with zeros to the end of each row of `to`.
template <class To, class From>
void pack_transposed(Matrix<To> to, const From* from, Index from_rows, Index from_columns) {
  constexpr Index kBand = 16;
  for (Index band = 0; band < from_rows; band += kBand) {
    const Index end = lesser(band + kBand, from_rows);
    for (Index i = 0; i < from_columns; ++i) {
      for (Index c = band; c < end; ++c) to[i][c] = from[c * from_columns + i];
    }
  }
  for (Index i = 0; i < from_columns; ++i) {
    for (Index c = from_rows; c < to.stride; ++c) to[i][c] = 0;
  }
}

// One padded row from an optional vector.
template <class Real>
void pack_row(Matrix<Real> to, const void* from, Index width) {
  to.clear(1);
  if (from) __builtin_memcpy(to.data, from, width * sizeof(Real));
}

// A prefetch cannot fault, so this may reach past the end of the data.
struct Region {
  std::uintptr_t address = 0;
  Index bytes = 0;
};

// Asks for memory that is wanted soon a little at a time, so that waiting overlaps arithmetic.
class Lookahead {
 public:
  Lookahead(Region wanted, Index turns)
      : address_(wanted.address), bytes_a_turn_(wanted.bytes ? ceil_div(wanted.bytes, turns) : 0) {}

  ODIN_INLINE void take_turn() {
    for (Index at = 0; at < bytes_a_turn_; at += kCacheLine) {
      __builtin_prefetch(reinterpret_cast<const void*>(address_ + at), 0, 2);
    }
    address_ += bytes_a_turn_;
  }

 private:
  std::uintptr_t address_;
  Index bytes_a_turn_;
};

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

// c = start + a b, or start - a b, on kRows rows of kVectors. When subtracting, returns lanes that
// add up to the squares of the result.
template <int kRows, int kVectors, bool kSubtract, class Real>
ODIN_INLINE Vector<Real> outer_block(Matrix<Real> c, Matrix<Real> start, Scalars<Real> a,
                                     Matrix<Real> b, Index depth) {
  Vector<Real> sums[kRows][kVectors];
  ODIN_UNROLL for (int r = 0; r < kRows; ++r) {
    ODIN_UNROLL for (int v = 0; v < kVectors; ++v) sums[r][v] = load(start[r] + v * kLanes<Real>);
  }
  if (depth < 1) __builtin_unreachable();  // or GCC spills the block, in case the loop is skipped
#pragma GCC unroll 4
  for (Index p = 0; p < depth; ++p) {
    Vector<Real> right[kVectors];
    ODIN_UNROLL for (int v = 0; v < kVectors; ++v) right[v] = load(b[p] + v * kLanes<Real>);
    ODIN_UNROLL for (int r = 0; r < kRows; ++r) {
      const Real left = a.data[r * a.row_stride + p * a.depth_stride];
      ODIN_UNROLL for (int v = 0; v < kVectors; ++v) {
        sums[r][v] = kSubtract ? sums[r][v] - left * right[v] : sums[r][v] + left * right[v];
      }
    }
  }
  Vector<Real> squares[2] = {};
  ODIN_UNROLL for (int r = 0; r < kRows; ++r) {
    ODIN_UNROLL for (int v = 0; v < kVectors; ++v) {
      store(c[r] + v * kLanes<Real>, sums[r][v]);
      if (kSubtract) squares[v % 2] += sums[r][v] * sums[r][v];
    }
  }
  return squares[0] + squares[1];
}

// c += a b, or c -= a b, down one strip.
template <bool kSubtract = false, class Real>
__attribute__((noinline)) Vector<Real> outer_strip(Matrix<Real> c, Scalars<Real> a, Matrix<Real> b,
                                                   Index rows, Index depth) {
  Vector<Real> squares = {};
  for_blocks<kBlockLong>(rows, [&](auto size, Index row) __attribute__((always_inline)) {
    const Matrix<Real> block = c.at(row, 0);
    squares += outer_block<size, kBlockShort, kSubtract>(block, block, a.at(row, 0), b, depth);
  });
  return squares;
}

// c (rows x columns) += a (rows x depth) b (depth x columns)
template <class Real>
void add_product(Matrix<Real> c, Scalars<Real> a, Matrix<Real> b, Index rows, Index columns,
                 Index depth) {
  for (Index column = 0; column < columns; column += kStrip<Real>) {
    outer_strip(c.at(0, column), a, b.at(0, column), rows, depth);
  }
}

template <int kRows, int kColumns, class Real>
ODIN_INLINE void dot_block(Matrix<Real> c, Matrix<Real> a, Matrix<Real> b, Index depth) {
  Vector<Real> sums[kRows][kColumns] = {};
  for (Index p = 0; p < depth; p += kLanes<Real>) {
    Vector<Real> left[kRows];
    ODIN_UNROLL for (int r = 0; r < kRows; ++r) left[r] = load(a[r] + p);
    ODIN_UNROLL for (int i = 0; i < kColumns; ++i) {
      const Vector<Real> right = in_register(load(b[i] + p));
      ODIN_UNROLL for (int r = 0; r < kRows; ++r) sums[r][i] += left[r] * right;
    }
  }
  ODIN_UNROLL for (int r = 0; r < kRows; ++r) {
    ODIN_UNROLL for (int i = 0; i < kColumns; ++i) c[r][i] += sum_lanes<Real>(sums[r][i]);
  }
}

// The depth of the fewest equal panels of which a block's rows stay in L1.
template <class Real>
Index even_panel(Index depth) {
  constexpr Index kLongest = 3072 / sizeof(Real);
  return round_up(ceil_div(depth, ceil_div(depth, kLongest)), kLanes<Real>);
}

// c (rows x columns) += a (rows x depth) b' (depth x columns). Vectors run along the depth, so no
// lane is wasted however few the columns. A panel of b stays in L1 while the rows of a stream by.
template <class Real>
__attribute__((noinline)) void add_dots(Matrix<Real> c, Matrix<Real> a, Matrix<Real> b, Index rows,
                                        Index columns, Index depth, Region wanted = {}) {
  const Index panel = even_panel<Real>(depth);
  const Index blocks = ceil_div(columns, kBlockLong) * ceil_div(rows, kBlockShort);
  Lookahead ahead(wanted, blocks * ceil_div(depth, panel));
  for (Index p = 0; p < depth; p += panel) {
    for_blocks<kBlockLong>(columns, [&](auto width, Index column) {
      for_blocks<kBlockShort>(rows, [&](auto height, Index row) __attribute__((always_inline)) {
        ahead.take_turn();
        dot_block<height, decltype(width)::value>(c.at(row, column), a.at(row, p), b.at(column, p),
                                                  lesser(panel, depth - p));
      });
    });
  }
}

}  // namespace
}  // namespace odin
