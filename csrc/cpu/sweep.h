// The one-read sweep: 6 N n k operations against N n elements read, a tile of rows at a time.
//
// Threads take rows of their own, and meet only at the end. When a Z'R for each would outgrow the
// cache, they take channels of their own instead, and meet at each tile to add up its latents.
#pragma once

#include "band.h"

namespace odin {
namespace {

template <class Data>
class Sweeper {
  using Real = RealOf<Data>;

  struct Part {
    Band<Data> band;
    Matrix<Real> padded_z;  // [1 Z 1]
    Matrix<Real> dots;      // this band's share of a product with W
    GramSum zz;
  };

 public:
  Sweeper(Arena& arena, const Sweep& args, const Context& context)
      : args_(args),
        k_(args.latents),
        strips_(ceil_div(args.channels, kStrip<Real>), kStrip<Real> * k_, context),
        by_channels_(strips_.parts() > 1 && k_ * args.channels > kMostOwnSums),
        shares_(by_channels_ ? strips_ : Partition(args.rows, args.channels * k_, context)),
        tile_rows_(choose_tile_rows()),
        decoder_(take_matrix<Real>(arena, k_ + 1, args.channels)),
        parts_(take_each<Part>(arena, shares_.parts(), [&](Index part) {
          const Index begin = by_channels_ ? channel(strips_.edge(part)) : 0;
          const Index end = by_channels_ ? channel(strips_.edge(part + 1)) : args.channels;
          return Part{{arena, args, decoder_, tile_rows_, begin, end},
                      {arena.take<Real>(tile_rows_ * (k_ + 2)), k_ + 2},
                      {arena.take<Real>(tile_rows_ * k_), k_},
                      {arena, k_ + 1}};
        })) {}

  void run() const {
    pack_row(decoder_, args_.offset, args_.channels);
    strips_.run([&](Index, Index begin, Index end) {
      const Real* weight = static_cast<const Real*>(args_.weight) + channel(begin) * k_;
      pack_transposed(decoder_.at(1, channel(begin)), weight, channel(end) - channel(begin), k_,
                      (end - begin) * kStrip<Real>);
    });
    by_channels_ ? share_channels() : share_rows();
    for (Index part = 1; part < shares_.parts(); ++part) parts_[0].zz.merge(parts_[part].zz);
    parts_[0].zz.write(args_.zz);
  }

 private:
  static constexpr Index kMostOwnSums = 1 << 17;

  Index channel(Index strip) const { return lesser(strip * kStrip<Real>, args_.channels); }

  // A tile and the next one should stay in L2. But the decoder and Z'R pass through the cache once
  // a tile, so more latents want more rows, and so do columns, to be read in runs of whole lines.
  Index choose_tile_rows() const {
    const Index fitting = (1 << 17) / (args_.channels * Index(sizeof(Real)));
    const Index rows = args_.channel_stride == 1 ? greater(fitting, 2 * k_) : 96;
    return clamp(round_up(lesser(rows, args_.rows), 12), 12, 96);
  }

  void clear(Part& part) const {
    part.band.clear();
    part.zz.clear();
    for (Index r = 0; r < tile_rows_; ++r) part.padded_z[r][0] = part.padded_z[r][k_ + 1] = 1;
  }

  void share_rows() const {
    shares_.run([&](Index index, Index begin, Index end) {
      Part& part = parts_[index];
      clear(part);
      for (Index first = begin; first < end; first += tile_rows_) {
        const Index rows = lesser(tile_rows_, end - first);
        const Matrix<Real> z = part.padded_z.at(0, 1);
        part.band.load(first, rows);
        args_.tied ? part.band.project(z) : copy_given(z, first, 0, rows);
        part.zz.add(z.data, z.stride, rows);
        part.band.absorb(part.padded_z);
        if (needs_rw_product(args_)) {
          part.band.project_residual(rw(first));
        } else if (args_.rw) {
          for (Index r = 0; r < rows; ++r) __builtin_memcpy(rw(first)[r], z[r], k_ * sizeof(Real));
        }
      }
      part.band.finish();
    });
    for (Index part = 1; part < shares_.parts(); ++part) parts_[0].band.merge(parts_[part].band);
    parts_[0].band.write_zr();
    *args_.rr = parts_[0].band.rr();
  }

  void share_channels() const {
    const Index count = shares_.parts();
    const Matrix<Real> z = parts_[0].padded_z.at(0, 1);
    const auto together = [&](auto body) {
      shares_.run([&](Index part, Index, Index) { body(parts_[part], part); });
    };
    together([&](Part& part, Index) { clear(part); });
    for (Index first = 0; first < args_.rows; first += tile_rows_) {
      const Index rows = lesser(tile_rows_, args_.rows - first);
      const auto edge = [&](Index part) { return rows * part / count; };
      together([&](Part& part, Index) {
        part.band.load(first, rows);
        if (args_.tied) part.band.project(part.dots);
      });
      together([&](Part& part, Index i) {
        const Index begin = edge(i), end = edge(i + 1);
        args_.tied ? add_up_dots(z, begin, end) : copy_given(z, first, begin, end);
        part.zz.add(z[begin], z.stride, end - begin);
      });
      together([&](Part& part, Index) {
        part.band.absorb(parts_[0].padded_z);
        if (needs_rw_product(args_)) part.band.project_residual(part.dots);
      });
      if (args_.rw) together([&](Part&, Index i) { add_up_dots(rw(first), edge(i), edge(i + 1)); });
    }
    together([&](Part& part, Index) { part.band.finish(), part.band.write_zr(); });
    *args_.rr = 0;
    for (Index part = 0; part < count; ++part) *args_.rr += parts_[part].band.rr();
  }

  // This and the next fill some rows of a tile.
  void copy_given(Matrix<Real> z, Index first, Index begin, Index end) const {
    for (Index r = begin; r < end; ++r) {
      const Real* given = static_cast<const Real*>(args_.z) + (first + r) * k_;
      __builtin_memcpy(z[r], given, k_ * sizeof(Real));
    }
  }

  void add_up_dots(Matrix<Real> to, Index begin, Index end) const {
    for (Index r = begin; r < end; ++r) {
      __builtin_memcpy(to[r], parts_[0].dots[r], k_ * sizeof(Real));
      for (Index part = 1; part < shares_.parts(); ++part) {
        for (Index i = 0; i < k_; ++i) to[r][i] += parts_[part].dots[r][i];
      }
    }
  }

  Matrix<Real> rw(Index first) const { return {static_cast<Real*>(args_.rw) + first * k_, k_}; }

  const Sweep& args_;
  Index k_;
  Partition strips_;
  bool by_channels_;
  Partition shares_;
  Index tile_rows_;
  Matrix<Real> decoder_;  // the offset, and then W'
  Part* parts_;
};

Index sweep(const Sweep& args, const Context& context) {
  return with_dtype(args.dtype, [&](auto data) {
    Arena arena(context.workspace);
    const Sweeper<decltype(data)> sweeper(arena, args, context);
    if (!arena.only_measuring()) sweeper.run();
    return arena.bytes();
  });
}

}  // namespace
}  // namespace odin
