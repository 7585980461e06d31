// The contract between Python and every backend: kernels over raw pointers.
//
// Notation: data X (N x n), latents Z (N x k), weight W (n x k), residual R = X - offset - Z W'.
// `Data` is the type a Problem names. `Real` is double for float64 data and float otherwise.
// Arrays are dense and row-major unless strides, counted in elements, stand beside them.
// Pointers marked "optional" may be null.
#pragma once

#include <cstdint>

namespace odin {

using Index = std::int64_t;

enum class DType { kFloat32, kFloat64, kBFloat16, kFloat16 };

struct Problem {
  DType dtype;
  Index rows;      // N >= 0
  Index channels;  // n >= 1
  Index latents;   // k >= 1
};

// decodings[j] = bias + Z[:, :j+1] W[:, :j+1]', with Z'Z and the squares above its diagonal.
struct Decode : Problem {
  bool relu;
  const void* z;       // Real (N, k)
  const void* weight;  // Real (n, k)
  const void* bias;    // Real (n), optional
  void* decodings;     // Data (k, N, n)
  void* gram;          // Real (k, k)
  void* orth_loss;     // Real
};

struct DecodeBackward : Problem {
  const void* z;               // Real (N, k)
  const void* weight;          // Real (n, k)
  const void* gram;            // Real (k, k)
  const void* activations;     // Data (k, N, n): the decodings after a ReLU, optional
  const void* grad_decodings;  // Data (k, N, n), each row dense
  Index plane_stride;
  Index row_stride;
  const void* grad_gram;       // Real (k, k), optional
  const void* grad_orth_loss;  // Real, optional
  void* grad_z;                // Real (N, k)
  void* grad_weight;           // Real (n, k)
  void* grad_bias;             // Real (n), optional
};

// One read of X that leaves all that the k errors and their gradients depend on. Z carries an
// extra column of ones, written Z1, so the same products also give the column sums.
struct Sweep : Problem {
  bool tied;      // Z = (X - offset) W instead of the given z
  bool subtract;  // when false R = X - offset, which is all that an eigensolver needs
  double scale;   // multiplies X and the offset; a power of two keeps squares in range for free
  const void* x;  // Data (N, n)
  Index row_stride;
  Index channel_stride;
  const void* z;       // Real (N, k), unless tied
  const void* weight;  // Real (n, k)
  const void* offset;  // Real (n), optional
  double* rr;          // |R|^2
  double* zr;          // Z1' R (k + 1, n); the last row means nothing without an offset
  double* zz;          // Z1' Z1 (k + 1, k + 1)
  void* rw;            // R W, Real (N, k), optional
};

// The k prefix errors from a sweep's moments, and their sum plus the orthogonality penalty.
struct Errors : Problem {
  double orth_weight;
  const void* weight;  // Real (n, k)
  const double* rr;
  const double* zr;
  const double* zz;
  double* ww;    // W'W (k, k)
  void* errors;  // Real (k)
  void* loss;    // Real, optional
};

// The gradient of `grad_errors . errors + grad_loss * loss`, from the moments alone.
struct Gradient : Problem {
  bool tied;
  double orth_weight;
  const void* z;       // Real (N, k), with grad_z
  const void* weight;  // Real (n, k)
  const double* zr;
  const double* zz;
  const double* ww;
  const void* rw;           // Real (N, k), with grad_z
  const void* grad_errors;  // Real (k), optional
  const void* grad_loss;    // Real, optional
  void* grad_z;             // Real (N, k), optional
  void* grad_weight;        // Real (n, k)
  void* grad_bias;          // Real (n), optional
};

struct Context {
  void* workspace;
  int threads;   // CPU
  int device;    // CUDA
  void* stream;  // CUDA
};

// Kernels allocate nothing. Each returns the bytes of workspace it needs, and runs only when
// `Context::workspace` is not null: ask first, then call again.
template <class Args>
using Kernel = Index (*)(const Args&, const Context&);

struct Forward;  // in networks.h
struct Train;
struct Filter;  // in filter.h
struct Bumps;   // in bumps.h, as are the next two
struct BumpTable;
struct Farthest;
struct Gram;      // in gram.h
struct Ridges;    // in ridges.h
struct Complete;  // in complete.h

struct Backend {
  const char* name;
  Kernel<Decode> decode;
  Kernel<DecodeBackward> decode_backward;
  Kernel<Sweep> sweep;
  Kernel<Errors> errors;
  Kernel<Gradient> gradient;
  bool (*can_sweep)(const Problem&);  // the other kernels take every shape
  // The rest are only for a CPU.
  Kernel<Forward> forward = nullptr;
  Kernel<Train> train = nullptr;
  Kernel<Filter> filter = nullptr;
  Kernel<Bumps> bumps = nullptr;
  Kernel<BumpTable> bump_table = nullptr;
  Kernel<Farthest> farthest = nullptr;
  Kernel<Gram> gram = nullptr;
  Kernel<Ridges> ridges = nullptr;
  Kernel<Complete> complete = nullptr;
};

}  // namespace odin
