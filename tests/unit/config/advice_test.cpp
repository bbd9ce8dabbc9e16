// What is said of a key that is not known, and that following it works.
#include <fmt/format.h>

#include <regex>

#include "config/keys.h"
#include "config/other_names.h"
#include "loading.h"

namespace drover::testing {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Not;

std::string complaints(const std::string& text, const Flags& flags = {}) {
  try {
    load(text, flags);
    return "";
  } catch (const InputError& error) {
    return error.what();
  }
}

TEST(Advice, OtherTrainersNamesLeadToOurs) {
  for (const auto& [flag, message] : std::vector<Case>{
           {"--lr", "--lr: `lr` is not a known key. Did you mean `learning_rate`?"},
           {"--resume", "Did you mean `resume_from_checkpoint`?"},
           {"--max-seq-length", "Did you mean `sequence_len`?"},
           {"--max-seq-lenght", "Did you mean `sequence_len`?"},
           {"--cutoff_len", "Did you mean `sequence_len`?"},
           {"--per-device-train-batch-size", "Did you mean `micro_batch_size`?"},
           {"--num-train-epochs", "Did you mean `num_epochs`?"},
           {"--model-name-or-path", "Did you mean `base_model`?"},
           {"--lora-rank", "Did you mean `lora_r`?"},
           {"--pref-beta", "Did you mean `--trl.beta`?"},
           {"--finetuning-type", "Write `adapter: lora` for `lora`"},
       }) {
    EXPECT_THAT(refusal("", {flag, "1"}), HasSubstr(message));
  }
}

TEST(Advice, AKeyInTheWrongPlaceIsToldWhereItBelongs) {
  for (const auto& [text, message] : std::vector<Case>{
           {"num_generations: 4", "Write it as `num_generations` under `trl`."},
           {"trl.beta: 0.1", "Write it as `beta` under `trl`."},
           {"eos_token: a", "Write it as `eos_token` under `special_tokens`."},
           {"field_messages: a", "Write it as `field_messages` in an entry under `datasets`."},
           {"regex: a", "Write it as `regex` in an entry under `rewards` under `trl`."},
           {"datasets:\n- path: a\n  sequence_len: 9",
            ":4: `sequence_len` is not a known key. Write it as `sequence_len` at the top"},
           {"trl: {max_length: 9}", "Write it as `sequence_len` at the top level"},
           {"datasets: [{path: a, dataset_text_field: b}]", "Write it as `field` in an entry under `datasets`."},
           {"Learning-Rate: 1", "Did you mean `learning_rate`?"},
           {"use_vllm: true", "Remove it: Drover generates with the model that it trains."},
       }) {
    EXPECT_THAT(refusal(text), HasSubstr(message));
  }
  EXPECT_THAT(refusal("", {"--eos-token", "a"}), HasSubstr("Did you mean `--special_tokens.eos_token`?"));
  EXPECT_THAT(refusal("datasets: [{path: a}]", {"--datasets.0.seed", "1"}), HasSubstr("Did you mean `--seed`?"));
}

TEST(Advice, NothingFarOffOrRefusedIsSuggestedAndAFlagHasNoIndentation) {
  for (const char* name :
       {"zz", "colour", "min_steps", "adam_beta3", "galore_rank", "noisy_embedding_alpah", "gptqq",
        "max_packed_sequence_length", "generation_kwargs", "special_tokens.cls_token", "trl.colour"}) {
    EXPECT_THAT(refusal("", {fmt::format("--{}=1", name)}),
                AllOf(HasSubstr("is not a known key"), Not(HasSubstr("Did you mean")), Not(HasSubstr("indent"))));
  }
  EXPECT_THAT(refusal("noisy_embedding_alpah: 5"), HasSubstr("Use `neftune_noise_alpha`"));
  EXPECT_THAT(refusal("chat_template: llama2"), Not(HasSubstr("llama3")));
}

TEST(Advice, FalseIsRefusedWhereItWouldChangeSomething) {
  for (const char* name :
       {"enable_thinking", "append_eos", "disable_dropout", "completion_only_loss", "shuffle_dataset"})
    EXPECT_THAT(refusal(fmt::format("{}: false", name)), HasSubstr("is not a known key"));
  for (const char* name : {"packing", "do_eval", "split_thinking"})
    EXPECT_THAT(load(fmt::format("{}: false", name)).notes,
                ElementsAre(HasSubstr("is ignored because it is empty or off")));
}

TEST(Advice, EachOtherNameIsNoKeyAndLeadsToOneThatIsApplied) {
  config::Draft draft;
  const config::Table table = config::config_keys(draft);
  for (const config::OtherName& other : config::other_names()) {
    for (const std::string& name : config::split(other.names)) {
      EXPECT_EQ(config::find_key(table, name), nullptr) << name;
      EXPECT_THAT(refusal(name + ": 1"),
                  HasSubstr(other.key.empty() ? std::string(other.remedy) : config::split(other.key, '.').back()));
    }
    if (other.key.empty()) continue;
    EXPECT_EQ(config::find_key(table, config::split(other.key, '.').front())->stance, config::Key::Stance::applied);
    EXPECT_THAT(complaints("", {fmt::format("--{}=1", other.key)}), Not(HasSubstr("is not a known key"))) << other.key;
  }
}

TEST(Advice, EachSettingThatARemedySpellsOutLoads) {
  std::vector<std::string> remedies;
  for (const config::OtherName& other : config::other_names()) remedies.emplace_back(other.remedy);
  config::Draft draft;
  for (const config::Key& key : config::config_keys(draft)) {
    if (key.stance == config::Key::Stance::refused) remedies.emplace_back(key.meaning);
  }
  const std::regex setting("`(\\w+: [^`]+)`");
  int64_t tried = 0;
  for (const std::string& remedy : remedies) {
    for (auto match = std::sregex_iterator(remedy.begin(), remedy.end(), setting); match != std::sregex_iterator();
         ++match) {
      const std::string line = (*match)[1];
      const std::string needs = line.starts_with("load_in") ? "adapter: lora\n"
                                : line == "rl: ppo"         ? "trl: {rewards: [{regex: a}]}\n"
                                                            : "";
      EXPECT_EQ(complaints(needs + line), "") << line;
      ++tried;
    }
  }
  EXPECT_GT(tried, 20);
}

}  // namespace
}  // namespace drover::testing
