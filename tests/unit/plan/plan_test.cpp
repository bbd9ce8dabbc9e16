#include <gtest/gtest.h>

#include <algorithm>

#include "backend/kernels/cpu/generated_code.h"
#include "engine/schedule.h"
#include "engine/transfers.h"
#include "model/families/model_config.h"
#include "params/chunks.h"
#include "params/trainable.h"
#include "plan/dry_run.h"
#include "plan/memory_plan.h"
#include "support/scratch.h"

namespace drover::plan {
namespace {

model::ModelSpec described(const std::string& config) {
  const testing::ScratchFolder folder;
  folder.write("config.json", config);
  return model::read_model_config(folder.path(), "{}", {}).spec;
}

model::ModelSpec two_blocks() {
  return described(R"({"model_type": "llama", "hidden_size": 8, "intermediate_size": 12, "num_attention_heads": 2,
                       "num_hidden_layers": 2, "vocab_size": 10, "tie_word_embeddings": true})");
}

params::LocalShard shard(const params::ParameterTable& table, const comm::Mesh& mesh = {}, int64_t rank = 0) {
  return params::local_shard(table, params::match_partition_rules({}, table).is_sharded, mesh, mesh.coordinates(rank));
}

TEST(ParameterTable, CountsGpt2AndLlama2AsPublished) {
  EXPECT_EQ(model::declare_parameters(described(R"({"model_type": "gpt2"})")).count_elements(false), 124'439'808);
  EXPECT_EQ(model::declare_parameters(described(R"({"model_type": "llama"})")).count_elements(false), 6'738'415'616);
}

TEST(ParameterTable, ATiedHeadIsTheEmbeddingsRow) {
  const params::ParameterTable table = model::declare_parameters(two_blocks());
  EXPECT_EQ(table.at("lm_head.weight"), table.at("model.embed_tokens.weight"));
}

TEST(ParameterTable, ABufferIsNeverTrained) {
  params::ParameterTable table = model::declare_parameters(two_blocks());
  const params::ParameterId id = table.add({.name = "model.counts", .shape = {3}, .policy = {.is_buffer = true}});
  EXPECT_FALSE(table[id].trainable);
  params::freeze_all_but({"model."}, {}, table);
  EXPECT_FALSE(table[id].trainable);
  EXPECT_TRUE(table[0].trainable);
}

TEST(Schedule, RecomputesABlockJustBeforeItsBackwardPass) {
  const engine::Schedule expected = {{engine::Action::forward_saving, 0}, {engine::Action::forward_saving_input, 1},
                                     {engine::Action::forward_saving, 2}, {engine::Action::loss_with_gradient, 3},
                                     {engine::Action::backward, 2},       {engine::Action::recompute, 1},
                                     {engine::Action::backward, 1},       {engine::Action::backward, 0}};
  EXPECT_EQ(engine::training_schedule(shard(model::declare_parameters(two_blocks())), 1, 1), expected);
}

TEST(Schedule, KeepsNothingBelowTheFirstTrainedUnit) {
  params::ParameterTable table = model::declare_parameters(two_blocks());
  params::freeze_all_but({"model.layers.1."}, {}, table);
  const engine::Schedule expected = {{engine::Action::forward, 0},
                                     {engine::Action::forward, 1},
                                     {engine::Action::forward_saving, 2},
                                     {engine::Action::loss_with_gradient, 3},
                                     {engine::Action::backward, 2}};
  EXPECT_EQ(engine::training_schedule(shard(table), 1, 0), expected);
}

TEST(Transfers, FetchOneInstructionAheadAndWriteBackOneBehind) {
  using enum engine::Action;
  const model::ModelSpec model = described(R"({"model_type": "llama", "num_hidden_layers": 2})");
  const params::LocalShard all = shard(model::declare_parameters(model));
  const auto only = [&](engine::Payload payload, int64_t unit) {
    engine::Schedule schedule = engine::with_transfers(engine::training_schedule(all, 1, 0), all, {true, true});
    std::erase_if(schedule, [&](const engine::Instruction& it) {
      return it.payload != engine::Payload::none && (it.payload != payload || it.unit != unit);
    });
    std::vector<engine::Action> actions;
    std::ranges::transform(schedule, std::back_inserter(actions), &engine::Instruction::action);
    return actions;
  };
  EXPECT_EQ(only(engine::Payload::weights, 1),
            std::vector({fetch, forward_saving, forward_saving, release, forward_saving, loss_with_gradient, fetch,
                         backward, backward, release, backward}));
  EXPECT_EQ(only(engine::Payload::gradients, 2),
            std::vector({forward_saving, forward_saving, forward_saving, fetch, loss_with_gradient, backward, reduce,
                         backward, release, backward}));
  EXPECT_EQ(only(engine::Payload::activations, 1),
            std::vector({forward_saving, forward_saving, put, forward_saving, release, loss_with_gradient, fetch,
                         backward, backward, backward}));
}

TEST(Schedule, APipelineStageAlternatesOnceItIsFull) {
  const model::ModelSpec model = described(R"({"model_type": "llama", "num_hidden_layers": 6})");
  const auto order = [&](int64_t stage) {
    std::string passes;
    for (const engine::Instruction& next :
         engine::training_schedule(shard(model::declare_parameters(model), {{.pipeline = 3}}, stage), 4, 0)) {
      if (next.action == (stage == 0 ? engine::Action::send : engine::Action::receive)) passes += 'F';
      if (next.action == (stage == 0 ? engine::Action::receive_gradient : engine::Action::send_gradient)) passes += 'B';
    }
    return passes;
  };
  EXPECT_EQ(order(0), "FFFBFBBB");
  EXPECT_EQ(order(1), "FFBFBFBB");
  EXPECT_EQ(order(2), "FBFBFBFB");
}

TEST(Placement, SeventyOneHeadsOverOneKeyValueHeadSplitUnevenly) {
  const params::Heads heads{.query = 71, .kv = 1};
  EXPECT_EQ(params::head_shard(heads, 4, 0).query, Range(0, 18));
  EXPECT_EQ(params::head_shard(heads, 4, 3).query, Range(54, 17));
  EXPECT_EQ(params::head_shard(heads, 4, 3).replicas, Range(0, 4));
}

TEST(Placement, ExactlyOneRankIsInChargeOfEachElement) {
  for (const char* text :
       {R"({"model_type": "gpt2", "n_embd": 15, "n_head": 5, "n_layer": 3, "vocab_size": 11, "n_positions": 4})",
        R"({"model_type": "qwen3", "hidden_size": 5, "intermediate_size": 7, "num_attention_heads": 6, "head_dim": 2,
                               "num_key_value_heads": 2, "num_hidden_layers": 3, "vocab_size": 11, "tie_word_embeddings": true})"}) {
    const model::ModelSpec model = described(text);
    params::ParameterTable table = model::declare_parameters(model);
    for (const params::Parameter& parameter : std::vector(table.parameters())) {
      if (parameter.is_block_linear()) table.add_lora(table.at(parameter.name), {2, 1});
    }
    const comm::Mesh mesh{{.pipeline = 3, .replicate = 2, .shard = 3, .context = 2, .tensor = 3}};
    std::vector<std::vector<int>> counts;
    for (const params::Parameter& parameter : table.parameters()) counts.emplace_back(parameter.size());
    for (int64_t rank = 0; rank < mesh.ranks(); ++rank) {
      const params::ParameterTable own = shard(table, mesh, rank).table;
      for (const params::Chunk& chunk : params::all_chunks(own)) {
        const int64_t columns = own[chunk.id].row_size();
        for (int64_t index = 0; chunk.is_in_charge && index < chunk.rows * columns; ++index) {
          ++counts[chunk.id].at((chunk.whole_row + index / columns) * table[chunk.id].row_size() +
                                own[chunk.id].placement.first_column + index % columns);
        }
      }
    }
    for (params::ParameterId id = 0; id < table.size(); ++id)
      EXPECT_EQ(counts[id], std::vector(table[id].size(), 1)) << table[id].name;
  }
}

TEST(MemoryPlan, CountsGeneratedCodeOnlyWhereBf16MatmulsGenerateIt) {
  const params::ParameterTable table = model::declare_parameters(two_blocks());
  Workload work{.model = two_blocks(),
                .table = table,
                .rules = params::match_partition_rules({}, table),
                .training = full_sequence_shapes(16, {.sizes = {1}})};
  const auto program_bytes = [&](config::Toggle bf16, bool generates) {
    work.config.bf16 = bf16;
    const backend::Machine machine{.fast_bf16 = true, .generates_bf16_code = generates};
    return MemoryPlanner(work, machine).plan({}).program_bytes;
  };
  const int64_t without = program_bytes(config::Toggle::off, false);
  EXPECT_EQ(program_bytes(config::Toggle::on, false), without);
  EXPECT_EQ(program_bytes(config::Toggle::off, true), without);
  EXPECT_EQ(program_bytes(config::Toggle::automatic, true), without + kernels::cpu::generated_code_bytes);
}

TEST(Flops, AreSixForEachWeightAndTokenPlusAttention) {
  const model::ModelSpec model = two_blocks();
  const std::vector<int32_t> starts = {0, 3, 5};
  constexpr int block_weights = 4 * 8 * 8 + 3 * 8 * 12;
  constexpr int attended_pairs = 6 + 3;
  const params::ParameterTable table = model::declare_parameters(model);
  EXPECT_EQ(DryRun(model, table).training_flops(starts, 3),
            6 * (2 * block_weights * 5 + 10 * 8 * 3) + 2 * 12 * 8 * attended_pairs);
}

}  // namespace
}  // namespace drover::plan
