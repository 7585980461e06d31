// Copies a tile of x, in any type and layout, into a padded matrix as (x - offset) * scale.
#pragma once

#include "tiles.h"

namespace odin {
namespace {

template <int kCount, class V>
ODIN_INLINE void transpose(V (&square)[kCount]) {
  constexpr std::make_integer_sequence<int, kCount> kEachLane;
  ODIN_UNROLL for (int round = 1; round < kCount; round *= 2) {
    V zipped[kCount];
    ODIN_UNROLL for (int i = 0; i < kCount / 2; ++i) {
      zipped[2 * i] = zip<0>(square[i], square[i + kCount / 2], kEachLane);
      zipped[2 * i + 1] = zip<1>(square[i], square[i + kCount / 2], kEachLane);
    }
    ODIN_UNROLL for (int i = 0; i < kCount; ++i) square[i] = zipped[i];
  }
}

template <class Data>
struct Staging {
  using Real = RealOf<Data>;
  static constexpr int kSide = kLanes<Real>;

  const Data* x;
  Index row_stride, channel_stride, rows, channels;
  const Real* offset;  // padded with zeros
  Real scale;
  Matrix<Real> tile;

  // Returns lanes that add up to the squares of the tile.
  __attribute__((noinline)) Vector<Real> run() const {
    const Staging self = *this;  // a local copy cannot alias the stores
    return channel_stride == 1 ? self.by_rows() : self.by_columns();
  }

 private:
  ODIN_INLINE void put(Index r, Index c, Vector<Real> value, Vector<Real>& squares) const {
    value = (value - load(offset + c)) * scale;
    store(tile[r] + c, value);
    squares += value * value;
  }

  ODIN_INLINE Vector<Real> by_rows() const {
    Vector<Real> total = {};
    for (Index r = 0; r < rows; ++r) {
      const Data* row = x + r * row_stride;
      // A sum of squares waits on itself, so four go together.
      Vector<Real> squares[4] = {};
      Index first = 0;
      for (; first + 4 * kSide <= channels; first += 4 * kSide) {
        ODIN_UNROLL for (int v = 0; v < 4; ++v) {
          put(r, first + v * kSide, load(row + first + v * kSide), squares[v]);
        }
      }
      for_vectors<Real>(channels - first, [&](Index c, auto part) __attribute__((always_inline)) {
        put(r, first + c, load(row + first + c, part), squares[0]);
      });
      total += (squares[0] + squares[1]) + (squares[2] + squares[3]);
    }
    return total;
  }

  // Rows innermost: neighbouring rows of column-major data share their cache lines.
  ODIN_INLINE Vector<Real> by_columns() const {
    Vector<Real> total = {};
    for (Index c = 0; c < channels; c += kSide) {
      const Index count = lesser(kSide, channels - c);
      Vector<Real> squares = {};
      Index r = 0;
      for (; row_stride == 1 && count == kSide && r + kSide <= rows; r += kSide) {
        Vector<Real> square[kSide];
        ODIN_UNROLL for (int i = 0; i < kSide; ++i) {
          const Data* column = x + r + (c + i) * channel_stride;
          // Every column is on a page of its own, where the hardware does not look ahead.
          Lookahead::prefetch(address_of(column) + 2 * kSide * channel_stride * sizeof(Data));
          square[i] = load(column);
        }
        transpose(square);
        ODIN_UNROLL for (int i = 0; i < kSide; ++i) put(r + i, c, square[i], squares);
      }
      for (; r < rows; ++r) {
        Data lanes[kSide] = {};
        for (Index i = 0; i < count; ++i) lanes[i] = x[r * row_stride + (c + i) * channel_stride];
        put(r, c, load(lanes), squares);
      }
      total += squares;
    }
    return total;
  }
};

}  // namespace
}  // namespace odin
