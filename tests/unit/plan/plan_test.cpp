#include <gtest/gtest.h>

#include "families/model_config.h"
#include "plan/flops.h"
#include "plan/schedule.h"
#include "plan/trainable.h"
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
  EXPECT_EQ(training_schedule(ParameterTable(two_blocks()), 1, 1), expected);
}

TEST(Schedule, KeepsNothingBelowTheFirstTrainedUnit) {
  ParameterTable table(two_blocks());
  freeze_all_but({"model.layers.1."}, {}, table);
  const Schedule expected = {{Action::forward, 0},
                             {Action::forward, 1},
                             {Action::forward_saving, 2},
                             {Action::loss_with_gradient, 3},
                             {Action::backward, 2}};
  EXPECT_EQ(training_schedule(table, 1, 0), expected);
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
