// The sweep: 4 N n k operations, and 2 N n more for each latent that has to be subtracted.
//
// Threads take rows of their own, read them once, a tile at a time, and meet only at the end.
#pragma once

#include "band.h"
#include "wide_sweep.h"

namespace odin {
namespace {

template <class Data>
class RowSweeper {
  using Real = RealOf<Data>;

  struct Part {
    Band<Data> band;
    Latents<Real> z;
    GramSum zz;
  };

 public:
  RowSweeper(Arena& arena, const Sweep& args, const Context& context)
      : args_(args),
        k_(args.latents),
        strips_(ceil_div(args.channels, kStrip<Real>), kStrip<Real> * k_, context),
        rows_(args.rows, args.channels * k_, context),
        decoder_(arena, args),
        parts_(take_each<Part>(arena, rows_.parts(), [&](Index) {
          const Band<Data> band(arena, args, ceil_div(args.rows, rows_.parts()), args.channels);
          return Part{band, {arena, band.tile_rows(), k_}, {arena, k_ + 1}};
        })) {}

  void run() const {
    strips_.run([&](Index, Index begin, Index end) {
      decoder_.pack(begin * kStrip<Real>, lesser(end * kStrip<Real>, args_.channels));
    });
    rows_.run([&](Index part, Index begin, Index end) { sweep_rows(parts_[part], begin, end); });
    *args_.rr = 0;
    for (Index part = 0; part < rows_.parts(); ++part) {
      *args_.rr += parts_[part].band.rr();
      parts_[part].band.add_to_zr(part == 0);
      if (part) parts_[0].zz.merge(parts_[part].zz);
    }
    parts_[0].zz.write(args_.zz);
  }

 private:
  void sweep_rows(Part& part, Index begin, Index end) const {
    auto& [band, z, zz] = part;
    band.move_to(decoder_, 0, args_.channels);
    band.clear();
    zz.clear();
    z.set_ones(band.tile_rows());
    for (Index first = begin; first < end; first += band.tile_rows()) {
      const Index rows = lesser(band.tile_rows(), end - first);
      band.load(first, rows, args_.tied * k_ + band.absorbing_work());
      args_.tied ? band.project(z) : copy_rows(z, given_z<Real>(args_, first), rows, k_);
      band.absorb(z, &zz);
      if (needs_rw_product(args_)) {
        band.project_residual(rw_rows<Real>(args_, first), z);
      } else if (args_.rw) {
        copy_rows(rw_rows<Real>(args_, first), z, rows, k_);
      }
    }
    band.finish();
  }

  const Sweep& args_;
  Index k_;
  Partition strips_, rows_;
  PackedDecoder<Real> decoder_;
  Part* parts_;
};

template <class Sweeper>
Index sweep_by(const Sweep& args, const Context& context) {
  Arena arena(context.workspace);
  const Sweeper sweeper(arena, args, context);
  if (!arena.only_measuring()) sweeper.run();
  return arena.bytes();
}

Index sweep(const Sweep& args, const Context& context) {
  constexpr Index kMostWeights = kL2Bytes / 8;  // where W and Z'R fill the cache in float32
  return with_dtype(args.dtype, [&](auto data) {
    using Data = decltype(data);
    return args.latents * args.channels > kMostWeights ? sweep_by<WideSweeper<Data>>(args, context)
                                                       : sweep_by<RowSweeper<Data>>(args, context);
  });
}

}  // namespace
}  // namespace odin
