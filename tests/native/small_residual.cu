// Measures both CUDA sweeps on float32 data whose residual is 1e-4 of the signal.
//
//   small_residual rows channels latents decay imbalance
//
// Latent i has a spread of decay^i. Where Z is given, its column i is also imbalance^i times
// larger, and that of W as much smaller; give a power of two. Each line has a sweep's relative
// errors in |R|^2, Z'R and R W.
#include "card.h"
#include "cuda/one_read_sweep.cuh"
#include "cuda/tensor/sweep.cuh"

using namespace harness;

namespace {

struct Data {
  Index rows, n, k;
  Values x, z, weight;  // each holds float32 values
};

double length(const Values& values) {
  return std::sqrt(oracle::product(values, values, 1, values.size(), 1)[0]);
}

Data nearly_low_rank(Index rows, Index n, Index k, double decay) {
  std::mt19937 random(1);
  std::normal_distribution<double> normal;
  Values z(rows * k), weight(n * k);
  for (Index at = 0; at < rows * k; ++at) z[at] = normal(random) * std::pow(decay, at % k);
  for (double& value : weight) value = normal(random);
  for (Index i = 0; i < k; ++i) {
    for (Index l = 0; l <= i; ++l) {  // Gram-Schmidt
      double overlap = 0;
      for (Index c = 0; c < n; ++c) overlap += weight[c * k + i] * weight[c * k + l];
      for (Index c = 0; c < n; ++c) {
        double& value = weight[c * k + i];
        value = l < i ? value - overlap * weight[c * k + l] : value / std::sqrt(overlap);
      }
    }
  }
  Values x = oracle::residual(Values(rows * n), z, weight, rows, n, k);
  const double noise = 1e-4 * length(x) / std::sqrt(x.size());
  for (double& value : x) value = noise * normal(random) - value;
  for (Values* values : {&x, &z, &weight}) {
    for (double& value : *values) value = float(value);
  }
  return {rows, n, k, x, z, weight};
}

double relative_error(Values got, const Values& wanted) {
  got.resize(wanted.size());
  for (std::size_t i = 0; i < got.size(); ++i) got[i] -= wanted[i];
  return length(got) / length(wanted);
}

void measure(const char* name, Kernel<Sweep> sweep, const Data& data, bool tied) {
  const Index rows = data.rows, n = data.n, k = data.k;
  const Machine machine = card(nullptr);
  const auto on_card = [&](const Values& values) {
    const Buffer<float> buffer(machine, values.size());
    std::copy(values.begin(), values.end(), buffer.data());
    return buffer;
  };
  const Buffer<float> x = on_card(data.x), z = on_card(data.z), weight = on_card(data.weight);
  const Buffer<float> rw(machine, rows * k);
  const Buffer<double> rr(machine, 1), zr(machine, (k + 1) * n), zz(machine, (k + 1) * (k + 1));
  call(machine, sweep,
       Sweep{{DType::kFloat32, rows, n, k},
             tied,
             true,
             1,
             x.data(),
             n,
             1,
             z.data(),
             weight.data(),
             nullptr,
             rr.data(),
             zr.data(),
             zz.data(),
             tied ? nullptr : rw.data()});

  const Values latents = tied ? oracle::product(data.x, data.weight, rows, n, k) : data.z;
  const Values residual = oracle::residual(data.x, latents, data.weight, rows, n, k);
  std::printf("%s %s %.1e %.1e", name, tied ? "tied" : "given",
              relative_error(rr.values(), {std::pow(length(residual), 2)}),
              relative_error(zr.values(), oracle::product(latents, residual, k, rows, n, true)));
  // Tied, R W is what rounding leaves of zero.
  if (!tied) {
    std::printf(" %.1e",
                relative_error(rw.values(), oracle::product(residual, data.weight, rows, n, k)));
  }
  std::printf("\n");
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 6) return 2;
  Data data = nearly_low_rank(atol(argv[1]), atol(argv[2]), atol(argv[3]), atof(argv[4]));
  for (bool tied : {true, false}) {
    const Problem problem{DType::kFloat32, data.rows, data.n, data.k};
    if (odin::cuda::fits_one_read<float>(problem))
      measure("one-read", odin::cuda::one_read_sweep<float>, data, tied);
    measure("tensor", odin::cuda::tensor_sweep, data, tied);
    const auto factor = [&](std::size_t at) { return std::pow(atof(argv[5]), at % data.k); };
    for (std::size_t at = 0; at < data.z.size(); ++at) data.z[at] *= factor(at);
    for (std::size_t at = 0; at < data.weight.size(); ++at) data.weight[at] /= factor(at);
  }
}
