// Products against loops in double precision.
#include "kernels/cpu/product_paths.h"
#include "test_matrix.h"

namespace drover::kernels::cpu {
namespace {

struct Shape {
  int64_t rows, columns, depth;
};

// What the three matrices are made of.
struct Types {
  Element operands, out;
};

using Multiply = void (*)(const Matrix&, const Matrix&, const Matrix&, const ProductOptions&);

void check(Multiply multiply, Shape shape, Types types, ProductOptions options, bool with_bias) {
  const auto [rows, columns, depth] = shape;
  std::mt19937 random(rows + columns + depth);
  const TestMatrix a(options.transpose_a ? depth : rows, options.transpose_a ? rows : depth, types.operands, random);
  const TestMatrix b(options.transpose_b ? columns : depth, options.transpose_b ? depth : columns, types.operands,
                     random);
  const TestMatrix bias(1, columns, Element::f32, random);
  TestMatrix out(rows, columns, types.out, random);
  if (with_bias) options.bias = static_cast<const float*>(bias.view().data);

  const std::vector<double> left = a.values();
  const std::vector<double> right = b.values();
  std::vector<double> expected;
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t column = 0; column < columns; ++column) {
      double sum = 0;
      for (int64_t step = 0; step < depth; ++step) {
        sum += left[options.transpose_a ? step * rows + row : row * depth + step] *
               right[options.transpose_b ? column * depth + step : step * columns + column];
      }
      expected.push_back(options.scale * sum + (with_bias ? bias.at(0, column) : 0) +
                         (options.accumulate ? out.at(row, column) : 0));
      if (!options.accumulate) out.set(row, column, std::numeric_limits<double>::quiet_NaN());
    }
  }
  multiply(a.view(), b.view(), out.view(), options);
  EXPECT_TRUE(out.is_near(expected, 1e-6 + 1e-7 * depth))
      << rows << " x " << columns << " x " << depth << ", transposed " << options.transpose_a << options.transpose_b
      << ", accumulate " << options.accumulate << ", bias " << with_bias << ", types "
      << static_cast<int>(types.operands) << static_cast<int>(types.out);
}

// Every pair of transposes, with the sets of options that `variants` has bits for: accumulate, bias and scale.
void check_forms(Multiply multiply, Shape shape, Types types, std::initializer_list<int> variants) {
  for (const int transposes : {0, 1, 2, 3}) {
    for (const int variant : variants) {
      const ProductOptions options{.transpose_a = (transposes & 1) != 0,
                                   .transpose_b = (transposes & 2) != 0,
                                   .accumulate = (variant & 1) != 0,
                                   .scale = (variant & 4) != 0 ? -0.75F : 1};
      check(multiply, shape, types, options, (variant & 2) != 0);
    }
  }
}

constexpr Types all_types[] = {
    {Element::f32, Element::f32}, {Element::bf16, Element::f32}, {Element::bf16, Element::bf16}};

using Product = OnEachTarget;
INSTANTIATE_TEST_SUITE_P(Targets, Product, testing::ValuesIn(simd_targets()));

TEST_P(Product, MatchesLoopsWithEveryOption) {
  for (const Shape shape :
       {Shape{1, 1, 1}, {1, 37, 70}, {3, 261, 19}, {8, 5, 64}, {33, 18, 21}, {20, 1, 9}, {20, 9, 1}}) {
    for (const Types types : all_types) check_forms(product, shape, types, {0, 1, 2, 3, 4, 5, 6, 7});
  }
}

TEST_P(Product, TakesEmptyMatrices) {
  for (const Shape shape : {Shape{0, 4, 4}, {4, 0, 4}, {4, 4, 0}, {20, 4, 0}}) {
    for (const Types types : all_types) check_forms(product, shape, types, {0, 1, 2, 7});
  }
}

TEST_P(Product, SharesFewRowsAmongThreads) {
  for (const Types types : all_types) check_forms(product, {2, 531, 70}, types, {7});
}

TEST(LargeProduct, CrossesPanelEdges) {
  for (const Shape shape : {Shape{2051, 5, 7}, {19, 2051, 3}, {19, 5, 2051}, {17, 1027, 1}}) {
    for (const Types types : all_types) check_forms(product, shape, types, {0, 7});
  }
  check(product, {17, 1027, 1029}, {Element::bf16, Element::bf16}, {.transpose_b = true, .accumulate = true}, true);
}

TEST(LargeProduct, ReadsARepeatedRow) {
  std::vector<float> row = {1, 2};
  std::vector<float> weights = {3, 4};
  std::vector<float> out(40);
  product({row.data(), Element::f32, 40, 2, 0}, {weights.data(), Element::f32, 2, 1, 1},
          {out.data(), Element::f32, 40, 1, 1}, {});
  EXPECT_EQ(out, std::vector<float>(40, 11));
}

// `product` leaves this path out on some processors.
TEST(PrimitiveProduct, MatchesLoopsOrLeavesTheOutputAlone) {
  const Multiply multiply = [](const Matrix& a, const Matrix& b, const Matrix& out, const ProductOptions& options) {
    if (!try_primitive_product(a, b, out, options)) product(a, b, out, options);
  };
  for (const Types types : all_types) check_forms(multiply, {33, 18, 21}, types, {0, 1, 2, 3, 4, 5, 6, 7});
}

}  // namespace
}  // namespace drover::kernels::cpu
