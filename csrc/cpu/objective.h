// The ODIN objective and its gradient, on one thread's share of a batch.
//
// The penalty needs the whole batch's latents, so a share is taken in two halves. `encode` keeps
// the encoder's activations for all its rows. `learn` then takes each tile through the decoder and
// all the way back, so the decoder's activations never leave the cache.
#pragma once

#include "penalty.h"

namespace odin {
namespace {

// What all threads read.
template <class Real>
struct Autoencoder {
  Index m, k;
  const Dense<Real>*encoder, *decoder;
  Dense<Real> readers, patterns;
  Matrix<Real> input_scale, latent_gain, output_gain, masks;

  Autoencoder(Arena& arena, const Train& args)
      : m(args.encoder.layers[0].inputs),
        k(args.decoder.layers[0].inputs),
        encoder(take_layers<Real>(arena, args.encoder, kByInput, kBothWays)),
        decoder(take_layers<Real>(arena, args.decoder, kBothWays, kBothWays)),
        readers(arena, fixed(m, k, args.path.readers), kByInput),
        patterns(arena, fixed(k, m, args.path.patterns), kBothWays),
        input_scale(take_row<Real>(arena, args.path.input_scale, m)),
        latent_gain(take_row<Real>(arena, args.path.latent_gain, k)),
        output_gain(take_row<Real>(arena, args.path.output_gain, m)),
        masks(take_tile<Real>(arena, args.prefixes.count, k)) {
    const Real* given = static_cast<const Real*>(args.prefixes.masks);
    for (Index p = 0; masks.data && p < args.prefixes.count; ++p) {
      __builtin_memcpy(masks[p], given + p * k, k * sizeof(Real));
    }
  }

  static Layer fixed(Index inputs, Index outputs, const void* weight) {
    return {inputs, outputs, Activation::kNone, {const_cast<void*>(weight), nullptr, nullptr}, {}};
  }
};

template <class Real>
class Share {
 public:
  static constexpr Index kTileRows = 64;

  Share(Arena& arena, const Train& args, const Autoencoder<Real>& model, Index begin, Index end)
      : encoder(arena, args.encoder, model.encoder, end - begin, kTileRows),
        decoder(arena, args.decoder, model.decoder, kTileRows, kTileRows),
        gram(arena, model.k + 1),
        penalty(arena, args.penalty, model.k, args.batch, kTileRows),
        args_(args),
        model_(model),
        begin_(begin),
        rows_(end - begin),
        x_(take_tile<Real>(arena, rows_, model.m)),
        z_(take_tile<Real>(arena, rows_, model.k + 1)),
        change_(take_tile<Real>(arena, rows_, model.k)),
        masked_(take_tile<Real>(arena, kTileRows, model.k)),
        grad_decoding_(take_tile<Real>(arena, kTileRows, model.m)),
        grad_z_(take_tile<Real>(arena, kTileRows, model.k)),
        grad_clamped_(take_tile<Real>(arena, kTileRows, model.k)) {}

  void encode(Index step) {
    indices_ = args_.indices + step * args_.batch + begin_;
    choices_ = args_.choices + step * args_.batch + begin_;
    for (Index first = 0; first < rows_; first += kTileRows) {
      const Index rows = lesser(kTileRows, rows_ - first);
      gather(first, rows);
      // The next tile's rows lie all over the table. After a step's last come the next step's.
      if (first + rows < rows_) {
        prefetch(indices_ + first + rows, lesser(kTileRows, rows_ - first - rows));
      } else if (step + 1 < args_.steps) {
        prefetch(indices_ + args_.batch, lesser(kTileRows, rows_));
      }
      find_latents(first, rows);
    }
    gram.clear();
    if (args_.penalty.weight) gram.add(z_.data, z_.stride, rows_);
  }

  // After `penalty` has measured the batch. Returns the sum of these rows' own terms.
  double learn() const {
    double total = 0;
    for (Index first = 0; first < rows_; first += kTileRows) {
      const Index rows = lesser(kTileRows, rows_ - first);
      total += decode(first, rows);
      back_to_latents(first, rows);
      total += pull_anchors(first, rows);
      if (args_.penalty.weight) penalty.add_gradient(grad_z_, z_.at(first, 0), rows);
      total += back_through_encoder(first, rows);
    }
    return total;
  }

  Tape<Real> encoder, decoder;
  GramSum gram;
  PairPenalty<Real> penalty;

 private:
  const Real* row_of_table(Index index) const {
    return static_cast<const Real*>(args_.table) + index * (model_.m + args_.anchors.count);
  }

  // The hardware follows a long row by itself, once it has started.
  void prefetch(const Index* indices, Index count) const {
    const Index bytes = lesser(model_.m * sizeof(Real), 4 * kCacheLine);
    for (Index r = 0; r < count; ++r) {
      const std::uintptr_t row = address_of(row_of_table(indices[r]));
      for (Index at = 0; at < bytes; at += kCacheLine) Lookahead::prefetch(row + at);
    }
  }

  void gather(Index first, Index rows) const {
    const Real *scale = model_.input_scale.data, reach = Real(args_.path.reach);
    for (Index r = first; r < first + rows; ++r) {
      const Real* from = row_of_table(indices_[r]);
      Real *x = x_[r], *input = encoder.input(r).data;
      for_vectors<Real>(model_.m, [&](Index c, auto part) {
        const Vector<Real> value = load(from + c, part);
        store(x + c, value);
        store(input + c, clamped<Real>(value * load(scale + c), reach));
      });
    }
  }

  void find_latents(Index first, Index rows) const {
    const Matrix<Real> z = z_.at(first, 0), change = change_.at(first, 0);
    const Matrix<Real> raw = encoder.forward(first, rows), gain = model_.latent_gain;
    model_.readers.apply(z, x_.at(first, 0), rows);
    for_tile<Real>(rows, model_.k, [=](Index r, Index c) {
      const Vector<Real> moved = load(gain[r] + c) * load(raw[r] + c);
      store(change[r] + c, moved);
      store(z[r] + c, load(z[r] + c) + moved);
    });
    for (Index r = 0; r < rows; ++r) z[r][model_.k] = 1;
  }

  // Decodes each row's prefix, and leaves the gradient of that decoding and of the network's part.
  double decode(Index first, Index rows) const {
    const Matrix<Real> input = decoder.input(0), upstream = decoder.upstream();
    const Real reach = Real(args_.path.reach), *gain = model_.output_gain.data;
    for_tile<Real>(rows, model_.k, [&](Index r, Index c) {
      const Vector<Real> kept = load(z_[first + r] + c) * load(mask(first + r) + c);
      store(masked_[r] + c, kept);
      store(input[r] + c, clamped<Real>(kept, reach));
    });
    const Matrix<Real> raw = decoder.forward(0, rows), linear = grad_decoding_;
    model_.patterns.apply(linear, masked_, rows);
    const Index m = model_.m;
    const Real per_row = Real(2.0 / args_.batch);
    Vector<Real> total = {};
    for (Index r = 0; r < rows; ++r) {
      const Real weight = static_cast<const Real*>(args_.prefixes.weights)[choices_[first + r]];
      const Real* x = x_[first + r];
      for (Index c = 0; c < m; c += kLanes<Real>) {
        // The linear path is nearly exact, so x comes off it before the small correction is added.
        const Vector<Real> miss =
            load(linear[r] + c) - load(x + c) + load(gain + c) * load(raw[r] + c);
        total += weight * miss * miss;
        store(linear[r] + c, per_row * weight * miss);
        store(upstream[r] + c, per_row * weight * miss * load(gain + c));
      }
    }
    return sum_lanes<Real>(total);
  }

  void back_to_latents(Index first, Index rows) const {
    decoder.backward(0, rows, first == 0, grad_clamped_);
    model_.patterns.pass_back(grad_z_, grad_decoding_, rows);
    const Matrix<Real> input = decoder.input(0);
    for_tile<Real>(rows, model_.k, [&](Index r, Index c) {
      const auto is_within_reach = load(input[r] + c) == load(masked_[r] + c);
      const Vector<Real> bent = is_within_reach ? load(grad_clamped_[r] + c) : Vector<Real>{};
      store(grad_z_[r] + c, (load(grad_z_[r] + c) + bent) * load(mask(first + r) + c));
    });
  }

  double pull_anchors(Index first, Index rows) const {
    const Index count = args_.anchors.count, k = model_.k;
    const Real* mixing = static_cast<const Real*>(args_.anchors.mixing);
    const Real per_row = Real(2.0 / args_.batch);
    double total = 0;
    for (Index a = 0; a < count; ++a) {
      const Real weight = static_cast<const Real*>(args_.anchors.weights)[a];
      for (Index r = 0; r < rows; ++r) {
        const Real target = row_of_table(indices_[first + r])[model_.m + a];
        if (!__builtin_isfinite(target)) continue;
        Real miss = -target;
        for (Index i = 0; i < k; ++i) miss += z_[first + r][i] * mixing[i * count + a];
        for (Index i = 0; i < k; ++i) {
          grad_z_[r][i] += per_row * weight * miss * mixing[i * count + a];
        }
        total += weight * miss * miss;
      }
    }
    return total;
  }

  // Returns the tether's term, which joins the gradient here.
  double back_through_encoder(Index first, Index rows) const {
    const Matrix<Real> upstream = encoder.upstream(), gain = model_.latent_gain;
    const Real tether = Real(2 * args_.tether / args_.batch);
    Vector<Real> squares = {};
    for_tile<Real>(rows, model_.k, [&](Index r, Index c) {
      const Vector<Real> change = load(change_[first + r] + c);
      squares += change * change;
      store(upstream[r] + c, load(gain[r] + c) * (load(grad_z_[r] + c) + tether * change));
    });
    encoder.backward(first, rows, first == 0, {});
    return args_.tether * sum_lanes<Real>(squares);
  }

  const Real* mask(Index row) const { return model_.masks[choices_[row]]; }

  const Train& args_;
  const Autoencoder<Real>& model_;
  Index begin_, rows_;
  const Index *indices_ = nullptr, *choices_ = nullptr;
  Matrix<Real> x_, z_, change_;                                  // for all the rows
  Matrix<Real> masked_, grad_decoding_, grad_z_, grad_clamped_;  // for one tile
};

}  // namespace
}  // namespace odin
