// Random matrices for the kernels' tests, with gaps between the rows that no kernel may read or write.
#pragma once

#include <gtest/gtest.h>

#include <bit>
#include <cmath>
#include <limits>
#include <random>
#include <vector>

#include "kernels/cpu/kernels.h"

namespace drover::kernels::cpu {

class TestMatrix {
 public:
  // Values lie in [-1, 1). The gaps, one of which comes first and spoils the alignment, hold NaN.
  TestMatrix(int64_t rows, int64_t columns, Element element, std::mt19937& random)
      : halves_((gap + rows * (columns + gap)) * halves_in(element), not_a_number),
        view_{halves_.data() + gap * halves_in(element), element, rows, columns, columns + gap} {
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t column = 0; column < columns; ++column) set(row, column, std::ldexp(random() >> 8, -23) - 1);
    }
  }
  TestMatrix(const TestMatrix&) = delete;
  TestMatrix& operator=(const TestMatrix&) = delete;

  const Matrix& view() const { return view_; }

  double at(int64_t row, int64_t column) const {
    const uint16_t* const halves = address(row, column);
    const uint32_t bits = view_.element == Element::f32 ? halves[1] << 16 | halves[0] : halves[0] << 16;
    return std::bit_cast<float>(bits);
  }

  void set(int64_t row, int64_t column, double value) {
    const auto bits = std::bit_cast<uint32_t>(static_cast<float>(value));
    uint16_t* halves = address(row, column);
    if (view_.element == Element::f32) *halves++ = bits & 0xFFFF;
    *halves = bits >> 16;
  }

  // Row by row.
  std::vector<double> values() const {
    std::vector<double> all;
    for (int64_t row = 0; row < view_.rows; ++row) {
      for (int64_t column = 0; column < view_.columns; ++column) all.push_back(at(row, column));
    }
    return all;
  }

  // Within `tolerance`, plus one rounding if the elements are bf16; and the gaps are untouched.
  testing::AssertionResult is_near(const std::vector<double>& expected, double tolerance) const {
    const double rounding = view_.element == Element::bf16 ? 0x1p-8 : 0;
    for (int64_t row = 0; row < view_.rows; ++row) {
      if (!std::isnan(at(row, -1)) || !std::isnan(at(row, view_.columns))) {
        return testing::AssertionFailure() << "written outside row " << row;
      }
      for (int64_t column = 0; column < view_.columns; ++column) {
        const double wanted = expected[row * view_.columns + column];
        if (std::abs(at(row, column) - wanted) <= tolerance + rounding * std::abs(wanted)) continue;
        return testing::AssertionFailure() << at(row, column) << " at " << row << ", " << column << ", not " << wanted;
      }
    }
    return testing::AssertionSuccess();
  }

 private:
  static constexpr int64_t gap = 3;
  static constexpr uint16_t not_a_number = 0x7FC0;

  static int64_t halves_in(Element element) { return element == Element::f32 ? 2 : 1; }
  uint16_t* address(int64_t row, int64_t column) const {
    return static_cast<uint16_t*>(view_.data) + (row * view_.stride + column) * halves_in(view_.element);
  }

  std::vector<uint16_t> halves_;
  Matrix view_;
};

// Runs each test once for every SIMD target.
class OnEachTarget : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override { use_simd_target(GetParam()); }
  void TearDown() override { use_simd_target(simd_targets().front()); }
};

}  // namespace drover::kernels::cpu
