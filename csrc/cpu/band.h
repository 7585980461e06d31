// The heart of the sweep: its products on one tile of rows, over one band of channels.
//
// Rows that need no conversion are read where they lie. Only their ragged end is staged.
#pragma once

#include "few_latents.h"
#include "staging.h"
#include "sums.h"

namespace odin {
namespace {

// With nothing subtracted, R W is the tied latents over again.
bool needs_rw_product(const Sweep& args) { return args.rw && (args.subtract || !args.tied); }

// A tile's latents lie between two columns of ones: [1 Z 1]. The decoder is the offset on top of
// W', so [1 Z] takes off the offset and then Z W' in one product, and [Z 1] is Z1.
template <class Data>
class Band {
  using Real = RealOf<Data>;

 public:
  Band(Arena& arena, const Sweep& args, Matrix<Real> decoder, Index tile_rows, Index begin,
       Index end)
      : args_(args),
        begin_(begin),
        width_(end - begin),
        direct_(is_direct(args) ? width_ / kLanes<Real> * kLanes<Real> : 0),
        decoder_(decoder),
        tile_(take_matrix<Real>(arena, tile_rows, width_)),
        strip_{arena.take<Real>(tile_rows * kStrip<Real>), kStrip<Real>},
        zeros_{arena.take<Real>(args.latents), 0},
        zr_(arena, args.latents + 1, width_) {}

  void clear() {
    zr_.clear();
    for (Index i = 0; i < args_.latents; ++i) zeros_.data[i] = 0;
  }

  void load(Index first, Index rows) {
    rows_ = rows;
    x_ = static_cast<const Data*>(args_.x) + first * args_.row_stride +
         begin_ * args_.channel_stride;
    // Rows with gaps between them are left to the hardware.
    ahead_ = {};
    if (args_.channel_stride == 1 && args_.row_stride == width_) {
      const Index bytes = rows * width_ * sizeof(Data);
      const Index products = 1 + args_.tied + args_.subtract + needs_rw_product(args_);
      ahead_ = {address_of(x_) + bytes, bytes,
                products * args_.latents * rows * ceil_div(width_, kLanes<Real>)};
    }
    for (Index c = direct_; c < width_; c += kSpan) {
      const Vector<Real> squares = Staging<Data>{x_ + c * args_.channel_stride,
                                                 args_.row_stride,
                                                 args_.channel_stride,
                                                 rows,
                                                 lesser(kSpan, width_ - c),
                                                 decoder_[0] + begin_ + c,
                                                 Real(args_.scale),
                                                 tile_.at(0, c)}
                                       .run();
      if (!args_.subtract) rr_ += sum_lanes<Real>(squares);
    }
  }

  // z = tile W
  void project(Matrix<Real> z) {
    const Input<Real> tile = direct_ ? in_place() : tile_;
    dot_rows(z, zeros_, tile, weights(), rows_, args_.latents, width_, ahead_);
  }

  // R = tile - Z W' a strip at a time, and then zr += Z1' R while that strip is still in L1.
  void absorb(Matrix<Real> padded_z) {
    Vector<Real> squares = {};
    const auto absorb_strips = [&](Input<Real> from, Index begin, Index end, bool is_centred) {
      const Index k = args_.latents, skip = is_centred;
      if (args_.subtract && k <= kFewLatents) {
        const FewLatents<Real> few{
            from, decoder_.at(0, begin_), padded_z.data, zr_.recent, tile_, rows_, !is_centred};
        squares += few.absorb(k, args_.offset || args_.rw, begin, end, ahead_);
        return;
      }
      for_strips<Real>(begin, end, [&](auto vectors, Index c) {
        const Matrix<Real> zr = zr_.recent.at(0, c);
        const Matrix<Real> residual = args_.rw || !direct_ ? tile_.at(0, c) : strip_;
        if (args_.subtract) {
          squares += outer_strip<vectors, true>(
              residual, from.at(0, c), as_is(padded_z.at(0, skip)), decoder_.at(skip, begin_ + c),
              rows_, k + 1 - skip, ahead_);
        }
        outer_strip<vectors, false>(zr, zr, transposed(padded_z.at(0, 1)), residual,
                                    k + (args_.offset != nullptr), rows_, ahead_);
      });
    };
    for (Index begin = 0; begin < width_; begin += kSpan, squares = Vector<Real>{}) {
      const Index end = lesser(begin + kSpan, width_), edge = clamp(direct_, begin, end);
      absorb_strips(in_place(), begin, edge, !args_.offset);
      absorb_strips(tile_, edge, end, true);
      rr_ += sum_lanes<Real>(squares);
    }
    zr_.count_rows(rows_);
  }

  // rw = R W
  void project_residual(Matrix<Real> rw) {
    dot_rows(rw, zeros_, tile_, weights(), rows_, args_.latents, width_, ahead_);
  }

  void finish() { zr_.fold(); }

  // Of two finished bands on the same channels.
  void merge(const Band& other) {
    rr_ += other.rr_;
    zr_.merge(other.zr_);
  }

  void write_zr() const {
    for (Index i = 0; i <= args_.latents; ++i) {
      __builtin_memcpy(args_.zr + i * args_.channels + begin_, zr_.total[i],
                       width_ * sizeof(double));
    }
  }

  double rr() const { return rr_; }

 private:
  // The channels whose squares are added up in Real. Over a whole wide row that sum would drift.
  static constexpr Index kSpan = 8192;
  static_assert(kSpan % kStrip<Real> == 0);

  // A projection must come after the centring, or a large offset would cost it its accuracy.
  static bool is_direct(const Sweep& args) {
    return std::is_same_v<Data, Real> && args.channel_stride == 1 && args.scale == 1 &&
           args.subtract && !(args.tied && args.offset);
  }

  Input<Real> in_place() const { return {reinterpret_cast<const Real*>(x_), args_.row_stride}; }
  Input<Real> weights() const { return decoder_.at(1, begin_); }

  const Sweep& args_;
  Index begin_, width_;
  Index direct_;  // how many channels are read in place
  Matrix<Real> decoder_, tile_, strip_;
  Matrix<Real> zeros_;  // one row that stands for all
  RunningSum<Real> zr_;
  double rr_ = 0;
  const Data* x_ = nullptr;
  Index rows_ = 0;
  Lookahead ahead_;
};

}  // namespace
}  // namespace odin
