// A linear layer: one or more of the table's matrices multiplied as one, each with its LoRA matrices if it has any.
#pragma once

#include "model/layers/lora.h"
#include "model/layers/scope.h"

namespace drover::model {

// With split outputs it is column-parallel, and with a split input row-parallel.
struct LinearSpec {
  std::vector<std::string> names;          // A module for each of `outputs`, or one whose matrix holds them all.
  std::vector<params::Dimension> outputs;  // They are side by side in the result.
  params::Dimension input;
  bool bias = false;
  std::optional<params::Initialiser> initialiser;  // Unset: the model's.
  float scale = 1;                                 // Multiplies the result of a layer without a bias.
  int64_t row_groups = 1;                          // These three are as in params::FileMapping.
  std::optional<params::FileMapping::Stack> stack;
  bool transposed_in_files = false;
  bool takes_lora = true;
  std::vector<int64_t> outputs_per_name;  // Where some of several modules hold more than one.
};

class Linear {
 public:
  Linear(const Scope& scope, const LinearSpec& spec);

  // [tokens, in] to [tokens, out], in the compute type.
  at::Tensor forward(const ForwardContext& context, const at::Tensor& x) const;
  at::Tensor forward(const Matmuls& matmuls, const at::Tensor& x) const;
  // Adds to the gradients of what is trained, and returns the gradient of `x`.
  at::Tensor backward(const ForwardContext& context, const at::Tensor& x, const at::Tensor& out_grad) const {
    return backward(Matmuls(context), x, out_grad);
  }
  at::Tensor backward(const Matmuls& matmuls, const at::Tensor& x, const at::Tensor& out_grad) const;

  int64_t outputs() const { return parts_.back().columns.end(); }
  std::vector<params::ParameterId> parameters() const;
  // Otherwise its matrix is dequantised or fake-quantised for each matmul.
  bool is_used_as_stored(const ForwardContext& context) const {
    return !context.qat.is_on() && std::ranges::all_of(parts_, &Part::is_plain);
  }

 private:
  friend class Dora;

  struct Part {
    Range columns;
    kernels::Quantisation quantisation;

    bool is_plain() const { return quantisation == kernels::Quantisation::none; }
    at::Tensor of(const at::Tensor& out) const { return out.narrow(1, columns.first, columns.count); }
  };

  at::Tensor matrix(const Matmuls& matmuls, const at::Tensor& x) const;
  at::Tensor copy_of_matrix(const ForwardContext& context, const at::Tensor& x) const;
  at::Tensor bias(const ForwardContext& context) const;
  // By the matrix and its LoRA matrices. The backward pass returns the gradient of `x`, and adds only to LoRA's.
  at::Tensor multiply(const Matmuls& matmuls, const at::Tensor& x, ops::MatmulOptions options) const;
  at::Tensor multiply_backward(const Matmuls& matmuls, const at::Tensor& x, const at::Tensor& out_grad) const;
  void add_own_gradients(const Matmuls& matmuls, const at::Tensor& x, const at::Tensor& out_grad) const;

  Lora lora_;
  std::vector<Part> parts_;
  std::vector<params::ParameterId> weights_;
  std::vector<params::ParameterId> biases_;  // Empty, or one for each part.
  float scale_;
  bool gives_partial_sums_;  // Tensor-parallel ranks add up their results, so one adds the bias.
};

}  // namespace drover::model
