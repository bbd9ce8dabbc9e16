// Each fused operation against its reference kernel, on every SIMD target of this machine.
#include <algorithm>
#include <bitset>

#include "backend/kernels/cpu/matmul_paths.h"
#include "backend/ops/kernel_pairs.h"
#include "backend/ops/raw_views.h"
#include "backend/ops/upload.h"

namespace drover::ops {
namespace {

using kernels::Activation;

constexpr at::ScalarType fp32 = at::kFloat;
constexpr at::ScalarType bf16 = at::kBFloat16;
constexpr float infinity = std::numeric_limits<float>::infinity();

struct Types {
  at::ScalarType in, out;
};
constexpr Types matmul_types[] = {{fp32, fp32}, {bf16, fp32}, {bf16, bf16}};
constexpr Types all_types[] = {{fp32, fp32}, {bf16, fp32}, {bf16, bf16}, {fp32, bf16}};

struct Shape {
  int64_t rows, columns, depth = 0;
};
// None, less than a vector, whole vectors, and enough for two threads.
constexpr Shape row_shapes[] = {{0, 5}, {1, 1}, {3, 7}, {2, 64}, {67, 531}};

testing::Message describe(Shape shape, Types types) {
  return testing::Message() << shape.rows << " x " << shape.columns << " x " << shape.depth << ", " << types.in
                            << " to " << types.out;
}

// Every pair of transposes and types, with each of `variants`, whose bits are: scale, bias, accumulate.
void check_matmuls(std::initializer_list<Shape> shapes, std::initializer_list<std::bitset<3>> variants) {
  for (const Shape shape : shapes) {
    for (const Types types : matmul_types) {
      for (const std::bitset<2> transposed : {0, 1, 2, 3}) {
        SCOPED_TRACE(describe(shape, types) << ", transposed " << transposed);
        expect_forms_agree([&](const Operations& ops, Tensors& make) {
          const auto operand = [&](int64_t rows, int64_t columns, bool turned) {
            return turned ? make.matrix(columns, rows, types.in).t() : make.matrix(rows, columns, types.in);
          };
          const at::Tensor a = operand(shape.rows, shape.depth, transposed[1]);
          const at::Tensor b = operand(shape.depth, shape.columns, transposed[0]);
          const at::Tensor bias = make.contiguous({shape.columns});
          for (const std::bitset<3> variant : variants) {
            const at::Tensor out = make.blank(shape.rows, shape.columns, types.out);
            if (variant[0]) out.copy_(bias.flip(0));
            ops.matmul(a, b, out, {variant[0], variant[2] ? -0.75F : 1, variant[1] ? bias : at::Tensor()});
          }
        });
      }
    }
  }
}

TEST(Matmul, TakesEveryOption) { check_matmuls({{1, 37, 70}, {3, 261, 19}, {33, 18, 21}}, {0, 1, 2, 3, 4, 5, 6, 7}); }

TEST(Matmul, TakesEmptyAndNarrowMatrices) {
  check_matmuls({{0, 4, 4}, {4, 0, 4}, {20, 4, 0}, {1, 1, 1}, {20, 1, 9}, {20, 9, 1}}, {0, 7});
}

TEST(Matmul, CrossesTheEdgesOfBlocksAndThreads) {
  check_matmuls({{2, 531, 70}, {531, 16, 67}, {19, 531, 67}, {19, 21, 531}}, {0, 7});
  check_matmuls({{2163, 65, 66}, {65, 1027, 66}, {65, 66, 1027}}, {7});
  check_matmuls({{19, 1747, 16}, {19, 50, 1154}, {19, 50, 1155}}, {0, 1, 7});
}

// Rows of bf16 are read in place only where they are aligned, which those of `Tensors` are not.
TEST(Matmul, TakesTheRowsOfGeneration) {
  check_matmuls({{1, 70, 128}, {4, 300, 64}, {5, 37, 70}, {32, 4200, 18}, {64, 50, 700}}, {0, 7});
}

// The terms leave some columns out. In the deepest matmul, they join the second stretch of the depth.
TEST(Matmul, AddsLowRankTerms) {
  for (const Shape shape : {Shape{2, 90, 33}, {30, 90, 33}, {75, 400, 1300}}) {
    for (const Types types : matmul_types) {
      SCOPED_TRACE(describe(shape, types));
      // With few rows, and with oneDNN, a bf16 result is rounded again after each term.
      expect_forms_agree(
          [&](const Operations& ops, Tensors& make) {
            const auto matrix = [&](int64_t rows, int64_t columns) { return make.matrix(rows, columns, types.in); };
            const at::Tensor a = matrix(shape.rows, shape.depth), b = matrix(shape.columns, shape.depth);
            const std::vector<LowRank> terms = {{matrix(shape.rows, 16).contiguous(), matrix(20, 16).t(), 0},
                                                {matrix(shape.rows, 3), matrix(3, shape.columns - 41), 37}};
            const at::Tensor bias = make.contiguous({shape.columns});
            ops.matmul(a, b.t(), make.blank(shape.rows, shape.columns, types.out),
                       {.scale = 0.5, .bias = bias, .low_rank = terms});
          },
          {.bf16 = 0x1p-8});
    }
  }
}

// One group is large enough for all threads, one is empty, and the others get a thread each.
TEST(GroupedMatmul, GivesEachGroupItsOwnMatrices) {
  std::vector<int32_t> ends = {150, 150};
  for (int32_t rows = 1; rows < 12; ++rows) ends.push_back(ends.back() + rows);
  const int64_t rows = ends.back(), count = std::ssize(ends);
  const RowGroups groups{upload(ends, at::kCPU)};
  for (const at::ScalarType type : {fp32, bf16}) {
    expect_forms_agree(
        [&](const Operations& ops, Tensors& make) {
          const auto matrices = [&](int64_t outputs, int64_t inputs, at::ScalarType of) {
            return make.matrix(count * (outputs + 1), inputs, of).unflatten(0, {count, -1}).narrow(1, 0, outputs);
          };
          const at::Tensor x = make.matrix(rows, 50, type), gradient = make.matrix(rows, 70, type),
                           weights = matrices(70, 50, type);
          const LowRank term{make.matrix(rows, 4, type), matrices(30, 4, type).mT(), 40};
          make.blank(rows, 70, type).copy_(ops.grouped_matmul(x, weights.mT(), groups, {.low_rank = {&term, 1}}));
          make.blank(rows, 50, type).copy_(ops.grouped_matmul(gradient, weights, groups, {.scale = 2}));
          ops.grouped_weight_gradient(gradient, x, groups, 0.5, matrices(70, 50, fp32));
        },
        {.bf16 = 0x1p-8});
  }
}

TEST(GatheredRows, AreSummed) {
  for (const at::ScalarType type : {fp32, bf16}) {
    expect_forms_agree([&](const Operations& ops, Tensors& make) {
      const at::Tensor x = make.matrix(9, 531, type), index = make.integers(67L * 3, -1, 9, at::kLong).view({67, 3});
      ops.sum_gathered_rows(x, index, make.blank(67, 531));
    });
  }
}

TEST(Activation, WeighsEachRow) {
  for (const at::ScalarType type : {fp32, bf16}) {
    expect_forms_agree([&](const Operations& ops, Tensors& make) {
      const at::Tensor x = make.matrix(67, 2L * 531, type, 4), gradient = make.matrix(67, 531, type),
                       weights = make.contiguous({67, 1});
      ops.weighted_activation_forward(x, Activation::silu, weights, make.blank(67, 531, type));
      ops.weighted_activation_backward(x, Activation::silu, weights, gradient, make.contiguous({67, 1}));
    });
  }
}

TEST(Matmul, TakesAlignedOperands) {
  for (const Types types : matmul_types) {
    for (const int64_t depth : {16, 70, 1154}) {
      SCOPED_TRACE(describe({19, 50, depth}, types));
      expect_forms_agree([&](const Operations& ops, Tensors& make) {
        const at::Tensor a = make.contiguous({19, depth}, types.in).clone(), b = make.matrix(depth, 50, types.in);
        ops.matmul(a, b, make.blank(19, 50, types.out), {});
      });
    }
  }
}

// `matmul` chooses it on few processors. This reaches it on the others too, in the types that it takes.
TEST(Matmul, OneDnnTakesEveryOption) {
  int matmuls = 0;
  for (const Types types : matmul_types) {
    for (unsigned bits = 0; bits < 32; ++bits) {
      const std::bitset<5> variant = bits;
      SCOPED_TRACE(describe({33, 18, 21}, types) << ", variant " << variant);
      Tensors make;
      const at::Tensor a = variant[3] ? make.matrix(21, 33, types.in) : make.matrix(33, 21, types.in);
      const at::Tensor b = variant[4] ? make.matrix(18, 21, types.in) : make.matrix(21, 18, types.in);
      const at::Tensor bias = variant[1] ? make.contiguous({18}) : at::Tensor();
      const at::Tensor out = make.matrix(33, 18, types.out), expected = out.clone();
      const float scale = variant[2] ? -0.75F : 1;
      if (!kernels::cpu::try_onednn_matmul(matrix(a), matrix(b), matrix(out),
                                           {variant[3], variant[4], variant[0], scale, elements(bias)}))
        continue;
      ++matmuls;
      Operations().matmul(variant[3] ? a.t() : a, variant[4] ? b.t() : b, expected, {variant[0], scale, bias});
      EXPECT_TRUE(is_close(out, expected, {}));
    }
  }
  if (matmuls == 0) GTEST_SKIP() << "this build or processor has no fast oneDNN";
}

TEST(DropoutAdd, TakesAnyMixOfTypesAndWorksInPlace) {
  for (const Shape shape : row_shapes) {
    for (const Types types : all_types) {
      SCOPED_TRACE(describe(shape, types));
      expect_forms_agree([&](const Operations& ops, Tensors& make) {
        for (const float probability : {0.0F, 0.3F}) {
          const Dropout dropout = make.dropout(shape.rows, probability);
          const auto random = [&](at::ScalarType type) { return make.matrix(shape.rows, shape.columns, type); };
          const at::Tensor x = random(types.in), second_x = random(types.in), residual = random(types.out);
          ops.dropout_add(x, {}, dropout, make.blank(shape.rows, shape.columns, types.out));
          ops.dropout_add(second_x, residual, dropout, second_x);
          ops.dropout_add(x, residual, dropout, residual);
        }
      });
    }
  }
}

TEST(ColumnSums, AreAdded) {
  for (const Shape shape : row_shapes) {
    expect_forms_agree([&](const Operations& ops, Tensors& make) {
      for (const at::ScalarType type : {fp32, bf16}) {
        const at::Tensor x = make.matrix(shape.rows, shape.columns, type);
        ops.add_column_sums(x, make.contiguous({shape.columns}));
      }
    });
  }
}

TEST(Norm, TakesWholeRowsAndHeads) {
  // The depth is the number of groups in a row.
  for (const Shape shape : {Shape{0, 5, 1}, {3, 7, 1}, {5, 24, 3}, {2, 64, 2}, {67, 531, 1}}) {
    for (const Types types : all_types) {
      SCOPED_TRACE(describe(shape, types));
      expect_forms_agree([&](const Operations& ops, Tensors& make) {
        const auto random = [&](at::ScalarType type) {
          return make.matrix(shape.rows, shape.columns * shape.depth, type);
        };
        const auto vector = [&](bool wanted) { return wanted ? make.contiguous({shape.columns}) : at::Tensor(); };
        for (const bool layer_norm : {false, true}) {
          const Norm norm{1e-2F, layer_norm, vector(true), vector(layer_norm)};
          const at::Tensor x = random(types.in).add_(0.5), out_grad = random(types.out), x_grad = random(types.in);
          const at::Tensor weight_grad = vector(true), bias_grad = vector(layer_norm);
          ops.norm_forward(x, norm, random(types.out).fill_(not_a_number));
          ops.norm_backward(x, norm, out_grad, x_grad, true, weight_grad, bias_grad);
          ops.norm_backward(x, norm, out_grad, out_grad, false, {}, {});
        }
      });
    }
  }
}

TEST(Rotary, TurnsBothWays) {
  // The depth is the number of heads.
  for (const Shape shape : {Shape{0, 8, 1}, {3, 2, 5}, {5, 42, 3}, {67, 64, 9}}) {
    for (const at::ScalarType type : {fp32, bf16}) {
      SCOPED_TRACE(describe(shape, {type, type}));
      expect_forms_agree([&](const Operations& ops, Tensors& make) {
        const at::Tensor angles = make.contiguous({shape.rows, shape.columns / 2}).mul_(4);
        for (const bool inverse : {false, true}) {
          ops.rotary(make.matrix(shape.rows, shape.columns * shape.depth, type), shape.columns, angles.cos(),
                     angles.sin(), inverse);
          const int64_t wider = shape.columns + 3;  // The last three features of each head do not turn.
          ops.rotary(make.matrix(shape.rows, wider * shape.depth, type), wider, angles.cos(), angles.sin(), inverse);
        }
      });
    }
  }
}

TEST(Activation, TakesEachFunctionPlainAndGated) {
  for (const Activation function : {Activation::silu, Activation::gelu, Activation::gelu_tanh, Activation::relu,
                                    Activation::relu_squared, Activation::sigmoid, Activation::clamped_swiglu}) {
    for (const Shape shape : row_shapes) {
      for (const at::ScalarType type : {fp32, bf16}) {
        SCOPED_TRACE(describe(shape, {type, type}) << ", function " << static_cast<int>(function));
        expect_forms_agree([&](const Operations& ops, Tensors& make) {
          for (const bool gated : {false, true}) {
            // The shape with two rows reaches where the exponential overflows.
            const double bound = shape.rows == 2 ? 200 : 6;
            const at::Tensor x = make.matrix(shape.rows, shape.columns * (gated ? 2 : 1), type, bound);
            const at::Tensor out_grad = make.matrix(shape.rows, shape.columns, type);
            ops.activation_forward(x, function, gated, make.blank(shape.rows, shape.columns, type));
            ops.activation_backward(x, function, gated, out_grad, make.blank(shape.rows, x.size(1), type));
            ops.activation_backward(x, function, gated, out_grad, x);
          }
        });
      }
    }
  }
}

struct AttentionCase {
  std::vector<int32_t> starts;
  int64_t heads = 1;
  int64_t kv_heads = 1;
  int64_t head_dim = 6;
  int64_t window = 0;
  float dropout = 0;
  float cap = 0;
  kernels::Lookahead lookahead;
};

Attention random_attention(const AttentionCase& spec, at::ScalarType type, Tensors& make) {
  const int64_t tokens = spec.starts.back();
  const auto random = [&](int64_t heads) { return make.matrix(tokens, heads * spec.head_dim, type); };
  return {random(spec.heads),
          random(spec.kv_heads),
          random(spec.kv_heads),
          spec.head_dim,
          4 / std::sqrt(static_cast<float>(spec.head_dim)),
          spec.window,
          spec.starts,
          make.dropout(tokens, spec.dropout),
          spec.cap,
          {},
          spec.lookahead};
}

// Returns the output and the three gradients.
std::vector<at::Tensor> both_passes(const Operations& ops, const Attention& attention, const at::Tensor& out_grad,
                                    Tensors& make) {
  const auto like = [&](const at::Tensor& x) { return make.blank(x.size(0), x.size(1), x.scalar_type()); };
  const at::Tensor out = like(attention.q);
  const at::Tensor log_sum_exp = make.contiguous({out.size(0), out.size(1) / attention.head_dim});
  const QueryKeyValue gradients{like(attention.q), like(attention.k), like(attention.v)};
  ops.attention_forward(attention, out, log_sum_exp);
  // Every kernel goes backward from the same rounding of the output.
  const at::Tensor plain_out = out.clone();
  Operations().attention_forward(attention, plain_out, log_sum_exp.clone());
  ops.attention_backward(attention, plain_out, log_sum_exp, out_grad, gradients);
  return {out, gradients.q, gradients.k, gradients.v};
}

// With bf16 instructions, probabilities and their gradients are rounded to bf16 before they are multiplied.
constexpr Tolerance attention_tolerance{.fp32 = 4e-6, .bf16 = 0x1p-7};

void check_attention(const AttentionCase& spec) {
  for (const at::ScalarType type : {fp32, bf16}) {
    SCOPED_TRACE(testing::Message() << type << ", head size " << spec.head_dim << ", window " << spec.window);
    const Work work = [&](const Operations& ops, Tensors& make) {
      const Attention attention = random_attention(spec, type, make);
      both_passes(ops, attention, make.matrix(attention.q.size(0), attention.q.size(1), type), make);
    };
    expect_forms_agree(work, attention_tolerance);
  }
}

TEST(Attention, TakesAnyHeadSize) {
  for (const int64_t size : {1, 6, 24, 64, 81, 128}) {
    check_attention({.starts = {0, 1, 1, 4, 74}, .heads = 2, .head_dim = size});
  }
}

TEST(Attention, CrossesTileEdges) {
  check_attention({.starts = {0, 64, 129, 450}, .heads = 6, .kv_heads = 2});
  check_attention({.starts = {0, 17, 600}, .heads = 2, .kv_heads = 2});
}

TEST(Attention, KeepsToTheWindow) {
  for (const int64_t window : {2, 17, 64, 65, 170, 1000}) check_attention({.starts = {0, 30, 600}, .window = window});
}

TEST(Attention, CapsItsScores) {
  check_attention({.starts = {0, 21, 200}, .heads = 2, .cap = 50});
  check_attention({.starts = {0, 21, 200}, .window = 50, .dropout = 0.25F, .cap = 2});
}

TEST(Attention, DropsTheSameProbabilities) {
  check_attention({.starts = {0, 21, 200}, .heads = 4, .kv_heads = 2, .dropout = 0.25F});
  check_attention({.starts = {0, 21, 200}, .window = 50, .dropout = 0.5F});
}

TEST(Attention, SeesAllOfATile) {
  check_attention({.starts = {0, 1, 65, 200, 530}, .heads = 4, .kv_heads = 2, .lookahead = {.is_everywhere = true}});
  check_attention({.starts = {0, 21, 200}, .dropout = 0.25F, .lookahead = {.is_everywhere = true}});
}

TEST(Attention, SeesAheadWithinAnImage) {
  const std::vector<Range> images = {{0, 9}, {9, 2}, {30, 170}, {260, 64}, {500, 100}};
  for (const int64_t window : {0, 17, 100}) {
    for (const bool outreaches : {false, true})
      check_attention({.starts = {0, 30, 600}, .heads = 2, .window = window, .lookahead = {false, images, outreaches}});
  }
}

TEST(Attention, SeesAPromptAndItsOwnRowsOfACache) {
  const CachedKeys past({{0, 20, 20, 1}, {0, 20, 30, 19}, {50, 1, 51, 0}, {52, 270, 330, 309}}, at::kCPU);
  for (const at::ScalarType type : {fp32, bf16}) {
    for (const auto& [size, group, window, cap] :
         {std::tuple{24L, 3L, 0, 0.0F}, {81, 1, 12, 2.0F}, {6, 2, 300, 0.0F}, {64, 7, 0, 0.0F}}) {
      expect_forms_agree([&](const Operations& ops, Tensors& make) {
        const Attention attention{.q = make.matrix(4, 2 * group * size, type),
                                  .k = make.matrix(640, 2 * size, type),
                                  .v = make.matrix(640, 2 * size, type),
                                  .head_dim = size,
                                  .scale = 0.4F,
                                  .window = window,
                                  .cap = cap};
        ops.attend_to_cache(attention, past, make.blank(4, 2 * group * size, type));
      });
    }
  }
}

TEST(Attention, TakesNoTokens) { check_attention({.starts = {0}}); }

TEST(Attention, GivesADocumentTheSameBitsWhateverItIsPackedWith) {
  constexpr int32_t first = 201;
  const AttentionCase spec{{0, first, 350}, 9, 3, 24, 0, 0.1F};
  const std::vector<int32_t> alone_starts = {0, spec.starts.back() - first};
  on_each_target([&](const Operations& ops) {
    for (const at::ScalarType type : {fp32, bf16}) {
      Tensors make;
      Attention attention = random_attention(spec, type, make);
      at::Tensor out_grad = make.matrix(attention.q.size(0), attention.q.size(1), type);
      attention.k[5].fill_(infinity);
      const std::vector<at::Tensor> packed = both_passes(ops, attention, out_grad, make);
      EXPECT_TRUE(packed[0][first - 1].isnan().all().item<bool>());

      attention.document_starts = alone_starts;
      for (at::Tensor* rows : {&attention.q, &attention.k, &attention.v, &attention.dropout.token_keys, &out_grad}) {
        *rows = rows->slice(0, first);
      }
      const std::vector<at::Tensor> alone = both_passes(ops, attention, out_grad, make);
      for (size_t index = 0; index < alone.size(); ++index) {
        EXPECT_TRUE(alone[index].equal(packed[index].slice(0, first))) << type << ", result " << index;
      }
    }
  });
}

TEST(CrossEntropy, TakesSmoothingAndZLoss) {
  for (const Shape shape : {Shape{0, 5}, {3, 7}, {2, 64}, {9, 5003}}) {
    for (const kernels::LossOptions options : {kernels::LossOptions{}, {0.1F, 0}, {0.2F, 1e-2F}}) {
      SCOPED_TRACE(describe(shape, {fp32, fp32}) << ", smoothing " << options.label_smoothing);
      expect_forms_agree([&](const Operations& ops, Tensors& make) {
        const at::Tensor logits = make.matrix(shape.rows, shape.columns, fp32, 8);
        const at::Tensor targets = make.integers(shape.rows, 0, shape.columns, at::kLong);
        const at::Tensor weights = make.contiguous({shape.rows});
        for (const at::Tensor& gradient : {at::Tensor(), make.blank(shape.rows, shape.columns, bf16), logits}) {
          ops.cross_entropy(logits, targets, weights, options, make.contiguous({shape.rows}), gradient);
        }
      });
    }
  }
}

TEST(CrossEntropy, DerivesThroughASoftCap) {
  expect_forms_agree([&](const Operations& ops, Tensors& make) {
    const at::Tensor logits = make.matrix(5, 531, fp32, 9), targets = make.integers(5, 0, 531, at::kLong);
    const at::Tensor weights = make.contiguous({5});
    ops.soft_cap(logits, 3, 4);
    const at::Tensor gradient = make.blank(5, 531);
    ops.cross_entropy(logits, targets, weights, {.soft_cap = 4}, make.contiguous({5}), gradient);
  });
}

TEST(CrossEntropy, TakesHugeLogitsAndPassesOnNaN) {
  expect_forms_agree([&](const Operations& ops, Tensors& make) {
    const at::Tensor logits = make.matrix(3, 37, fp32, 1000);
    logits[1][20].fill_(-infinity);
    logits[2][20].fill_(not_a_number);
    const at::Tensor weights = make.contiguous({3});
    ops.cross_entropy(logits, make.integers(3, 0, 20, at::kLong), weights, {}, make.contiguous({3}), {});
  });
}

TEST(CrossEntropy, RefusesATargetOutsideTheVocabulary) {
  Tensors make;
  const at::Tensor per_row = make.contiguous({1});
  for (const int64_t target : {-1, 4}) {
    const at::Tensor targets = at::full({1}, target, at::kLong);
    EXPECT_THROW(make_cpu_operations()->cross_entropy(make.matrix(1, 4), targets, per_row, {}, per_row, {}),
                 std::out_of_range);
  }
}

TEST(SumOfSquares, IsAdded) {
  for (const Shape shape : row_shapes) {
    expect_forms_agree([&](const Operations& ops, Tensors& make) {
      const at::Tensor x = make.contiguous({shape.rows, shape.columns});
      ops.add_sum_of_squares(x, 1, make.contiguous({}, at::kDouble));
    });
  }
}

TEST(AdamW, UpdatesEveryTensor) {
  const kernels::AdamWStep step{0.1F, 0.9F, 0.99F, 0.1F, 0.01F, 1e-2F, 0.3F, 0.19F, 0.0199F, 0.7F};
  for (const Shape shape : row_shapes) {
    expect_forms_agree([&](const Operations& ops, Tensors& make) {
      const auto random = [&](at::ScalarType type) { return make.contiguous({shape.rows, shape.columns}, type); };
      for (const bool separate_weight : {false, true}) {
        const at::Tensor master = random(fp32);
        ops.adamw(step,
                  {master, random(fp32), random(fp32), random(fp32).abs_(), separate_weight ? random(bf16) : master});
      }
    });
  }
}

TEST(AdamW, KeepsMomentsInBytes) {
  const kernels::AdamWStep step{0.1F, 0.9F, 0.99F, 0.1F, 0.01F, 1e-2F, 0.3F, 0.19F, 0.0199F, 0.7F};
  for (const Shape shape : {Shape{3, 5}, {40, 32}, {300, 77}}) {
    const auto after_step = [&](const Operations& ops) {
      Tensors make;
      const auto random = [&](at::ScalarType type) { return make.contiguous({shape.rows, shape.columns}, type); };
      const auto codes = [&] {
        return make.integers(shape.rows * shape.columns, 0, 255, at::kByte).view({shape.rows, -1});
      };
      const auto scales = [&] { return make.contiguous({shape.rows, (shape.columns + 31) / 32}).abs_(); };
      const AdamWTensors tensors{random(fp32), random(fp32), codes(), codes(), random(bf16), scales(), scales()};
      for (const at::Tensor& idle : {tensors.gradient, tensors.first_scales, tensors.second_scales}) idle[1].zero_();
      ops.adamw_8bit(step, tensors);
      return tensors;
    };
    const AdamWTensors expected = after_step(Operations());
    on_each_target([&](const Operations& ops) {
      const AdamWTensors actual = after_step(ops);
      for (const auto part : {&AdamWTensors::master, &AdamWTensors::gradient, &AdamWTensors::weight,
                              &AdamWTensors::first_scales, &AdamWTensors::second_scales}) {
        EXPECT_TRUE(is_close(actual.*part, expected.*part, {}));
      }
      for (const auto part : {&AdamWTensors::first_moment, &AdamWTensors::second_moment}) {
        const at::Tensor apart = (actual.*part).to(fp32).sub(expected.*part).abs();
        EXPECT_LE(apart.max().item<float>(), 1);
        EXPECT_LT(apart.mean().item<float>(), 1e-3);
      }
    });
  }
}

TEST(Dequantise, ReadsRowsThatStartAnywhereInABlock) {
  for (const auto kind : {kernels::Quantisation::nf4, kernels::Quantisation::int8}) {
    for (const int64_t columns : {1, 63, 64, 333, 17000}) {
      expect_forms_agree([&](const Operations& ops, Tensors& make) {
        constexpr int64_t rows = 9;
        const at::Tensor bytes =
            make.integers(rows * quantised_row_bytes(kind, columns), 0, 256, at::kByte).view({rows, -1});
        const int64_t floats = kind == kernels::Quantisation::nf4 ? 2 + kernels::Nf4Row(columns).groups : 1;
        bytes.view(fp32).narrow(1, 0, floats).copy_(make.matrix(rows, floats));
        if (floats > 1) bytes.view(at::kInt).select(1, 0).copy_(make.integers(rows, 0, kernels::nf4_group, at::kInt));
        for (const at::ScalarType type : {fp32, bf16}) ops.dequantise(kind, bytes, make.blank(rows, columns, type));
      });
    }
  }
}

}  // namespace
}  // namespace drover::ops
