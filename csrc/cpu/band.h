// The heart of the sweep: its products on one tile of rows, over one band of channels.
//
// Rows that need no conversion are read where they lie. Only their ragged end is staged.
#pragma once

#include "few_latents.h"
#include "many_latents.h"
#include "staging.h"
#include "weak_latents.h"

namespace odin {
namespace {

// The second-level cache that tiles and bands are cut for. The tests set a small one, to reach
// every path with little data.
#ifndef ODIN_L2_BYTES
#define ODIN_L2_BYTES (1 << 20)
#endif
constexpr Index kL2Bytes = ODIN_L2_BYTES;

// With nothing subtracted, R W is the tied latents over again.
bool needs_rw_product(const Sweep& args) { return args.rw && (args.subtract || !args.tied); }

// The given Z and the wanted R W, from some row on.
template <class Real>
Input<Real> given_z(const Sweep& args, Index first) {
  return {static_cast<const Real*>(args.z) + first * args.latents, args.latents};
}
template <class Real>
Matrix<Real> rw_rows(const Sweep& args, Index first) {
  return {static_cast<Real*>(args.rw) + first * args.latents, args.latents};
}

// W' on top of the offset, so that R = X - Z1 decoder.
template <class Real>
class PackedDecoder {
 public:
  PackedDecoder(Arena& arena, const Sweep& args)
      : args_(args), matrix_(take_matrix<Real>(arena, args.latents + 1, args.channels)) {}

  // Some channels, from the start of a strip.
  void pack(Index begin, Index end) const {
    const Index k = args_.latents, width = end - begin, padded = round_up(width, kStrip<Real>);
    const Real* offset = static_cast<const Real*>(args_.offset);
    for (Index c = begin; c < begin + padded; ++c)
      matrix_[k][c] = offset && c < end ? offset[c] : 0;
    pack_transposed(matrix_.at(0, begin), static_cast<const Real*>(args_.weight) + begin * k, width,
                    k, padded);
  }

  Input<Real> from(Index channel) const { return matrix_.at(0, channel); }

 private:
  const Sweep& args_;
  Matrix<Real> matrix_;
};

// Z1: rows of latents, each followed by a 1.
template <class Real>
struct Latents : Matrix<Real> {
  Latents(Arena& arena, Index rows, Index latents)
      : Matrix<Real>{arena.take<Real>(rows * (latents + 1)), latents + 1} {}

  void set_ones(Index rows) const {
    for (Index r = 0; r < rows; ++r) (*this)[r][this->stride - 1] = 1;
  }
};

template <class Data>
class Band {
  using Real = RealOf<Data>;

 public:
  // For runs of at most `rows` rows, over at most `width` channels.
  Band(Arena& arena, const Sweep& args, Index rows, Index width)
      : args_(args),
        k_(args.latents),
        tile_rows_(choose_tile_rows(args, rows, width)),
        leaves_weak_(args.subtract && k_ > kAlwaysSubtracted && width >= 2 * k_ &&
                     rows >= tile_rows_ + 4 * k_),
        tile_(take_matrix<Real>(arena, tile_rows_, width)),
        strip_{arena.take<Real>(tile_rows_ * kStrip<Real>), kStrip<Real>},
        zeros_{arena.take<Real>(k_), 0},
        terms_(arena.take<Index>(k_ + 1)),
        zr_(arena, k_ + 1, width, kFoldedTiles * tile_rows_),
        weak_(arena, leaves_weak_ ? k_ : 0, tile_rows_) {}

  Index tile_rows() const { return tile_rows_; }

  void move_to(const PackedDecoder<Real>& decoder, Index begin, Index end) {
    begin_ = begin;
    width_ = end - begin;
    direct_ = is_direct(args_) ? width_ / kLanes<Real> * kLanes<Real> : 0;
    decoder_ = decoder.from(begin);
    for (Index i = 0; i < k_; ++i) zeros_.data[i] = 0;
  }

  // Starts a run of tiles to absorb.
  void clear() {
    rr_ = 0;
    zr_.clear();
    strong_ = args_.subtract ? k_ : 0;
    terms_[0] = k_;
    for (Index i = 0; i < k_; ++i) terms_[i + 1] = i;
    if (leaves_weak_) weak_.clear(weight_rows(), width_);
  }

  // The multiply-adds that `absorb` and `project_residual` are likely to spend on a value.
  Index absorbing_work() const { return k_ + strong_ + needs_rw_product(args_) * k_; }

  // The next tile is fetched while `work` multiply-adds are spent on each value of this one.
  void load(Index first, Index rows, Index work) {
    rows_ = rows;
    x_ = static_cast<const Data*>(args_.x) + first * args_.row_stride +
         begin_ * args_.channel_stride;
    ahead_ = {};
    if (args_.channel_stride == 1) {
      const Index stride = args_.row_stride * sizeof(Data);
      ahead_ = {address_of(x_) + rows * stride, width_ * Index(sizeof(Data)),
                work * ceil_div(width_, kLanes<Real>), stride};
    }
    staged_squares_ = 0;
    for (Index c = direct_; c < width_; c += kSpan) {
      const Staging<Data> staging{
          x_ + c * args_.channel_stride, args_.row_stride, args_.channel_stride, rows,
          lesser(kSpan, width_ - c),     decoder_[k_] + c, Real(args_.scale),    tile_.at(0, c)};
      staged_squares_ += sum_lanes<Real>(staging.run());
    }
  }

  // z = tile W
  void project(Matrix<Real> z) { times_weight(z, zeros_, direct_ ? in_place() : tile_); }

  // Adds the tile to |R|^2 and Z1' R, and to Z1' Z1 if that is given.
  void absorb(Matrix<Real> z, GramSum* zz = nullptr) {
    if (leaves_weak_) {
      strong_ = weak_.choose(z, rows_);
      for (Index i = 0; i < strong_; ++i) terms_[i + 1] = weak_.strongest_first()[i];
    }
    if (zz) leaves_weak_ ? zz->merge(weak_.tile_gram()) : zz->add(z.data, z.stride, rows_);

    double swept = args_.subtract ? 0 : staged_squares_;
    swept += absorb_strips(z, in_place(), 0, direct_, args_.offset);
    swept += absorb_strips(z, tile_, direct_, width_, false);
    rr_ += leaves_weak_ ? weak_.settle(swept) : swept;
    zr_.count_rows(rows_);
  }

  // rw = R W, of the tile that was absorbed last.
  void project_residual(Matrix<Real> rw, Matrix<Real> z) {
    times_weight(rw, has_weak() ? weak_.rw_start(z, rows_) : zeros_, tile_);
  }

  void finish() {
    zr_.fold();
    if (leaves_weak_) weak_.complete(zr_.total, decoder_, width_);
  }

  // This and the next give a finished run's sums. The first run on some channels starts their zr.
  void add_to_zr(bool is_first) const {
    for (Index i = 0; i <= k_; ++i) {
      double* to = args_.zr + i * args_.channels + begin_;
      for_vectors<double>(width_, [&](Index c, auto part) {
        const Vector<double> sums = odin::load(zr_.total[i] + c);
        store(to + c, is_first ? sums : sums + odin::load(to + c, part), part);
      });
    }
  }

  double rr() const { return rr_; }

 private:
  // The channels whose squares are added up in Real. Over a whole wide row that sum would drift.
  static constexpr Index kSpan = 8192;
  static_assert(kSpan % kStrip<Real> == 0);
  // Each tile costs Z1' R one rounding, so this many lose less than a tile's own sum does.
  static constexpr Index kFoldedTiles = 32;
  // So few latents are subtracted in registers, for less than the pass that would leave some in.
  // Leaving any in also takes O(k^2) operations a row and a channel, which only many of both repay.
  static constexpr Index kAlwaysSubtracted = 8;

  // A tile and the next one should stay in L2. But the decoder and Z'R pass through the cache once
  // a tile, so more latents want more rows, and so do columns, to be read in runs of whole lines.
  static Index choose_tile_rows(const Sweep& args, Index rows, Index width) {
    const Index fitting = kL2Bytes / 8 / (width * Index(sizeof(Real)));
    const Index wanted = args.channel_stride == 1 ? greater(fitting, 3 * args.latents) : 96;
    return clamp(round_up(lesser(wanted, rows), 12), 12, 96);
  }

  // A projection must come after the centring, or a large offset would cost it its accuracy.
  static bool is_direct(const Sweep& args) {
    return std::is_same_v<Data, Real> && args.channel_stride == 1 && args.scale == 1 &&
           args.subtract && !(args.tied && args.offset);
  }

  // Subtracts the strong latents a strip at a time, and adds to zr while that strip is still in L1.
  // Returns the squares of what is left, less twice its inner product with the weak latents' part.
  double absorb_strips(Matrix<Real> z, Input<Real> from, Index begin, Index end, bool with_offset) {
    double swept = 0;
    if (strong_ == k_ && k_ <= kFewLatents) {
      const FewLatents<Real> few{from, decoder_, z.data, zr_.recent, tile_, rows_, with_offset};
      for (Index c = begin; c < end; c += kSpan) {
        swept += sum_lanes<Real>(
            few.absorb(k_, args_.offset || args_.rw, c, lesser(c + kSpan, end), ahead_));
      }
      return swept;
    }
    const bool keeps_q = args_.rw || !direct_;
    const ManyLatents<Real> many{from,
                                 decoder_,
                                 z,
                                 zr_.recent,
                                 keeps_q ? tile_ : strip_,
                                 keeps_q,
                                 rows_,
                                 k_ + (args_.offset != nullptr),
                                 terms_ + !with_offset,
                                 strong_ + with_offset,
                                 has_weak() ? weak_.is_weak() : nullptr};
    return many.absorb(begin, end, ahead_);
  }

  // to = start + tile W
  void times_weight(Matrix<Real> to, Input<Real> start, Input<Real> tile) {
    if (k_ % kStrip<Real>) return dot_rows(to, start, tile, decoder_, rows_, k_, width_, ahead_);
    multiply_by_strips(to, start, tile, {weight_rows(), k_}, rows_, k_, width_, ahead_);
  }

  bool has_weak() const { return leaves_weak_ && strong_ < k_; }
  Input<Real> in_place() const { return {reinterpret_cast<const Real*>(x_), args_.row_stride}; }
  const Real* weight_rows() const { return static_cast<const Real*>(args_.weight) + begin_ * k_; }

  const Sweep& args_;
  Index k_, tile_rows_;
  bool leaves_weak_;
  Matrix<Real> tile_, strip_;
  Matrix<Real> zeros_;  // one row that stands for all
  Index* terms_;        // the decoder's rows to subtract: the offset, and then the strong latents
  RunningSum<Real> zr_;
  WeakLatents<Real> weak_;

  Index begin_ = 0, width_ = 0;
  Index direct_ = 0;  // how many channels are read in place
  Input<Real> decoder_ = {};
  double rr_ = 0;

  const Data* x_ = nullptr;
  Index rows_ = 0, strong_ = 0;
  double staged_squares_ = 0;
  Lookahead ahead_;
};

}  // namespace
}  // namespace odin
