// A linear layer: one or more of the table's matrices multiplied as one, each with its LoRA matrices if it has any.
#pragma once

#include "layers/lora.h"

namespace drover {

class Linear {
 public:
  // `scale` multiplies the result of a layer without biases.
  Linear(const ParameterTable& table, const std::vector<std::string>& modules, float scale = 1);

  // [tokens, in] to [tokens, out], in the compute type.
  at::Tensor forward(const Pass& pass, const at::Tensor& x) const;
  void forward(const Pass& pass, const at::Tensor& x, const at::Tensor& out) const;
  // Adds to the gradients of what is trained, and returns the gradient of `x`.
  at::Tensor backward(const Pass& pass, const at::Tensor& x, const at::Tensor& out_grad) const;
  void backward(const Pass& pass, const at::Tensor& x, const at::Tensor& out_grad, const at::Tensor& x_grad) const;

  // For a caller that multiplies several layers' matrices at once: [out, in], or undefined if there is more to the base
  // product than that. The next two then do the rest of each pass.
  at::Tensor bare_matrix(const Pass& pass) const;
  void add_adapters(const Pass& pass, const at::Tensor& x, const at::Tensor& out) const;
  void finish_backward(const Pass& pass, const at::Tensor& x, const at::Tensor& out_grad,
                       const at::Tensor& x_grad) const;

  int64_t outputs() const { return parts_.back().first_column + parts_.back().columns; }

 private:
  struct Part {
    int64_t first_column;
    int64_t columns;
    kernels::Quantisation quantisation;
    std::optional<LoraAdapter> adapter;

    bool is_plain() const { return quantisation == kernels::Quantisation::none; }
    at::Tensor of(const at::Tensor& out) const { return out.narrow(1, first_column, columns); }
  };

  bool is_used_as_stored(const Pass& pass) const {
    return !pass.qat.is_on() && std::ranges::all_of(parts_, &Part::is_plain);
  }
  at::Tensor matrix(const Pass& pass, const at::Tensor& x) const;

  std::vector<Part> parts_;
  std::vector<ParameterId> weights_;
  std::vector<ParameterId> biases_;  // Empty, or one for each part.
  float scale_;
  bool gives_partial_sums_ = false;  // Tensor-parallel ranks add up their results, so one adds the bias.
};

}  // namespace drover
