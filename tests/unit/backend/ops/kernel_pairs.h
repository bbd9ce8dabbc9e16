// Runs one chunk of work through the reference and the fused kernels, and compares every tensor that it made.
#pragma once

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/Parallel.h>
#include <ATen/ops/full.h>
#include <gtest/gtest.h>

#include <cmath>
#include <functional>
#include <limits>
#include <vector>

#include "backend/kernels/cpu/kernels.h"
#include "backend/ops/cpu_operations.h"

namespace drover::ops {

constexpr float not_a_number = std::numeric_limits<float>::quiet_NaN();

// Makes the same tensors on every run. Each lies in a margin of NaN, which spoils its alignment and shows any read or
// write outside it.
class Tensors {
 public:
  // For results: all NaN, and a column slice.
  at::Tensor blank(int64_t rows, int64_t columns, at::ScalarType type = at::kFloat) {
    made_.push_back(at::full({rows, columns + 2 * margin}, not_a_number, type));
    return made_.back().narrow(1, margin, columns);
  }

  // Values lie in [-bound, bound].
  at::Tensor matrix(int64_t rows, int64_t columns, at::ScalarType type = at::kFloat, double bound = 1) {
    return blank(rows, columns, type).uniform_(-bound, bound, random_);
  }

  at::Tensor contiguous(at::IntArrayRef sizes, at::ScalarType type = at::kFloat) {
    return matrix(1, c10::multiply_integers(sizes), type).view(sizes);
  }

  at::Tensor integers(int64_t count, int64_t least, int64_t end, at::ScalarType type) {
    return at::full({count}, 0, type).random_(least, end, random_);
  }

  Dropout dropout(int64_t tokens, float probability) {
    return {probability, 0x9ABCDEF1, integers(tokens, INT32_MIN, INT32_MAX, at::kInt)};
  }

  const std::vector<at::Tensor>& made() const { return made_; }

 private:
  static constexpr int64_t margin = 3;
  at::Generator random_ = at::detail::createCPUGenerator(1);
  std::vector<at::Tensor> made_;
};

// As shares of a tensor's largest value. bf16 elements may also round to neighbouring values.
struct Tolerance {
  double fp32 = 2e-6;
  double bf16 = fp32;
};

inline bool same_bits(const at::Tensor& a, const at::Tensor& b) { return a.view(at::kShort).equal(b.view(at::kShort)); }

inline testing::AssertionResult is_close(const at::Tensor& actual, const at::Tensor& expected, Tolerance tolerance) {
  if (expected.numel() == 0) return testing::AssertionSuccess();
  const bool bf16 = expected.scalar_type() == at::kBFloat16;
  const at::Tensor got = actual.to(at::kDouble).flatten();
  const at::Tensor wanted = expected.to(at::kDouble).flatten();
  const double slack = wanted.nan_to_num(0, 0, 0).abs().max().item<double>() * (bf16 ? tolerance.bf16 : tolerance.fp32);
  const at::Tensor wrong = got.isclose(wanted, bf16 ? 0x1p-7 : 0, slack, /*equal_nan=*/true).logical_not().nonzero();
  if (wrong.numel() == 0) return testing::AssertionSuccess();
  const auto first = wrong[0].item<int64_t>();
  return testing::AssertionFailure() << wrong.numel() << " elements differ; element " << first << " of "
                                     << expected.sizes() << " is " << got[first].item<double>() << ", not "
                                     << wanted[first].item<double>();
}

using Work = std::function<void(const Operations&, Tensors&)>;

inline std::vector<at::Tensor> tensors_after(const Work& work, const Operations& operations) {
  Tensors tensors;
  work(operations, tensors);
  return tensors.made();
}

// Ends on the best target, which is the default.
inline void on_each_target(const std::function<void(const Operations&)>& check) {
  at::set_num_threads(2);
  const std::vector<std::string> targets = kernels::cpu::simd_targets();
  for (auto target = targets.rbegin(); target != targets.rend(); ++target) {
    SCOPED_TRACE(*target);
    kernels::cpu::use_simd_target(*target);
    check(*make_cpu_operations());
  }
}

// Inputs are compared too, so a fused kernel that spoils one fails. So does one whose second run gives other bits.
inline void expect_forms_agree(const Work& work, Tolerance tolerance = {}) {
  const std::vector<at::Tensor> expected = tensors_after(work, Operations());
  on_each_target([&](const Operations& fused) {
    const std::vector<at::Tensor> first = tensors_after(work, fused);
    const std::vector<at::Tensor> second = tensors_after(work, fused);
    for (size_t index = 0; index < expected.size(); ++index) {
      if (!same_bits(first[index], expected[index])) {
        EXPECT_TRUE(is_close(first[index], expected[index], tolerance)) << "tensor " << index;
      }
      EXPECT_TRUE(same_bits(first[index], second[index])) << "tensor " << index;
    }
  });
}

}  // namespace drover::ops
