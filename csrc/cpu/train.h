// Many training steps in one parallel region: about 6 operations a weight and row.
//
// The threads meet three times a step: when all rows are encoded, when all gradients are known,
// and when Adam has moved the weights. A batch is cut into shares, and gradients are added in the
// order of the shares, so the bits do not depend on which thread does what.
#pragma once

#include "forward.h"
#include "objective.h"

namespace odin {
namespace {

// A dead unit's moments decay into denormals, which are a hundred times slower. The mode that
// flushes them belongs to a thread, and torch's own kernels use these threads afterwards.
class FlushDenormals {
 public:
  FlushDenormals() { set(before_ | kFlush); }
  ~FlushDenormals() { set(before_); }

 private:
#if defined(__x86_64__)
  static constexpr std::uint64_t kFlush = 0x8040;  // results, and operands
  static std::uint64_t get() { return __builtin_ia32_stmxcsr(); }
  static void set(std::uint64_t mode) { __builtin_ia32_ldmxcsr(unsigned(mode)); }
#elif defined(__aarch64__)
  static constexpr std::uint64_t kFlush = 1 << 24;
  static std::uint64_t get() {
    std::uint64_t mode;
    asm volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
  }
  static void set(std::uint64_t mode) { asm volatile("msr fpcr, %0" : : "r"(mode)); }
#else
  static constexpr std::uint64_t kFlush = 0;
  static std::uint64_t get() { return 0; }
  static void set(std::uint64_t) {}
#endif
  const std::uint64_t before_ = get();
};

template <class Real>
class Trainer {
 public:
  Trainer(Arena& arena, const Train& args, int threads)
      : args_(args),
        model_(arena, args),
        threads_(threads),
        parts_(count_parts(args, threads)),
        shares_(take_each<Share<Real>>(arena, parts_,
                                       [&](Index part) {
                                         return Share<Real>(arena, args, model_, edge(part),
                                                            edge(part + 1));
                                       })),
        losses_(arena.take<double>(parts_)) {}

  void run() const {
#pragma omp parallel num_threads(threads_) if (parts_ > 1)
    {
      const FlushDenormals mode;
      for (Index step = 0; step < args_.steps; ++step) {
#pragma omp for schedule(static, 1)
        for (Index part = 0; part < parts_; ++part) shares_[part].encode(step);
#pragma omp for schedule(static, 1)
        for (Index part = 0; part < parts_; ++part) learn(part);
#pragma omp for schedule(static, 1)
        for (Index part = 0; part < parts_; ++part) update(part, step);
      }
    }
  }

 private:
  // Each share has a gradient of its own for Adam to read, which a few rows would not repay.
  static Index count_parts(const Train& args, int threads) {
    constexpr Index kFewestRows = 48, kWorthAThread = 1 << 18;
    const Index work = args.batch * (multiply_adds(args.encoder) + multiply_adds(args.decoder));
    return clamp(lesser(args.batch / kFewestRows, work / kWorthAThread), 1, threads);
  }

  Index edge(Index part) const {
    return lesser(args_.batch, round_up(args_.batch * part / parts_, kRowBlock));
  }

  // Every share works out the penalty for itself, which is quicker than meeting once more.
  void learn(Index part) const {
    const auto gram = [&](Index i, Index l) {
      double sum = 0;
      for (Index other = 0; other < parts_; ++other) sum += shares_[other].gram.upper_row(i)[l];
      return sum;
    };
    const double penalty = args_.penalty.weight ? shares_[part].penalty.measure(gram) : 0;
    losses_[part] = shares_[part].learn() / args_.batch + (part == 0 ? penalty : 0);
  }

  // The parts take turns at the bands of all the layers.
  void update(Index part, Index step) const {
    const AdamStep<Real> adam(args_.adam, args_.rates[step], args_.first_step + step);
    Index band = 0;
    const auto update_network = [&](const Dense<Real>* layers, Index depth, auto tape) {
      for (Index l = 0; l < depth; ++l) {
        for (Index first = 0; first < layers[l].layer.outputs; first += Dense<Real>::kBand) {
          if (band++ % parts_ == part) update_band(adam, layers[l], first, tape, l);
        }
      }
    };
    update_network(model_.encoder, args_.encoder.depth, &Share<Real>::encoder);
    update_network(model_.decoder, args_.decoder.depth, &Share<Real>::decoder);
    if (part > 0) return;
    shares_[0].penalty.keep_average();
    args_.losses[step] = 0;
    for (Index other = 0; other < parts_; ++other) args_.losses[step] += losses_[other];
  }

  void update_band(const AdamStep<Real> adam, const Dense<Real>& dense, Index first,
                   Tape<Real> Share<Real>::* tape, Index l) const {
    using Record = typename Tape<Real>::Record;
    const auto summed = [&](Matrix<Real> Record::* gradient, Index row, Index column) {
      Vector<Real> sum = {};
      for (Index part = 0; part < parts_; ++part) {
        sum += load(((shares_[part].*tape).record(l).*gradient)[row] + column);
      }
      return sum;
    };
    const Layer& layer = dense.layer;
    const Index count = lesser(Dense<Real>::kBand, layer.outputs - first);
    for (Index o = first; o < first + count; ++o) {
      adam.apply(layer.weight, o * layer.inputs, layer.inputs,
                 [&](Index c) { return summed(&Record::grad_weight, o, c); });
    }
    adam.apply(layer.bias, first, count,
               [&](Index c) { return summed(&Record::grad_bias, 0, first + c); });
    dense.pack(first);
    __builtin_memcpy(dense.bias.data + first, static_cast<const Real*>(layer.bias.values) + first,
                     count * sizeof(Real));
  }

  const Train& args_;
  const Autoencoder<Real> model_;
  int threads_;  // the team stays whole, as in Partition
  Index parts_;
  Share<Real>* shares_;
  double* losses_;
};

template <class Real>
Index train_as(const Train& args, const Context& context) {
  Arena arena(context.workspace);
  const Trainer<Real> trainer(arena, args, context.threads);
  if (!arena.only_measuring()) trainer.run();
  return arena.bytes();
}

Index train(const Train& args, const Context& context) {
  return (args.dtype == DType::kFloat32 ? train_as<float> : train_as<double>)(args, context);
}

}  // namespace
}  // namespace odin
