// The contract for the two kernels that run dense networks. They exist only on the CPU: a GPU
// replays torch's own kernels as a graph. `kernels.h` explains the notation.
//
// Nothing about a model is fixed here. Every constant arrives as a field.
#pragma once

#include "kernels.h"

namespace odin {

enum class Activation { kNone, kSilu, kRelu, kTanh, kSigmoid };

// A tensor of Real, and Adam's two moments of its gradient, which only training needs.
struct Parameter {
  void* values;
  void* mean;
  void* square;
};

// activation(x weight' + bias)
struct Layer {
  Index inputs;
  Index outputs;
  Activation activation;
  Parameter weight;  // (outputs, inputs)
  Parameter bias;    // (outputs), optional outside training
};

struct Network {
  const Layer* layers;
  Index depth;  // >= 1
};

// out = network(clamp((x - offset) * gain)). No bit of a row's result depends on the other rows.
struct Forward {
  DType dtype;  // of Real: float32 or float64
  Network network;
  Index rows;
  const void* x;  // (rows, inputs)
  DType x_dtype;  // float32, or Real's
  Index row_stride;
  Index channel_stride;
  bool remove_mean;    // first subtract each row's own mean
  const void* offset;  // Real (inputs), optional
  const void* gain;    // Real (inputs), optional
  double reach;        // the clamp is to plus or minus this
  void* out;           // (rows, outputs)
  DType out_dtype;     // float32, or Real's
  double* squares;     // (rows): the squared length of the network's input, optional
};

// The linear model that the networks correct, on m channels:
//   z = x readers' + change,  change = latent_gain * encoder(clamp(x * input_scale))
//   decoding = z patterns' + output_gain * decoder(clamp(z))
struct Path {
  const void* readers;      // Real (k, m)
  const void* patterns;     // Real (m, k)
  const void* input_scale;  // Real (m)
  const void* latent_gain;  // Real (k)
  const void* output_gain;  // Real (m)
  double reach;
};

// A row's error counts `weights[p]` times when it is decoded from z * masks[p].
struct Prefixes {
  Index count;
  const void* masks;    // Real (count, k)
  const void* weights;  // Real (count)
};

// The weighted squared errors of z mixing against the targets that are finite.
struct Anchors {
  Index count;
  const void* mixing;   // Real (k, count)
  const void* weights;  // Real (count)
};

// The squared similarities of all pairs of latents, from a moving average of their moments.
struct Penalty {
  double weight;  // 0 leaves the moments alone
  bool centred;
  bool normalised;
  double momentum;
  double relative_floor;  // under a latent's variance, as a share of its mean square
  double absolute_floor;
  const void* movable;  // Real (k): 0 for a latent that the penalty may not move, and otherwise 1
  double* moments;      // (k + 1, k + 1) decayed sums of Z1' Z1
};

struct Adam {
  double beta1;
  double beta2;
  double epsilon;
  double weight_decay;  // each step first shrinks the parameters by this times its rate
};

// Whole training steps, on the mean over a batch of each row's terms, plus the penalty. Parameters
// and moments are updated in place. Cutting a run into several calls changes no bit of it.
struct Train {
  DType dtype;  // of Real: float32 or float64
  Network encoder;
  Network decoder;
  Path path;
  Prefixes prefixes;
  double tether;  // the weight on |change|^2
  Anchors anchors;
  Penalty penalty;
  Adam adam;
  Index first_step;  // how many came before these
  Index steps;
  Index batch;           // >= 1
  const void* table;     // Real (any, m + anchors.count): channels, and then targets
  const Index* indices;  // (steps, batch) rows of the table
  const Index* choices;  // (steps, batch) prefixes
  const double* rates;   // (steps)
  double* losses;        // (steps)
};

}  // namespace odin
