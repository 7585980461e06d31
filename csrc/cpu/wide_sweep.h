// The sweep for rows so wide that W and Z'R outgrow the cache.
//
// Threads take channels of their own, a band at a time, and go down a long run of rows while that
// band's weights and sums stay in L2. Tied latents need every channel, so they take a read of their
// own first. The threads meet at most four times a run.
#pragma once

#include "band.h"

namespace odin {
namespace {

template <class Data>
class WideSweeper {
  using Real = RealOf<Data>;

  struct Part {
    Band<Data> band;
    Matrix<Real> tile_dots;  // a product with W, over one band
    Matrix<Real> dots;       // the same for a run of rows, over all of this part's bands
    GramSum zz;
    double rr;
  };

 public:
  WideSweeper(Arena& arena, const Sweep& args, const Context& context)
      : args_(args),
        k_(args.latents),
        run_rows_(lesser(args.rows, kRunRows)),
        strips_(ceil_div(args.channels, kStrip<Real>), kStrip<Real> * k_, context),
        band_width_(choose_band_width()),
        decoder_(arena, args),
        z_(arena, run_rows_, k_),
        parts_(take_each<Part>(arena, strips_.parts(), [&](Index) {
          const Band<Data> band(arena, args, run_rows_, band_width_);
          return Part{band,
                      {arena.take<Real>(band.tile_rows() * k_), k_},
                      {arena.take<Real>(run_rows_ * k_), k_},
                      {arena, k_ + 1},
                      0};
        })) {}

  void run() const {
    z_.set_ones(run_rows_);
    strips_.run([&](Index part, Index begin, Index end) {
      decoder_.pack(channel(begin), channel(end));
      parts_[part].zz.clear();
    });
    // Even with no rows there is one run, to write the zeros.
    for (Index first = 0; first < greater(args_.rows, 1); first += kRunRows) {
      sweep_run(first, lesser(kRunRows, args_.rows - first));
    }
    *args_.rr = 0;
    for (Index part = 0; part < strips_.parts(); ++part) {
      *args_.rr += parts_[part].rr;
      if (part) parts_[0].zz.merge(parts_[part].zz);
    }
    parts_[0].zz.write(args_.zz);
  }

 private:
  // Enough to repay starting and finishing a band, and few enough for their latents to stay in
  // cache.
  static constexpr Index kRunRows = kL2Bytes / 512;

  Index channel(Index strip) const { return lesser(strip * kStrip<Real>, args_.channels); }

  // The fewest equal bands of at most 4 kB a row. Shorter pieces come slowly from memory, and with
  // longer ones two tiles and the sums of 16 latents would take most of L2.
  Index choose_band_width() const {
    constexpr Index kWidest = kL2Bytes / 256 / sizeof(Real);
    const Index own = ceil_div(args_.channels, strips_.parts() * kStrip<Real>) * kStrip<Real>;
    return round_up(ceil_div(own, ceil_div(own, kWidest)), kStrip<Real>);
  }

  void sweep_run(Index first, Index rows) const {
    if (args_.tied) share_bands(rows, [&](Part& part) { project_band(part, first, rows); });
    share_rows(rows, [&](Part& part, Index row, Index count) {
      if (args_.tied) {
        add_up_dots(z_.at(row, 0), row, count);
      } else {
        copy_rows(z_.at(row, 0), given_z<Real>(args_, first + row), count, k_);
      }
      part.zz.add(z_[row], z_.stride, count);
    });
    share_bands(rows, [&](Part& part) { absorb_band(part, first, rows); });
    if (needs_rw_product(args_)) {
      share_rows(rows, [&](Part&, Index row, Index count) {
        add_up_dots(rw_rows<Real>(args_, first + row), row, count);
      });
    } else if (args_.rw) {
      copy_rows(rw_rows<Real>(args_, first), z_, rows, k_);
    }
  }

  // Calls body(part) with the part's band moved to each of its places, and its dots from zero.
  template <class Body>
  void share_bands(Index rows, Body body) const {
    strips_.run([&](Index index, Index begin, Index end) {
      Part& part = parts_[index];
      part.dots.clear(rows);
      for (Index c = channel(begin); c < channel(end); c += band_width_) {
        part.band.move_to(decoder_, c, lesser(c + band_width_, channel(end)));
        body(part);
      }
    });
  }

  // Calls body(part, first row, count).
  template <class Body>
  void share_rows(Index rows, Body body) const {
    strips_.run([&](Index part, Index, Index) {
      const Index begin = rows * part / strips_.parts(), end = rows * (part + 1) / strips_.parts();
      body(parts_[part], begin, end - begin);
    });
  }

  void project_band(Part& part, Index first, Index rows) const {
    Band<Data>& band = part.band;
    for (Index row = 0; row < rows; row += band.tile_rows()) {
      const Index count = lesser(band.tile_rows(), rows - row);
      band.load(first + row, count, k_);
      band.project(part.tile_dots);
      add_rows(part.dots.at(row, 0), part.tile_dots, count);
    }
  }

  void absorb_band(Part& part, Index first, Index rows) const {
    Band<Data>& band = part.band;
    band.clear();
    for (Index row = 0; row < rows; row += band.tile_rows()) {
      const Index count = lesser(band.tile_rows(), rows - row);
      band.load(first + row, count, band.absorbing_work());
      band.absorb(z_.at(row, 0));
      if (!needs_rw_product(args_)) continue;
      band.project_residual(part.tile_dots, z_.at(row, 0));
      add_rows(part.dots.at(row, 0), part.tile_dots, count);
    }
    band.finish();
    band.add_to_zr(first == 0);
    part.rr += band.rr();
  }

  void add_up_dots(Matrix<Real> to, Index row, Index count) const {
    copy_rows(to, parts_[0].dots.at(row, 0), count, k_);
    for (Index part = 1; part < strips_.parts(); ++part) {
      add_rows(to, parts_[part].dots.at(row, 0), count);
    }
  }

  void add_rows(Matrix<Real> to, Input<Real> from, Index rows) const {
    for (Index r = 0; r < rows; ++r) {
      Index i = 0;
      for (; i + kLanes<Real> <= k_; i += kLanes<Real>) {
        store(to[r] + i, load(to[r] + i) + load(from[r] + i));
      }
      for (; i < k_; ++i) to[r][i] += from[r][i];
    }
  }

  const Sweep& args_;
  Index k_, run_rows_;
  Partition strips_;
  Index band_width_;
  PackedDecoder<Real> decoder_;
  Latents<Real> z_;
  Part* parts_;
};

}  // namespace
}  // namespace odin
