// The one-read sweep: 6 N n k operations against N n elements read.
//
// Each thread takes its rows a tile at a time. The tile is centred into a padded buffer, projected
// onto the weights, and turned into the residual in place. The next tile is prefetched meanwhile.
#pragma once

#include "residual.h"
#include "sums.h"

namespace odin {
namespace {

template <class Data>
class Sweeper {
  using Real = RealOf<Data>;

 public:
  Sweeper(Arena& arena, const Sweep& args, Matrix<Real> decoder, Matrix<Real> offset)
      : args_(args),
        tile_rows_(choose_tile_rows(args)),
        decoder_(decoder),
        offset_(offset),
        tile_(take_matrix<Real>(arena, tile_rows_, args.channels)),
        z_{arena.take<Real>(tile_rows_ * (args.latents + 1)), args.latents + 1},
        zr_(arena, args.latents + 1, args.channels),
        zz_(arena, args.latents + 1) {}

  void run(Index begin, Index end) {
    tile_.clear(lesser(tile_rows_, end - begin));
    zr_.clear();
    zz_.clear();
    for (Index first = begin; first < end; first += tile_rows_) {
      const Index rows = lesser(tile_rows_, end - first);
      args_.subtract ? load_tile<false>(first, rows) : load_tile<true>(first, rows);
      load_latents(first, rows);
      zz_.add(z_.data, z_.stride, rows);
      accumulate(rows, prefetcher(first, rows));
      if (args_.rw) {
        const Matrix<Real> rw{static_cast<Real*>(args_.rw) + first * args_.latents, args_.latents};
        project(rw, rows);
      }
    }
    zr_.fold();
  }

  void merge(const Sweeper& other) {
    rr_ += other.rr_;
    zr_.merge(other.zr_);
    zz_.merge(other.zz_);
  }

  void write() const {
    *args_.rr = rr_;
    for (Index i = 0; i <= args_.latents; ++i) {
      __builtin_memcpy(args_.zr + i * args_.channels, zr_.total[i],
                       args_.channels * sizeof(double));
    }
    zz_.write(args_.zz);
  }

 private:
  // The decoder and Z'R pass through the cache once a tile, so more latents want more rows.
  static Index choose_tile_rows(const Sweep& args) {
    return clamp(round_up(2 * args.latents, 12), 24, 96);
  }

  const Data* row_of_x(Index row) const {
    return static_cast<const Data*>(args_.x) + row * args_.row_stride;
  }

  // Rows with gaps between them are left to the hardware.
  Prefetcher prefetcher(Index first, Index rows) const {
    const bool dense = args_.channel_stride == 1 && args_.row_stride == args_.channels;
    const auto start = reinterpret_cast<std::uintptr_t>(row_of_x(first));
    if (!dense) return {start, 0};
    return {start + rows * args_.channels * sizeof(Data), kLanes<Real> * sizeof(Data)};
  }

  // tile = (x - offset) * scale
  template <bool kSquares>
  void load_tile(Index first, Index rows) {
    const Index n = args_.channels, step = args_.channel_stride;
    const Real scale = Real(args_.scale);
    const Real* offset = offset_.data;
    Vector<Real> squares = {};
    const auto centre = [&](Real* to, Index c, Vector<Real> value) __attribute__((always_inline)) {
      value = (value - load(offset + c)) * scale;
      store(to + c, value);
      if (kSquares) squares += value * value;
    };
    if (step == 1) {
      for (Index r = 0; r < rows; ++r) {
        const Data* from = row_of_x(first + r);
        Real* to = tile_[r];
        for_vectors<Real>(n, [&](Index c, auto part) { centre(to, c, load(from + c, part)); });
      }
    } else {
      // Rows innermost: neighbouring rows of column-major data share their cache lines.
      for (Index c = 0; c < n; c += kLanes<Real>) {
        const Index count = lesser(kLanes<Real>, n - c);
        for (Index r = 0; r < rows; ++r) {
          Data lanes[kLanes<Real>] = {};
          for (Index lane = 0; lane < count; ++lane) {
            lanes[lane] = row_of_x(first + r)[(c + lane) * step];
          }
          centre(tile_[r], c, load(lanes));
        }
      }
    }
    if (kSquares) rr_ += sum_lanes<Real>(squares);
  }

  // to[:, :k] = tile W
  void project(Matrix<Real> to, Index rows) const {
    to.clear(rows);
    add_dots(to, tile_, decoder_, rows, args_.latents, args_.channels);
  }

  void load_latents(Index first, Index rows) {
    const Index k = args_.latents;
    if (args_.tied) project(z_, rows);
    for (Index r = 0; r < rows; ++r) {
      if (!args_.tied) {
        const Real* given = static_cast<const Real*>(args_.z) + (first + r) * k;
        __builtin_memcpy(z_[r], given, k * sizeof(Real));
      }
      z_[r][k] = 1;
    }
  }

  void accumulate(Index rows, Prefetcher next_tile) {
    const Index k = args_.latents;
    const ResidualTile<Real> work{tile_, z_, decoder_, zr_.recent, rows, args_.channels, next_tile};
    rr_ += sum_lanes<Real>(args_.subtract && k <= kFewLatents
                               ? work.fused(k, args_.offset || args_.rw)
                               : work.by_strips(k, args_.subtract, args_.offset != nullptr));
    zr_.count_rows(rows);
  }

  const Sweep& args_;
  Index tile_rows_;
  Matrix<Real> decoder_;
  Matrix<Real> offset_;
  Matrix<Real> tile_;
  Matrix<Real> z_;
  double rr_ = 0;
  RunningSum<Real> zr_;
  GramSum zz_;
};

Index sweep(const Sweep& args, const Context& context) {
  return with_dtype(args.dtype, [&](auto data) {
    using Data = decltype(data);
    using Real = RealOf<Data>;
    const Index n = args.channels, k = args.latents;
    const Partition rows(args.rows, n * k, context);
    Arena arena(context.workspace);
    const auto decoder = take_matrix<Real>(arena, k, n);
    const auto offset = take_matrix<Real>(arena, 1, n);
    const auto sweepers = take_each<Sweeper<Data>>(
        arena, rows.parts(), [&](Index) { return Sweeper<Data>(arena, args, decoder, offset); });
    if (arena.only_measuring()) return arena.bytes();

    pack_transposed(decoder, static_cast<const Real*>(args.weight), n, k);
    pack_row(offset, args.offset, n);
    rows.run([&](Index part, Index begin, Index end) { sweepers[part].run(begin, end); });
    for (Index part = 1; part < rows.parts(); ++part) sweepers[0].merge(sweepers[part]);
    sweepers[0].write();
    return arena.bytes();
  });
}

}  // namespace
}  // namespace odin
