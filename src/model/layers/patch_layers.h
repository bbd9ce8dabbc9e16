// The small layers at both ends of a vision tower: between pixels and its blocks, and between those and the text model.
//
// Unlike a block's layers, they may change the number of rows and columns, take any type, and are whole on every
// tensor-parallel rank. Each rank must be given a share of the gradient, and the shares are summed.
#pragma once

#include "model/layers/layer.h"
#include "model/layers/norm.h"

namespace drover::model {

// A convolution whose stride is its kernel. Its input has a patch's pixels in each row, as [y, x, RGB].
struct PatchConvSpec {
  std::string name;
  int64_t outputs = 0;
  int64_t patch_size = 0;
  int64_t frames = 0;  // Of a 3-D convolution, which gets the image that many times. 0 for a 2-D one.

  std::unique_ptr<Layer> build(const Scope& scope) const;
  bool operator==(const PatchConvSpec&) const = default;
};

struct PatchLinearSpec {
  std::string name;
  int64_t inputs = 0;
  int64_t outputs = 0;
  bool bias = false;

  std::unique_ptr<Layer> build(const Scope& scope) const;
  bool operator==(const PatchLinearSpec&) const = default;
};

struct PatchNormSpec {
  NormSpec norm;
  int64_t width = 0;

  std::unique_ptr<Layer> build(const Scope& scope) const;
  bool operator==(const PatchNormSpec&) const = default;
};

struct PatchActivationSpec {
  kernels::Activation function = kernels::Activation::gelu;

  std::unique_ptr<Layer> build(const Scope& scope) const;
  bool operator==(const PatchActivationSpec&) const = default;
};

// Makes one row of each block of patches: by laying them side by side, or as their sum times a factor.
struct PatchMergeSpec {
  int64_t patches = 1;
  std::optional<double> sum_factor;

  std::unique_ptr<Layer> build(const Scope& scope) const;
  bool operator==(const PatchMergeSpec&) const = default;
};

// (x - mean) x scale, with a stored buffer for each.
struct StandardiseSpec {
  std::string mean_name, scale_name;
  int64_t width = 0;

  std::unique_ptr<Layer> build(const Scope& scope) const;
  bool operator==(const StandardiseSpec&) const = default;
};

}  // namespace drover::model
