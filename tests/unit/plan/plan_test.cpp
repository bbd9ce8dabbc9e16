#include <gtest/gtest.h>

#include <algorithm>

#include "families/model_config.h"
#include "kernels/cpu/generated_code.h"
#include "plan/flops.h"
#include "plan/memory_plan.h"
#include "plan/pieces.h"
#include "plan/schedule.h"
#include "plan/trainable.h"
#include "plan/transfers.h"
#include "support/scratch.h"

namespace drover {
namespace {

ModelDescription described(const std::string& config) {
  const testing::ScratchFolder folder;
  folder.write("config.json", config);
  return read_model_config(folder.path(), "{}", {}).description;
}

ModelDescription two_blocks() {
  return described(R"({"model_type": "llama", "hidden_size": 8, "intermediate_size": 12, "num_attention_heads": 2,
                       "num_hidden_layers": 2, "vocab_size": 10, "tie_word_embeddings": true})");
}

ModelShare share(const ModelDescription& model, const ParameterTable& table, const Mesh& mesh = {}, int64_t rank = 0) {
  return share_of(model, table, match_partition_rules({}, table).is_sharded, mesh, mesh.coordinates(rank));
}

TEST(ParameterTable, CountsGpt2AndLlama2AsPublished) {
  EXPECT_EQ(ParameterTable(described(R"({"model_type": "gpt2"})")).count_elements(false), 124'439'808);
  EXPECT_EQ(ParameterTable(described(R"({"model_type": "llama"})")).count_elements(false), 6'738'415'616);
}

TEST(ParameterTable, ATiedHeadIsTheEmbeddingsRow) {
  const ParameterTable table(two_blocks());
  EXPECT_EQ(table.at("lm_head.weight"), table.at("model.embed_tokens.weight"));
}

TEST(Schedule, RecomputesABlockJustBeforeItsBackwardPass) {
  const Schedule expected = {{Action::forward_saving, 0}, {Action::forward_saving_input, 1},
                             {Action::forward_saving, 2}, {Action::loss_with_gradient, 3},
                             {Action::backward, 2},       {Action::recompute, 1},
                             {Action::backward, 1},       {Action::backward, 0}};
  EXPECT_EQ(training_schedule(share(two_blocks(), ParameterTable(two_blocks())), 1, 1), expected);
}

TEST(Schedule, KeepsNothingBelowTheFirstTrainedUnit) {
  ParameterTable table(two_blocks());
  freeze_all_but({"model.layers.1."}, {}, table);
  const Schedule expected = {{Action::forward, 0},
                             {Action::forward, 1},
                             {Action::forward_saving, 2},
                             {Action::loss_with_gradient, 3},
                             {Action::backward, 2}};
  EXPECT_EQ(training_schedule(share(two_blocks(), table), 1, 0), expected);
}

TEST(Transfers, FetchOneInstructionAheadAndWriteBackOneBehind) {
  using enum Action;
  const ModelDescription model = described(R"({"model_type": "llama", "num_hidden_layers": 2})");
  const ModelShare all = share(model, ParameterTable(model));
  const auto only = [&](Cargo cargo, int64_t unit) {
    Schedule schedule = with_transfers(training_schedule(all, 1, 0), all, {true, true});
    std::erase_if(schedule, [&](const Instruction& it) {
      return it.cargo != Cargo::none && (it.cargo != cargo || it.unit != unit);
    });
    std::vector<Action> actions;
    std::ranges::transform(schedule, std::back_inserter(actions), &Instruction::action);
    return actions;
  };
  EXPECT_EQ(only(Cargo::weights, 1), std::vector({fetch, forward_saving, forward_saving, release, forward_saving,
                                                  loss_with_gradient, fetch, backward, backward, release, backward}));
  EXPECT_EQ(only(Cargo::gradients, 2),
            std::vector({forward_saving, forward_saving, forward_saving, fetch, loss_with_gradient, backward, reduce,
                         backward, release, backward}));
  EXPECT_EQ(only(Cargo::activations, 1), std::vector({forward_saving, forward_saving, put, forward_saving, release,
                                                      loss_with_gradient, fetch, backward, backward, backward}));
}

TEST(Schedule, APipelineStageAlternatesOnceItIsFull) {
  const ModelDescription model = described(R"({"model_type": "llama", "num_hidden_layers": 6})");
  const auto order = [&](int64_t stage) {
    std::string passes;
    for (const Instruction& next :
         training_schedule(share(model, ParameterTable(model), {{.pipeline = 3}}, stage), 4, 0)) {
      if (next.action == (stage == 0 ? Action::send : Action::receive)) passes += 'F';
      if (next.action == (stage == 0 ? Action::receive_gradient : Action::send_gradient)) passes += 'B';
    }
    return passes;
  };
  EXPECT_EQ(order(0), "FFFBFBBB");
  EXPECT_EQ(order(1), "FFBFBFBB");
  EXPECT_EQ(order(2), "FBFBFBFB");
}

TEST(Placement, SeventyOneHeadsOverOneKeyValueHeadSplitUnevenly) {
  const ModelDescription model{.heads = 71, .key_value_heads = 1};
  EXPECT_EQ(head_share(model, 4, 0).query, Range(0, 18));
  EXPECT_EQ(head_share(model, 4, 3).query, Range(54, 17));
  EXPECT_EQ(head_share(model, 4, 3).sharers, Range(0, 4));
}

TEST(Placement, ExactlyOneRankIsInChargeOfEachElement) {
  for (const char* text :
       {R"({"model_type": "gpt2", "n_embd": 15, "n_head": 5, "n_layer": 3, "vocab_size": 11, "n_positions": 4})",
        R"({"model_type": "qwen3", "hidden_size": 5, "intermediate_size": 7, "num_attention_heads": 6, "head_dim": 2,
                               "num_key_value_heads": 2, "num_hidden_layers": 3, "vocab_size": 11, "tie_word_embeddings": true})"}) {
    const ModelDescription model = described(text);
    ParameterTable table(model);
    for (const Parameter& row : std::vector(table.rows())) {
      if (row.is_block_linear()) table.add_lora(table.at(row.name), 2, {});
    }
    const Mesh mesh{{.pipeline = 3, .replicate = 2, .shard = 3, .context = 2, .tensor = 3}};
    std::vector<std::vector<int>> counts;
    for (const Parameter& row : table.rows()) counts.emplace_back(row.size());
    for (int64_t rank = 0; rank < mesh.ranks(); ++rank) {
      const ParameterTable own = share(model, table, mesh, rank).table;
      for (const Piece& piece : all_pieces(own)) {
        const int64_t columns = own[piece.id].row_size();
        for (int64_t index = 0; piece.is_in_charge && index < piece.rows * columns; ++index) {
          ++counts[piece.id].at((piece.whole_row + index / columns) * table[piece.id].row_size() +
                                own[piece.id].placement.first_column + index % columns);
        }
      }
    }
    for (ParameterId id = 0; id < table.size(); ++id)
      EXPECT_EQ(counts[id], std::vector(table[id].size(), 1)) << table[id].name;
  }
}

TEST(MemoryPlan, CountsGeneratedCodeOnlyWhereBf16ProductsGenerateIt) {
  const ParameterTable table(two_blocks());
  Workload work{.model = two_blocks(),
                .table = table,
                .rules = match_partition_rules({}, table),
                .training = full_row_shapes(16, {.sizes = {1}, .vocabulary = 10})};
  const auto program_bytes = [&](Toggle bf16, bool generates) {
    work.config.bf16 = bf16;
    const Machine machine{.fast_bf16 = true, .generates_bf16_code = generates};
    return MemoryPlanner(work, machine).plan({}).program_bytes;
  };
  const int64_t without = program_bytes(Toggle::off, false);
  EXPECT_EQ(program_bytes(Toggle::on, false), without);
  EXPECT_EQ(program_bytes(Toggle::off, true), without);
  EXPECT_EQ(program_bytes(Toggle::automatic, true), without + kernels::cpu::generated_code_bytes);
}

TEST(Flops, AreSixForEachWeightAndTokenPlusAttention) {
  const ModelDescription model = two_blocks();
  const std::vector<int32_t> starts = {0, 3, 5};
  constexpr int block_weights = 4 * 8 * 8 + 3 * 8 * 12;
  constexpr int attended_pairs = 6 + 3;
  EXPECT_EQ(training_flops(model, ParameterTable(model), starts, 3),
            6 * (2 * block_weights * 5 + 10 * 8 * 3) + 2 * 12 * 8 * attended_pairs);
}

}  // namespace
}  // namespace drover
