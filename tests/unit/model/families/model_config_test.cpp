#include "model/families/model_config.h"

#include <gmock/gmock.h>

#include "model/layers/attention.h"
#include "support/scratch.h"

namespace drover::model {
namespace {

using ::testing::ElementsAre;
using ::testing::FloatEq;
using ::testing::HasSubstr;

// A llama with heads of size 4, and `more` on line 2 of its config.json.
ModelSpec llama_with(const std::string& more, const std::string& overrides = "{}") {
  const testing::ScratchFolder folder;
  folder.write("config.json", R"({"model_type": "llama", "hidden_size": 16, "num_attention_heads": 4,)"
                              "\n" +
                                  more + "}");
  return read_model_config(folder.path(), overrides, {"run.yaml", 7}).spec;
}

std::vector<float> frequencies_of(const ModelSpec& model) {
  return model.layers<AttentionSpec>().front()->rope->inverse_frequencies;
}

std::string refusal(const std::string& more, const std::string& overrides = "{}") {
  return testing::input_error([&] { llama_with(more, overrides); });
}

TEST(Rotary, EverySpellingOfLinearScalingGivesTheSameFrequencies) {
  for (const char* spelling : {R"("rope_theta": 1e6, "rope_scaling": {"type": "linear", "factor": 2})",
                               R"("rope_theta": 1e6, "rope_scaling": {"rope_type": "linear", "factor": 2})",
                               R"("rope_parameters": {"rope_type": "linear", "factor": 2, "rope_theta": 1e6})"}) {
    EXPECT_THAT(frequencies_of(llama_with(spelling)), ElementsAre(FloatEq(0.5), FloatEq(0.0005)));
  }
}

TEST(Rotary, AnOverrideInTheOtherSpellingKeepsTheFilesTheta) {
  const ModelSpec model = llama_with(R"("rope_parameters": {"rope_type": "default", "rope_theta": 1e6})",
                                     R"({"rope_scaling": {"type": "linear", "factor": 2}})");
  EXPECT_THAT(frequencies_of(model), ElementsAre(FloatEq(0.5), FloatEq(0.0005)));
}

TEST(ModelConfig, WhatCannotBeBuiltIsNamedWithItsLine) {
  EXPECT_THAT(refusal(R"("rope_scaling": {"type": "spiral"})"), HasSubstr("config.json:2: `rope_scaling`"));
  EXPECT_THAT(refusal(R"("rope_theta": null)"), HasSubstr("config.json:2: `rope_theta`"));
  EXPECT_THAT(refusal(R"("num_key_value_heads": 3)"), HasSubstr("config.json:2: `num_key_value_heads`"));
  EXPECT_THAT(refusal(R"("vocab_size": "many")"), HasSubstr("config.json:2: `vocab_size`"));
  EXPECT_THAT(refusal(R"("hidden_act": "mish")"), HasSubstr("config.json:2: `hidden_act`"));
  EXPECT_THAT(refusal(R"("vocab_size": })"), HasSubstr("config.json:2: is not valid JSON"));
}

TEST(ModelConfig, ABadOverrideIsNamedWhereItWasWritten) {
  const std::string message = refusal(R"("vocab_size": 8)", R"({"attention_dropuot": 0.1})");
  EXPECT_THAT(message, HasSubstr("run.yaml:7"));
  EXPECT_THAT(message, HasSubstr("Did you mean `attention_dropout`?"));
}

}  // namespace
}  // namespace drover::model
