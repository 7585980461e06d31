// Runs a backend's kernels on exactly sized, poisoned buffers and compares them with the oracle.
#pragma once

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <memory>
#include <random>
#include <string>
#include <type_traits>

#include "half.h"
#include "oracle.h"

namespace harness {

using namespace odin;
using oracle::Values;

// Where the kernels run: plain memory, the host shim, or a real GPU.
struct Machine {
  const Backend* backend;
  std::function<std::shared_ptr<void>(Index bytes)> allocate;
  std::function<void()> wait;
  std::function<void(int run)> before_run;
  void* stream = nullptr;
};

template <class T>
class Buffer {
 public:
  // `skew` elements come first, to knock the rest off its alignment.
  Buffer(const Machine& machine, Index count, Index skew = 0)
      : memory_(machine.allocate((count + skew) * sizeof(T))),
        data_(static_cast<T*>(memory_.get()) + skew),
        count_(count) {
    if (count) std::memset(static_cast<void*>(data_), 0xff, count * sizeof(T));  // NaN
  }
  T* data() const { return data_; }
  Values values() const { return Values(data_, data_ + count_); }

 private:
  std::shared_ptr<void> memory_;
  T* data_;
  Index count_;
};

template <class Args>
void call(const Machine& machine, Kernel<Args> kernel, const Args& args) {
  constexpr int kThreads = 3;
  const Buffer<char> workspace(machine, kernel(args, {nullptr, kThreads, 0, machine.stream}));
  kernel(args, {workspace.data(), kThreads, 0, machine.stream});
  machine.wait();
}

struct Case {
  Index rows, n, k;
  bool plain;    // no bias, no ReLU, no scale
  bool awkward;  // unaligned pointers and strided data
};

template <class Data>
class Check {
  using Real = std::conditional_t<std::is_same_v<Data, double>, double, float>;

 public:
  Check(const Machine& machine, DType dtype, Case shape)
      : machine_(machine), case_(shape), problem_{dtype, shape.rows, shape.n, shape.k} {}

  // The number of failures. Every result must match the oracle, and repeat bit for bit.
  int run() {
    Values first_results;
    const int runs = std::getenv("CHECK_ONCE") ? 1 : 2;
    for (int run = 0; run < runs; ++run) {
      machine_.before_run(run);
      random_.seed(1);
      first_results.swap(results_);
      decodings();
      if (machine_.backend->can_sweep(problem_)) {
        errors(/*tied=*/false);
        errors(/*tied=*/true);
        products();
      }
    }
    if (runs > 1 && results_ != first_results) fail("a second run gave other bits");
    return failures_;
  }

 private:
  void decodings() {
    const auto [rows, n, k, plain, awkward] = case_;
    const auto z = random<Real>(rows * k), weight = random<Real>(n * k), bias = random<Real>(n);
    const oracle::Model model{
        rows, n, k, z.values(), weight.values(), plain ? Values(n) : bias.values()};
    const Buffer<Data> out(machine_, k * rows * n, awkward);
    const Buffer<Real> gram(machine_, k * k), orth_loss(machine_, 1);
    call(machine_, machine_.backend->decode,
         Decode{problem_, !plain, z.data(), weight.data(), optional(bias), out.data(), gram.data(),
                orth_loss.data()});
    Values expected = model.decodings();
    for (double& value : expected) value = plain ? value : std::max(value, 0.0);
    expect("decodings", out.values(), expected, sizeof(Data) == 2 ? 4e-3 : kTolerance);
    expect("gram", gram.values(), model.gram());
    expect("orth_loss", orth_loss.values(), {model.orth_loss()});

    const Index row_stride = n + awkward;
    const auto upstream = random<Data>(k * rows * row_stride, awkward);
    const auto grad_gram = random<Real>(k * k), grad_orth = random<Real>(1);
    const Buffer<Real> grad_z(machine_, rows * k), grad_weight(machine_, n * k),
        grad_bias(machine_, n);
    call(machine_, machine_.backend->decode_backward,
         DecodeBackward{problem_, z.data(), weight.data(), gram.data(), optional(out),
                        upstream.data(), rows * row_stride, row_stride, optional(grad_gram),
                        grad_orth.data(), grad_z.data(), grad_weight.data(), optional(grad_bias)});
    for (Index at = 0; at < k * rows * n; ++at) {
      const bool open = plain || float(out.data()[at]) > 0;
      expected[at] = open ? double(upstream.data()[at / n * row_stride + at % n]) : 0;
    }
    const auto grad =
        model.backward(expected, plain ? Values(k * k) : grad_gram.values(), *grad_orth.data());
    expect("decode grad_z", grad_z.values(), grad.z);
    expect("decode grad_weight", grad_weight.values(), grad.weight);
    if (!plain) expect("decode grad_bias", grad_bias.values(), grad.bias);
  }

  struct Swept {
    Values x;  // centred and scaled
    Buffer<Real> z, weight, rw;
    Buffer<double> rr, zr, zz;
  };

  Swept sweep(bool tied, bool subtract, bool with_rw) {
    const auto [rows, n, k, plain, awkward] = case_;
    const auto x = random<Data>(rows * n, awkward);
    const auto offset = random<Real>(n);
    const bool by_columns = awkward && tied;
    const Index row_stride = by_columns ? 1 : n, channel_stride = by_columns ? rows : 1;
    const double scale = plain ? 1 : 0.5;
    Swept swept{Values(rows * n),
                random<Real>(rows * k),
                random<Real>(n * k),
                {machine_, rows * k},
                {machine_, 1},
                {machine_, (k + 1) * n},
                {machine_, (k + 1) * (k + 1)}};
    call(machine_, machine_.backend->sweep,
         Sweep{problem_, tied, subtract, scale, x.data(), row_stride, channel_stride,
               tied ? nullptr : swept.z.data(), swept.weight.data(), optional(offset),
               swept.rr.data(), swept.zr.data(), swept.zz.data(),
               with_rw ? swept.rw.data() : nullptr});
    for (Index at = 0; at < rows * n; ++at) {
      const double value = x.data()[at / n * row_stride + at % n * channel_stride];
      swept.x[at] = scale * (value - (plain ? 0 : offset.data()[at % n]));
    }
    return swept;
  }

  void errors(bool tied) {
    const auto [rows, n, k, plain, awkward] = case_;
    const Swept swept = sweep(tied, true, !tied || !plain);
    const Values weight = swept.weight.values();
    const Values z = tied ? oracle::product(swept.x, weight, rows, n, k) : swept.z.values();
    const oracle::Model model{rows, n, k, z, weight, Values(n)};
    const double orth_weight = tied ? 0.25 : 0;
    if (tied && !plain) {
      const Values residual = oracle::residual(swept.x, z, weight, rows, n, k);
      expect("tied RW", swept.rw.values(), oracle::product(residual, weight, rows, n, k));
    }

    const Buffer<double> ww(machine_, k * k);
    const Buffer<Real> errors(machine_, k), loss(machine_, 1);
    call(machine_, machine_.backend->errors,
         Errors{problem_, orth_weight, swept.weight.data(), swept.rr.data(), swept.zr.data(),
                swept.zz.data(), ww.data(), errors.data(), loss.data()});
    const auto grad_errors = random<Real>(k), grad_loss = random<Real>(1);
    const Buffer<Real> grad_z(machine_, rows * k), grad_weight(machine_, n * k),
        grad_bias(machine_, n);
    call(machine_, machine_.backend->gradient,
         Gradient{problem_, tied, orth_weight, swept.z.data(), swept.weight.data(), swept.zr.data(),
                  swept.zz.data(), ww.data(), swept.rw.data(), grad_errors.data(), grad_loss.data(),
                  tied ? nullptr : grad_z.data(), grad_weight.data(),
                  tied ? nullptr : optional(grad_bias)});

    Values upstream = model.decodings(), expected(k);
    double expected_loss = orth_weight * model.orth_loss();
    for (Index at = 0; at < k * rows * n; ++at) {
      const Index j = at / (rows * n);
      const double miss = upstream[at] - swept.x[at % (rows * n)];
      expected[j] += miss * miss;
      expected_loss += miss * miss;
      upstream[at] = 2 * miss * (double(grad_errors.data()[j]) + *grad_loss.data());
    }
    expect("errors", errors.values(), expected);
    expect("loss", loss.values(), {expected_loss});
    auto grad = model.backward(upstream, Values(k * k), orth_weight * *grad_loss.data());
    if (tied) {
      const Values through_z = oracle::product(swept.x, grad.z, n, rows, k, true);
      for (Index at = 0; at < n * k; ++at) grad.weight[at] += through_z[at];
    } else {
      expect("grad_z", grad_z.values(), grad.z);
      if (!plain) expect("grad_bias", grad_bias.values(), grad.bias);
    }
    expect(tied ? "tied grad_weight" : "grad_weight", grad_weight.values(), grad.weight);
  }

  void products() {
    const auto [rows, n, k, plain, awkward] = case_;
    const Swept swept = sweep(true, false, !plain);
    const Values z = oracle::product(swept.x, swept.weight.values(), rows, n, k);
    const Values zr = swept.zr.values();
    expect("Z'X", {zr.begin(), zr.begin() + k * n}, oracle::product(z, swept.x, k, rows, n, true));
    expect("|X|^2", swept.rr.values(), oracle::product(swept.x, swept.x, 1, rows * n, 1));
    if (plain) return;
    expect("XW", swept.rw.values(), z);
    expect("1'X", {zr.begin() + k * n, zr.end()},
           oracle::product(Values(rows, 1), swept.x, 1, rows, n));
  }

  template <class T>
  T* optional(const Buffer<T>& buffer) const {
    return case_.plain ? nullptr : buffer.data();
  }

  template <class T>
  Buffer<T> random(Index count, Index skew = 0) {
    Buffer<T> buffer(machine_, count, skew);
    for (Index i = 0; i < count; ++i)
      buffer.data()[i] = T(std::normal_distribution<float>()(random_));
    return buffer;
  }

  static constexpr double kTolerance = sizeof(Real) == 8 ? 1e-12 : 1e-4;

  void expect(const char* what, const Values& got, const Values& wanted,
              double tolerance = kTolerance) {
    results_.insert(results_.end(), got.begin(), got.end());
    double largest = 0;
    for (double value : wanted) largest = std::max(largest, std::fabs(value));
    for (std::size_t i = 0; i < wanted.size(); ++i) {
      if (std::fabs(got[i] - wanted[i]) <= tolerance * largest) continue;  // false for NaN
      return fail(std::string(what) + "[" + std::to_string(i) + "] is " + std::to_string(got[i]) +
                  ", not " + std::to_string(wanted[i]));
    }
  }

  void fail(const std::string& message) {
    std::printf("FAILED %s, dtype %d, %ld x %ld, k=%ld: %s\n", machine_.backend->name,
                int(problem_.dtype), long(case_.rows), long(case_.n), long(case_.k),
                message.c_str());
    ++failures_;
  }

  const Machine& machine_;
  Case case_;
  Problem problem_;
  std::mt19937 random_;
  Values results_;
  int failures_ = 0;
};

// Each argument is a case, written dtype:rows:channels:latents:plain:awkward.
inline int run_cases(const Machine& machine, int argc, char** argv) {
  int failures = 0;
  for (int i = 1; i < argc; ++i) {
    long rows, n, k;
    int code, plain, awkward;
    if (std::sscanf(argv[i], "%d:%ld:%ld:%ld:%d:%d", &code, &rows, &n, &k, &plain, &awkward) != 6) {
      return std::printf("cannot read the case %s\n", argv[i]), 1;
    }
    const Case shape{rows, n, k, plain != 0, awkward != 0};
    const DType dtype = DType(code);
    failures += dtype == DType::kFloat32    ? Check<float>(machine, dtype, shape).run()
                : dtype == DType::kFloat64  ? Check<double>(machine, dtype, shape).run()
                : dtype == DType::kBFloat16 ? Check<Half<8>>(machine, dtype, shape).run()
                                            : Check<Half<5>>(machine, dtype, shape).run();
  }
  std::printf("%s: %d cases, %d failures\n", machine.backend->name, argc - 1, failures);
  return failures != 0;
}

inline std::shared_ptr<void> host_memory(Index bytes) { return {std::malloc(bytes), std::free}; }

}  // namespace harness
