// What must hold for any layer. A new one gets these tests by being listed in `listed_layers`.
#include <gtest/gtest.h>

#include "backend/ops/upload.h"
#include "layer_bench.h"
#include "model/experts/experts.h"
#include "model/layers/attention.h"
#include "model/layers/delta_net.h"
#include "model/layers/latent_attention.h"
#include "model/layers/mamba2.h"
#include "model/layers/short_conv.h"
#include "model/layers/xielu_mlp.h"

namespace drover::plan {
namespace {

// One block hands its input to a later one, as a model that shares keys and values does.
struct SkipSpec {
  bool reads = false;

  struct Skip final : model::Layer {
    explicit Skip(bool is_reader) : reads(is_reader) {}

    at::Tensor forward(const model::ForwardContext& context, const at::Tensor& x,
                       model::SavedTensors& /*saved*/) const override {
      at::Tensor& handed = context.named->values.at("skip");
      if (!reads) handed = x;
      return reads && context.ranks.tensor.leads() ? handed.clone() : x.new_zeros(x.sizes());
    }
    at::Tensor backward(const model::ForwardContext& context, const at::Tensor& x, const at::Tensor& out_grad,
                        model::SavedTensors& /*saved*/) const override {
      const at::Tensor& gradient = context.named->gradients.at("skip");
      if (reads && context.ranks.tensor.leads()) context.ops.add(out_grad, gradient);
      return reads ? x.new_zeros(x.sizes()) : gradient.clone();
    }

    bool reads;
  };

  std::unique_ptr<model::Layer> build(const model::Scope& /*scope*/) const { return std::make_unique<Skip>(reads); }
  model::Capabilities capabilities() const { return model::Capabilities::token_wise(); }
  std::vector<model::NamedTensorSpec> named_tensors() const {
    return {{.name = "skip", .columns = LayerBench::hidden_size}};
  }
  bool operator==(const SkipSpec&) const = default;
};

struct Listed {
  std::string name;
  std::vector<model::LayerSpec> layers;  // For both blocks, or one for each.
};

// No size divides by every number of ranks.
std::vector<Listed> listed_layers() {
  using model::AttentionSpec, model::ExpertsSpec, model::MlpSpec, model::ShortConvSpec;
  const auto rope = std::make_shared<model::RopeSpec>(model::RopeSpec{{1, 0.3F, 0.1F, 0.02F}});
  const model::NormSpec norm{.epsilon = 1e-3F};
  const auto paired = std::make_shared<model::RopeSpec>(model::RopeSpec{
      .inverse_frequencies = {1, 0.3F}, .is_interleaved = true, .query_growth = 0.3F, .query_period = 5});
  const AttentionSpec normalised{
      .heads = {6, 2, 10}, .scale = 0.3F, .rope = rope, .q_norm = norm.named("q_norm"), .k_norm = norm.named("k_norm")};
  const auto with = [](auto spec, const auto& change) {
    change(spec);
    return model::LayerSpec(spec);
  };
  AttentionSpec sharing = normalised;
  sharing.shared_kv = std::make_shared<model::SharedKv>("kv");
  sharing.values_are_keys = true;
  sharing.v_norm = {.epsilon = 1e-3F, .weight = model::NormWeight::none};
  const model::RecurrenceSpec recurrence{.key_heads = 4, .key_dim = 6, .heads = 8, .value_dim = 5, .conv_bias = true};
  const model::Mamba2Spec one_group{.recurrence = {.key_heads = 1, .key_dim = 6, .heads = 8, .value_dim = 5},
                                    .norm_epsilon = 1e-3F};
  const MlpSpec shared{.intermediate_size = 19,
                       .input_names = {"shared.gate", "shared.up"},
                       .output_name = "shared.down",
                       .gate_scale = 0.7F};
  return {
      {"Attention", {AttentionSpec{.heads = {5, 5, 8}, .scale = 0.3F}}},
      {"GroupedAttention",
       {AttentionSpec{.heads = {6, 2, 10},
                      .scale = 0.3F,
                      .window = 7,
                      .soft_cap = 2,
                      .rope = rope,
                      .q_norm = norm.named("q_norm"),
                      .k_norm = norm.named("k_norm"),
                      .qkv_bias = true,
                      .output_bias = true}}},
      {"FusedAttention",
       {AttentionSpec{
           .heads = {6, 2, 8}, .scale = 0.3F, .rope = rope, .qkv_names = {"qkv"}, .heads_grouped_in_files = true}}},
      {"AttentionOfTwoSizes",
       {AttentionSpec{.heads = {6, 3, 8}, .scale = 0.3F}, AttentionSpec{.heads = {4, 4, 20}, .scale = 0.2F}}},
      {"Mlp", {MlpSpec{.intermediate_size = 77, .bias = true}}},
      {"UngatedMlp",
       {MlpSpec{.intermediate_size = 77,
                .activation = kernels::Activation::relu_squared,
                .is_gated = false,
                .input_names = {"fc"}}}},
      {"Experts", {ExpertsSpec{.count = 5, .per_token = 2, .intermediate_size = 23}}},
      {"ExpertsWithCapacity",
       {ExpertsSpec{.count = 7,
                    .per_token = 3,
                    .intermediate_size = 23,
                    .router = {.epsilon = std::nullopt},
                    .capacity_factor = 0.8}}},
      {"ShortConv", {ShortConvSpec{.kernel_size = 4, .bias = true}}},
      {"AttentionWithSinks", {AttentionSpec{.heads = {6, 2, 8}, .scale = 0.3F, .rope = paired, .sinks_name = "sinks"}}},
      {"GatedAttention", {with(normalised, [](AttentionSpec& spec) { spec.has_output_gate = true; })}},
      {"AttentionWithOneQkNorm", {with(normalised, [](AttentionSpec& spec) { spec.qk_norm_spans_heads = true; })}},
      {"AttentionWithLateQkNorms", {with(normalised, [](AttentionSpec& spec) { spec.qk_norms_follow_rope = true; })}},
      {"XieluMlp", {model::XieluMlpSpec{23}}},
      {"SharedKv", {sharing, with(sharing, [](AttentionSpec& spec) { spec.reads_shared_kv = true; })}},
      {"LatentAttention", {model::LatentAttentionSpec{5, 11, 9, 7, 4, 6, 0.3F, 0, true, paired}}},
      {"DeltaNet",
       {model::DeltaNetSpec{recurrence}, model::DeltaNetSpec{.recurrence = recurrence, .is_grouped_in_files = true}}},
      {"Mamba2", {model::Mamba2Spec{.recurrence = recurrence, .norm_epsilon = 1e-3F}}},
      {"Mamba2OfOneGroup", {one_group}},
      {"Branches",
       {model::BranchesSpec{{{shared, norm.named("before"), norm.named("after"), 0.8F, 1.2F}, {normalised}}}}},
      {"SharedExperts",
       {ExpertsSpec{.count = 6,
                    .per_token = 2,
                    .intermediate_size = 23,
                    .router = {.uses_sigmoid = true, .groups = {3, 2}, .scale = 1.5F, .expert_scale_name = "scales"},
                    .input_names = {"up"},
                    .latent_size = 17,
                    .latent_name = "latent",
                    .shared = shared,
                    .shared_gate_name = "shared_gate"}}},
      {"BiasedExperts",
       {ExpertsSpec{.count = 5,
                    .per_token = 2,
                    .intermediate_size = 23,
                    .activation = kernels::Activation::clamped_swiglu,
                    .router = {.bias = true, .norm = norm.named("router_norm")},
                    .capacity_factor = 0.8,
                    .files = model::ExpertFiles::interleaved,
                    .input_norm = norm.named("input_norm")}}},
      {"NamedTensor", {SkipSpec{false}, SkipSpec{true}}},
  };
}

void PrintTo(const Listed& listed, std::ostream* out) { *out << listed.name; }  // NOLINT(readability-identifier-naming)

std::vector<data::TokenId> some_tokens(int64_t count, uint64_t seed) {
  std::vector<data::TokenId> ids(count);
  for (uint64_t index = 0; data::TokenId& id : ids)
    id = static_cast<data::TokenId>(RandomStream(seed, "ids").bits(index++) % LayerBench::vocab_size);
  return ids;
}

// The second document starts as the first does, and the third is shorter than a convolution.
data::MicroBatch usual_batch() {
  std::vector<data::TokenId> second = some_tokens(20, 1);
  std::ranges::copy(some_tokens(51, 2), std::back_inserter(second));
  return batch_of({some_tokens(66, 1), second, some_tokens(2, 3), some_tokens(64, 4)});
}

double relative_error(const at::Tensor& actual, const at::Tensor& expected, double floor = 0) {
  return actual.sub(expected).norm().item<double>() / (expected.norm().item<double>() + floor);
}

class EveryLayer : public ::testing::TestWithParam<Listed> {
 protected:
  void expect_same(const LayerBench::Result& actual, const LayerBench::Result& expected) const {
    EXPECT_LE(relative_error(actual.output, expected.output), 1e-5);
    // Some gradients, such as that of the keys' bias, are zero but for rounding.
    const double floor = 1e-3 * expected.gradients.front().norm().item<double>();
    for (params::ParameterId id = 0; id < bench_.table().size(); ++id) {
      if (bench_.table()[id].policy.is_buffer) continue;  // It has no gradient.
      EXPECT_LE(relative_error(actual.gradients[id], expected.gradients[id], floor), 1e-4) << bench_.table()[id].name;
    }
  }

  std::vector<comm::Mesh> meshes() const {
    std::vector<comm::Mesh> all = {
        {{.tensor = 2}}, {{.tensor = 3}}, {{.pipeline = 2}}, {.size = {.tensor = 3}, .sequence_parallel = true}};
    if (bench_.model().capabilities().context_parallel) all.push_back({{.context = 3}});
    if (bench_.table().experts() > 0) all.push_back({.size = {.replicate = 2}, .expert = 2});
    return all;
  }

  static std::string describe(const comm::Mesh& mesh) {
    return (std::stringstream() << "tensor " << mesh.size.tensor << ", context " << mesh.size.context << ", pipeline "
                                << mesh.size.pipeline << ", expert " << mesh.expert
                                << (mesh.sequence_parallel ? ", sequence parallel" : ""))
        .str();
  }

  LayerBench bench_{GetParam().layers};
  data::MicroBatch batch_ = usual_batch();
};

TEST_P(EveryLayer, HasAutogradsGradients) { expect_same(bench_.by_engine(batch_), bench_.by_autograd(batch_)); }

TEST_P(EveryLayer, RecomputesBitForBit) {
  const LayerBench::Result saved = bench_.by_engine(batch_), recomputed = bench_.by_engine(batch_, {}, 2);
  for (params::ParameterId id = 0; id < bench_.table().size(); ++id)
    EXPECT_TRUE(recomputed.gradients[id].equal(saved.gradients[id])) << bench_.table()[id].name;
}

TEST_P(EveryLayer, GivesOneRanksNumbersOnSeveral) {
  const LayerBench::Result alone = bench_.by_engine(batch_);
  for (const comm::Mesh& mesh : meshes()) {
    SCOPED_TRACE(describe(mesh));
    expect_same(bench_.by_engine(batch_, mesh, 1), alone);
  }
}

TEST_P(EveryLayer, KeepsPackedDocumentsApart) {
  const at::Tensor packed = bench_.by_engine(batch_).output.slice(0, -64);
  EXPECT_LE(relative_error(packed, bench_.by_engine(batch_of({some_tokens(64, 4)})).output), 1e-5);
}

// A layer that has not opted in must not be given them.
TEST_P(EveryLayer, IsRightWithSharedPrefixes) {
  batch_.repeated = {0, 20, 0, 0};
  expect_same(bench_.by_engine(batch_), bench_.by_autograd(batch_));
}

// A plan knows how many sequences there are, and takes them to be equally long.
TEST_P(EveryLayer, TakesTheBytesThatArePlanned) {
  batch_ = batch_of({some_tokens(67, 1), some_tokens(67, 2), some_tokens(67, 3), some_tokens(67, 4)});
  for (const int64_t recomputed_blocks : {0, 2})
    EXPECT_NEAR(bench_.by_engine(batch_, {}, recomputed_blocks).planned_over_counted.front(), 1, 0.03)
        << recomputed_blocks;
  for (const comm::Mesh& mesh : meshes()) {
    for (const double ratio : bench_.by_engine(batch_, mesh).planned_over_counted) {
      EXPECT_GE(ratio, 0.97) << describe(mesh);
      // The plan is for the worst routing, in which one rank's experts take every token of all ranks.
      EXPECT_LE(ratio, mesh.expert > 1 ? static_cast<double>(mesh.expert) : 1.1) << describe(mesh);
    }
  }
}

// Two sequences fork from one prompt, and a third has its own, which is shorter than a convolution.
TEST_P(EveryLayer, DecodesAsItReadsWholeDocuments) {
  const auto on_cpu = [](const std::vector<int64_t>& values) { return ops::upload(values, at::kCPU); };
  std::vector<std::vector<data::TokenId>> sequences = {some_tokens(9, 1), some_tokens(9, 1), some_tokens(2, 2)};
  data::MicroBatch prompts = batch_of({sequences[0], sequences[2]});
  prompts.sequence_ends.clear();  // As in generation, where experts have no capacity.
  const at::Tensor slots = on_cpu({0, 1, 2});
  std::vector<std::pair<data::MicroBatch, model::DecodeCache::Step>> passes = {
      {prompts, {on_cpu({0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10}), 11, {}, slots, on_cpu({0, 0, 1})}}};
  for (int32_t step = 0; step < 5; ++step) {
    const std::vector<data::TokenId> ids = some_tokens(3, 10 + step);
    for (size_t index = 0; index < 3; ++index) sequences[index].push_back(ids[index]);
    passes.push_back({{.ids = ids, .positions = {9 + step, 9 + step, 2 + step}, .document_starts = {0, 1, 2, 3}},
                      {on_cpu({11 + step, 16 + step, 21 + step}),
                       26,
                       {{{0, 9, 11, step + 1}, {0, 9, 16, step + 1}, {9, 2, 21, step + 1}}, at::kCPU},
                       slots,
                       slots}});
  }
  data::MicroBatch whole = batch_of(sequences);
  whole.sequence_ends.clear();
  const at::Tensor expected = bench_.by_autograd(whole).output.index_select(0, on_cpu({13, 27, 34}));
  EXPECT_LE(relative_error(bench_.by_decoding(passes, 3).back(), expected), 1e-5);
}

INSTANTIATE_TEST_SUITE_P(, EveryLayer, ::testing::ValuesIn(listed_layers()),
                         [](const auto& listed) { return listed.param.name; });

}  // namespace
}  // namespace drover::plan
