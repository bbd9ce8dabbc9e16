// Rotary position embeddings.
#pragma once

#include "model/layers/forward_context.h"

namespace drover::model {

// How a RopeSpec's frequencies came about, for a file format that derives them again.
struct RopeOrigin {
  enum class Scaling { none, linear, yarn, by_pair };

  double theta = 0;
  Scaling scaling = Scaling::none;
  double factor = 1;
  int64_t trained_positions = 0;
  bool has_usual_ramp = true;  // YaRN's runs from 32 turns to 1, between whole pairs.

  bool operator==(const RopeOrigin&) const = default;
};

struct RopeSpec {
  std::vector<float> inverse_frequencies;  // One for each pair of features that rotates, from the head's start.
  float magnitude = 1;                     // Multiplies cos and sin.
  // LongRoPE: a document that reaches position `long_from` has these frequencies throughout. Empty without it.
  std::vector<float> long_inverse_frequencies;
  int64_t long_from = 0;
  bool is_interleaved = false;  // A pair is two neighbours, and not one feature of each half.
  // Queries are multiplied by 1 + query_growth x log(1 + floor(position / query_period)).
  float query_growth = 0;
  int64_t query_period = 1;
  RopeOrigin origin;
  // With images: the column of ForwardContext::grid_positions that each pair follows. Empty for one axis.
  std::vector<int64_t> axes;
  bool is_split_by_axis = false;  // Each half of a head has the pairs of one axis, as two halves of its own.

  bool pairs_are_halves() const { return !is_interleaved && !is_split_by_axis; }

  bool operator==(const RopeSpec&) const = default;
};

// For the context's tokens. Layers with the same RopeSpec object share one table.
const ops::RopeTable& rope_table(const ForwardContext& context, const RopeSpec& rope);

// These work in place, and are their own backward passes with `inverse`. All pairs end up as halves, which
// changes no product of a query and a key.
void rotate_heads(const ForwardContext& context, const RopeSpec& rope, const at::Tensor& x, int64_t head_dim,
                  bool inverse);
void scale_queries(const ForwardContext& context, const RopeSpec& rope, const at::Tensor& q);

}  // namespace drover::model
