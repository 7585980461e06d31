// Runs the CPU's own kernels on exactly sized, poisoned buffers. The training step's gradient is
// compared with the slope of its own loss, and the others with plain loops.
#pragma once

#include "../../csrc/bumps.h"
#include "../../csrc/complete.h"
#include "../../csrc/filter.h"
#include "../../csrc/gram.h"
#include "../../csrc/ridges.h"
#include "harness.h"
#include "networks.h"

namespace harness {

struct NetworkCase {
  Index rows, m, hidden, k, anchors;
};

template <class Real>
class NetworkCheck {
 public:
  NetworkCheck(const Machine& machine, NetworkCase shape) : machine_(machine), case_(shape) {}

  int run() {
    evaluates();
    filters();
    completes();
    sums_bumps();
    tabulates_bumps();
    finds_the_farthest();
    solves_ridges();
    if (trained({3}) != trained({1, 2})) fail("cutting a run in two changed it");
    if (sizeof(Real) == 8) descends();
    return failures_;
  }

 private:
  static constexpr DType kDType = sizeof(Real) == 8 ? DType::kFloat64 : DType::kFloat32;
  static constexpr Index kMostSteps = 3;
  static constexpr double kBeta1 = 0.5;

  void evaluates() {
    const auto [rows, m, hidden, k, anchors] = case_;
    const Layer layers[] = {layer(m, hidden, Activation::kTanh), layer(hidden, k)};
    const float* x = random<float>(rows * m);
    const Real *offset = random<Real>(m), *gain = random<Real>(m);
    const Buffer<Real> out(machine_, rows * k);
    const Buffer<double> squares(machine_, rows);
    for (const bool by_columns : {false, true}) {
      const Index row_stride = by_columns ? 1 : m, channel_stride = by_columns ? rows : 1;
      call(machine_, machine_.backend->forward,
           Forward{kDType,
                   {layers, 2},
                   rows,
                   x,
                   DType::kFloat32,
                   row_stride,
                   channel_stride,
                   false,
                   offset,
                   gain,
                   INFINITY,
                   out.data(),
                   kDType,
                   squares.data()});
      for (Index r = 0; r < rows; ++r) {
        Values values(m);
        for (Index c = 0; c < m; ++c) {
          values[c] = (double(x[r * row_stride + c * channel_stride]) - offset[c]) * gain[c];
        }
        expect("squares", squares.data()[r], oracle::product(values, values, 1, m, 1)[0]);
        values = through(layers[1], through(layers[0], values));
        for (Index i = 0; i < k; ++i) expect("forward", out.data()[r * k + i], values[i]);
      }
    }
  }

  // Every other stretch of 70 channels, standardised, and then a window of k.
  void filters() {
    const Index rows = case_.rows, m = case_.m, k = case_.k, n = m + (m - 1) / 70 * 70;
    const Real *x = random<Real>(rows * n), *weights = random<Real>(k * m);
    std::vector<Index> kept(m), firsts(m);
    for (Index c = 0; c < m; ++c) kept[c] = c + c / 70 * 70, firsts[c] = std::max<Index>(c - 1, 0);
    const Buffer<Real> out(machine_, rows * m);
    call(machine_, machine_.backend->filter,
         Filter{kDType, rows, m, x, n, kept.data(), true, k, firsts.data(), weights, out.data()});
    for (Index r = 0; r < rows; ++r) {
      double mean = 0, variance = 0;
      for (Index c : kept) mean += double(x[r * n + c]) / m;
      for (Index c : kept) variance += std::pow(x[r * n + c] - mean, 2) / m;
      for (Index j = 0; j < m; ++j) {
        const auto at = [&](Index c) { return c < m ? x[r * n + kept[c]] - mean : 0; };
        double sum = weights[j] * at(firsts[j]);
        for (Index t = 1; t < k; ++t)
          sum += weights[t * m + j] * (at(firsts[j] + t) - at(firsts[j]));
        expect("filter", out.data()[r * m + j], variance ? sum / std::sqrt(variance) : 0);
      }
    }
  }

  // On k axes, with a gap in every third value. The scores must solve their normal equations.
  void completes() {
    const auto [rows, m, hidden, k, anchors] = case_;
    Real *x = random<Real>(rows * m), *weights = random<Real>(rows * m);
    for (Index i = 0; i < rows * m; ++i) weights[i] = i % 3 == 1 ? 0 : std::fabs(weights[i]);
    const Real *mean = random<Real>(m), *axes = random<Real>(k * m, 1 / std::sqrt(m));
    const Real *is_used = constant<Real>(m, 1), *priors = constant<Real>(k, 0.5);
    const Buffer<Real> scores(machine_, rows * k), resolved(machine_, rows * k);
    const Buffer<Real> out(machine_, rows * m);
    const Buffer<Index> observed(machine_, rows);
    constexpr double kTypical = 8;
    call(machine_, machine_.backend->complete,
         Complete{kDType, rows, m, k, x, m, weights, m, is_used, kTypical, mean, axes, priors,
                  scores.data(), resolved.data(), observed.data(), out.data()});
    for (Index r = 0; r < rows; ++r) {
      const Real* s = scores.data() + r * k;
      Values pulls(k);
      for (Index c = 0; c < m; ++c) {
        double left = x[r * m + c] - mean[c];
        for (Index i = 0; i < k; ++i) left -= s[i] * axes[i * m + c];
        for (Index i = 0; i < k; ++i) pulls[i] += axes[i * m + c] * weights[r * m + c] * left;
        if (!std::isfinite(out.data()[r * m + c])) fail("a completed value was not written");
      }
      for (Index i = 0; i < k; ++i) expect("complete", priors[i] * s[i], pulls[i] / kTypical);
    }
    const Buffer<Real> again(machine_, rows * m);
    call(machine_, machine_.backend->complete,
         Complete{kDType, rows, m, k, x, m, weights, m, is_used, kTypical, mean, axes, priors,
                  scores.data(), nullptr, observed.data(), again.data()});
    for (Index e = 0; e < rows * m; ++e) {
      if (again.data()[e] != out.data()[e]) fail("known scores gave another completion");
    }
  }

  // Of k inputs that are a column short of their rows, about m centres.
  void sums_bumps() {
    const auto [rows, m, hidden, k, anchors] = case_;
    const double *x = random<double>(rows * (k + 1)), *scales = random<double>(k, 0.5);
    const double *centres = random<double>(m * k, 0.3), *heights = random<double>(hidden * m);
    const double limit = 1, reach = 1.5;
    const Buffer<double> out(machine_, rows * hidden);
    call(machine_, machine_.backend->bumps,
         Bumps{rows, k, m, hidden, x, k + 1, scales, limit, centres, heights, reach, out.data()});
    for (Index r = 0; r < rows; ++r) {
      Values bumps(m);
      double nearest = reach;
      for (Index c = 0; c < m; ++c) {
        double square = 0;
        for (Index i = 0; i < k; ++i) {
          const double point = std::clamp(x[r * (k + 1) + i] * scales[i], -limit, limit);
          square += std::pow(point - centres[c * k + i], 2);
        }
        nearest = std::min(nearest, std::sqrt(square));
        bumps[c] = (1 + std::sqrt(square)) * std::exp(-std::sqrt(square));
      }
      const double fade = std::pow(1 - std::pow(nearest / reach, 4), 2);
      for (Index o = 0; o < hidden; ++o) {
        double sum = 0;
        for (Index c = 0; c < m; ++c) sum += heights[o * m + c] * bumps[c];
        expect("bumps", out.data()[r * hidden + o], fade * sum, 1e-11);
      }
    }
  }

  static double distance(const double* a, const double* b, Index inputs) {
    double square = 0;
    for (Index i = 0; i < inputs; ++i) square += std::pow(a[i] - b[i], 2);
    return std::sqrt(square);
  }

  void tabulates_bumps() {
    const auto [rows, m, hidden, k, anchors] = case_;
    const auto fold = [&] { return double(random_() % 3); };
    const double *points = random<double>(rows * k), *folds = filled<double>(rows, fold);
    const double *centres = random<double>(m * k), *centres_folds = filled<double>(m, fold);
    const Buffer<double> table(machine_, rows * m), nearest(machine_, rows);
    call(machine_, machine_.backend->bump_table,
         BumpTable{rows, k, m, points, folds, 1e6, centres, centres_folds, 2, table.data(),
                   nearest.data()});
    for (Index r = 0; r < rows; ++r) {
      double least = INFINITY;
      for (Index c = 0; c < m; ++c) {
        const double apart = distance(points + r * k, centres + c * k, k);
        expect("a bump", table.data()[r * m + c], (1 + apart) * std::exp(-apart), 1e-11);
        least = std::min(least, apart + 2 * (folds[r] == centres_folds[c]));
      }
      expect("the nearest", nearest.data()[r], least, 1e-11);
    }
  }

  void finds_the_farthest() {
    const auto [rows, m, hidden, k, anchors] = case_;
    const double* points = random<double>(m * k);
    Index* chosen = filled<Index>(hidden, [] { return 0; });
    call(machine_, machine_.backend->farthest, Farthest{m, k, points, 1, hidden, chosen});
    Values apart(m, INFINITY);
    for (Index next = 1; next < hidden; ++next) {
      for (Index r = 0; r < m; ++r) {
        apart[r] = std::min(apart[r], distance(points + r * k, points + chosen[next - 1] * k, k));
      }
      expect("the farthest", chosen[next],
             std::max_element(apart.begin(), apart.end()) - apart.begin(), 0);
    }
  }

  // Of the Gram matrix of m channels and a 1, for k targets.
  void solves_ridges() {
    const auto [rows, m, hidden, k, anchors] = case_;
    const Real* x = random<Real>(rows * m);
    const Index size = m + 1, count = 3;
    const double *offset = random<double>(m), *pulls = random<double>(size * k);
    const Buffer<double> gram(machine_, size * size), out(machine_, size * count * k);
    call(machine_, machine_.backend->gram, Gram{kDType, rows, m, x, m, 1, offset, 2, gram.data()});
    const auto y = [&, m = m](Index r, Index c) {
      return c < m ? 2 * (x[r * m + c] - offset[c]) : 1;
    };
    for (Index at = 0; at < size * size; at += 7) {
      double sum = 0;
      for (Index r = 0; r < rows; ++r) sum += y(r, at / size) * y(r, at % size);
      expect("the Gram matrix", gram.data()[at], sum, 1e-10);
    }

    Index place = 0;
    const double* identity = filled<double>(size * size, [&] { return place++ % (size + 1) == 0; });
    const double ridges[count] = {1, 3, 10};
    call(machine_, machine_.backend->ridges,
         Ridges{1, count, size, k, gram.data(), identity, ridges, pulls, out.data()});
    const Values product = oracle::product(gram.values(), out.values(), size, size, count * k);
    for (Index at = 0; at < size * count * k; ++at) {
      expect("a normal equation", product[at] + ridges[at / k % count] * out.data()[at],
             pulls[at / (count * k) * k + at % k], 1e-9);
    }
  }

  static Values through(const Layer& layer, const Values& inputs) {
    const Real *weight = values_of(layer.weight), *bias = values_of(layer.bias);
    const Values matrix(weight, weight + layer.outputs * layer.inputs);
    Values out = oracle::product(matrix, inputs, layer.outputs, layer.inputs, 1);
    for (Index o = 0; o < layer.outputs; ++o) {
      out[o] =
          layer.activation == Activation::kTanh ? std::tanh(out[o] + bias[o]) : out[o] + bias[o];
    }
    return out;
  }

  // The losses of all the steps, when each call takes so many.
  Values trained(std::initializer_list<Index> counts) {
    Train args = problem(/*rate=*/0.01, /*momentum=*/0.9);
    const double* losses = args.losses;
    for (const Index count : counts) {
      args.steps = count;
      call(machine_, machine_.backend->train, args);
      args.first_step += count, args.rates += count, args.losses += count;
      args.indices += count * args.batch, args.choices += count * args.batch;
    }
    return {losses, losses + kMostSteps};
  }

  void descends() {
    const Train args = problem(/*rate=*/0, /*momentum=*/0);
    const auto loss = [&] { return call(machine_, machine_.backend->train, args), *args.losses; };
    loss();
    Values gradients;
    for (const Layer& layer : layers_) gradients.push_back(*mean_of(layer.weight) / (1 - kBeta1));
    for (int l = 0; l < 4; ++l) {
      constexpr double kNudge = 1e-5;
      Real& weight = *values_of(layers_[l].weight);
      const double above = (weight += kNudge, loss()), below = (weight -= 2 * kNudge, loss());
      weight += kNudge;
      expect("gradient", gradients[l], (above - below) / (2 * kNudge), 1e-6);
    }
  }

  Train problem(double rate, double momentum) {
    const auto [rows, m, hidden, k, anchors] = case_;
    random_.seed(1);
    layers_[0] = layer(m, hidden, Activation::kSilu), layers_[1] = layer(hidden, k);
    layers_[2] = layer(k, hidden, Activation::kTanh), layers_[3] = layer(hidden, m);
    Real* table = random<Real>(rows * (m + anchors));
    if (anchors) table[m] = NAN;
    const auto below = [&](Index bound) {
      return filled<Index>(kMostSteps * case_.rows, [&] { return random_() % bound; });
    };
    const auto some = [&](Index count) { return random<Real>(count, 0.3); };
    return {kDType,
            {layers_, 2},
            {layers_ + 2, 2},
            {some(k * m), some(m * k), some(m), some(k), some(m), /*reach=*/2},
            {2, some(2 * k), constant<Real>(2, 0.1)},
            /*tether=*/0.3,
            {anchors, some(k * anchors), constant<Real>(anchors, 0.5)},
            {2, true, true, momentum, 1e-14, 1e-100, constant<Real>(k, 1),
             constant<double>((k + 1) * (k + 1), 0)},
            {kBeta1, 0.999, 1e-8, 0},
            /*first_step=*/0,
            /*steps=*/1,
            rows,
            table,
            below(rows),
            below(2),
            constant<double>(kMostSteps, rate),
            constant<double>(kMostSteps, NAN)};
  }

  Layer layer(Index inputs, Index outputs, Activation activation = Activation::kNone) {
    const auto parameter = [&](Index count) {
      return Parameter{random<Real>(count, 1 / std::sqrt(inputs)), constant<Real>(count, 0),
                       constant<Real>(count, 0)};
    };
    return {inputs, outputs, activation, parameter(outputs * inputs), parameter(outputs)};
  }

  static Real* values_of(Parameter parameter) { return static_cast<Real*>(parameter.values); }
  static Real* mean_of(Parameter parameter) { return static_cast<Real*>(parameter.mean); }

  template <class T, class Next>
  T* filled(Index count, Next next) {
    T* data = static_cast<T*>(kept_.emplace_back(machine_.allocate(count * sizeof(T))).get());
    for (Index i = 0; i < count; ++i) data[i] = T(next());
    return data;
  }
  template <class T>
  T* constant(Index count, double value) {
    return filled<T>(count, [=] { return value; });
  }
  template <class T>
  T* random(Index count, double size = 1) {
    return filled<T>(count, [&] { return size * std::normal_distribution<float>()(random_); });
  }

  void expect(const char* what, double got, double wanted,
              double tolerance = sizeof(Real) == 8 ? 1e-12 : 1e-4) {
    if (std::fabs(got - wanted) <= tolerance * (1 + std::fabs(wanted))) return;  // false for NaN
    fail(std::string(what) + " is " + std::to_string(got) + ", not " + std::to_string(wanted));
  }

  void fail(const std::string& message) {
    std::printf("FAILED %s, %ld rows: %s\n", machine_.backend->name, long(case_.rows),
                message.c_str());
    ++failures_;
  }

  const Machine& machine_;
  NetworkCase case_;
  Layer layers_[4];
  std::vector<std::shared_ptr<void>> kept_;
  std::mt19937 random_;
  int failures_ = 0;
};

// Each argument is a case, written dtype:rows:channels:hidden:latents:anchors.
inline int run_network_cases(const Machine& machine, int argc, char** argv) {
  int failures = 0;
  for (int i = 1; i < argc; ++i) {
    long code, rows, m, hidden, k, anchors;
    const char* form = "%ld:%ld:%ld:%ld:%ld:%ld";
    if (std::sscanf(argv[i], form, &code, &rows, &m, &hidden, &k, &anchors) != 6) {
      return std::printf("cannot read the case %s\n", argv[i]), 1;
    }
    const NetworkCase shape{rows, m, hidden, k, anchors};
    failures += DType(code) == DType::kFloat64 ? NetworkCheck<double>(machine, shape).run()
                                               : NetworkCheck<float>(machine, shape).run();
  }
  std::printf("%s: %d cases, %d failures\n", machine.backend->name, argc - 1, failures);
  return failures != 0;
}

}  // namespace harness
