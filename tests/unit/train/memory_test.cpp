// Holds the plan to what a step really allocates.
#include <fmt/format.h>

#include "backend/memory/allocator.h"
#include "config/load.h"
#include "support/scratch.h"
#include "train/losses/language_model.h"
#include "train/optim/optimizer.h"
#include "train/run_plan.h"
#include "train/step/loaded_model.h"

namespace drover::train {
namespace {

constexpr const char* sizes = R"("hidden_size": 96, "intermediate_size": 256, "num_hidden_layers": 4,
    "num_attention_heads": 4, "num_key_value_heads": 2)";

const std::map<std::string, std::string> models = {
    {"llama", fmt::format(R"({{"model_type": "llama", {}, "vocab_size": 1500, "tie_word_embeddings": true}})", sizes)},
    {"qwen3", fmt::format(R"({{"model_type": "qwen3", {}, "vocab_size": 90, "head_dim": 128}})", sizes)},
    {"mistral", fmt::format(R"({{"model_type": "mistral", {}, "vocab_size": 90}})", sizes)},
    {"falcon",
     R"({"model_type": "falcon", "hidden_size": 96, "num_hidden_layers": 3, "num_attention_heads": 4, "vocab_size": 90})"},
    {"gemma3", fmt::format(R"({{"model_type": "gemma3_text", {}, "vocab_size": 90, "head_dim": 32}})", sizes)},
    {"nanochat", fmt::format(R"({{"model_type": "nanochat", {}, "vocab_size": 1500}})", sizes)},
    {"mixtral", fmt::format(R"({{"model_type": "mixtral", {}, "vocab_size": 90, "num_local_experts": 3}})", sizes)},
    {"qwen3_moe", fmt::format(R"({{"model_type": "qwen3_moe", {}, "vocab_size": 90, "num_experts": 6,
        "num_experts_per_tok": 4, "moe_intermediate_size": 40, "mlp_only_layers": [1]}})",
                              sizes)},
    {"lfm2", fmt::format(R"({{"model_type": "lfm2", {}, "vocab_size": 90, "full_attn_idxs": [2]}})", sizes)},
    {"gpt2", R"({"model_type": "gpt2", "n_embd": 96, "n_layer": 4, "n_head": 4, "vocab_size": 90})"},
};

struct Outcome {
  double planned = 0;
  double allocated = 0;
};

// One step of two micro-batches of full sequences.
Outcome run_step(const std::string& family, const std::string& settings, bool lora) {
  const testing::ScratchFolder folder;
  folder.write("config.json", models.at(family));
  const fs::path file =
      folder.write("run.yaml", fmt::format("{{base_model: {0}, offload_dir: {0}, reinit_weights: true, "
                                           "max_steps: 1, gradient_accumulation_steps: 2, {1}}}",
                                           folder.path().string(), settings));
  config::Config config = config::load_config(file, {}).config;
  if (lora) {
    config.adapter = config::AdapterKind::lora;
    config.lora_target_linear = true;
    config.lora_dropout = 0.1;
    config.load_in_4bit = config.optimizer == config::OptimizerKind::adamw_8bit;
  }
  const comm::Job job;
  PreparedRun run(config, job, data::Purpose::training, PreparedRun::Data::left_out);
  const RunPlan plan = plan_training(run, {});

  data::SampleSet samples;
  const std::vector<data::TokenId> ids(config.sequence_len, 5);
  samples.add({ids, ids});
  const std::vector<data::MicroBatch> batches =
      data::make_micro_batches(samples, std::vector<data::Sequence>(config.global_batch_size, {0}),
                               config.micro_batch_size, config, data::Purpose::training);
  backend::tensor_arena().take_peak_bytes();
  LoadedModel model(*run.source, job, LoadedModel::Use::training, plan.fit);
  model.load();
  LanguageModelLoss loss(config, model.decoder(), 1000);
  model.engine().run(plan::planned_training(model.shard(), model.choices(), 2), batches, model::DropoutSeed{1, 1},
                     loss);
  Optimizer optimizer = model.make_optimizer();
  optimizer.update(1, 1e-3, std::sqrt(optimizer.sum_of_squares()));
  return {static_cast<double>(plan.fit.memory.tensor_bytes),
          static_cast<double>(backend::tensor_arena().take_peak_bytes())};
}

const std::vector<std::string> choices = {
    "optimizer: adamw",
    "optimizer: sgd, gradient_checkpointing: true",
    "offload_optimizer: true, activation_offloading: true",
    "offload_params: true, optimizer: muon",
    "optimizer: adamw_8bit, gradient_checkpointing: true",
    "offload_params: true, offload_optimizer: true, activation_offloading: true, gradient_checkpointing: true",
};

template <typename Check>
void for_each_run(const std::string& common, const Check& check) {
  for (const auto& [family, text] : models) {
    for (const bool lora : {false, true}) {
      for (const char* bf16 : {"false", "true"}) {
        for (const std::string& choice : choices) {
          const std::string settings = fmt::format("{}, bf16: {}, {}", common, bf16, choice);
          SCOPED_TRACE(fmt::format("{}, lora: {}, {}", family, lora, settings));
          check(run_step(family, settings, lora));
        }
      }
    }
  }
}

TEST(MemoryPlan, TensorBytesAreWithinTwoPercentOfThoseAllocated) {
  for_each_run("sequence_len: 300, micro_batch_size: 2",
               [](const Outcome& outcome) { EXPECT_NEAR(outcome.planned / outcome.allocated, 1, 0.02); });
}

TEST(MemoryPlan, TheQuantisedCopiesOfQatAreNotUnderestimated) {
  for (const char* family : {"llama", "mistral", "mixtral"}) {
    for (const char* qat : {"{weight_dtype: int4}", "{weight_dtype: nvfp4, activation_dtype: nvfp4}"}) {
      const Outcome outcome = run_step(family, fmt::format("sequence_len: 300, bf16: false, qat: {}", qat), false);
      EXPECT_GE(outcome.planned / outcome.allocated, 0.98) << family << qat;
      EXPECT_LE(outcome.planned / outcome.allocated, 1.2) << family << qat;
    }
  }
}

TEST(MemoryPlan, TheReferenceKernelsAreNotUnderestimated) {
  for_each_run("sequence_len: 200, fused_kernels: false", [](const Outcome& outcome) {
    EXPECT_GE(outcome.planned / outcome.allocated, 0.98);
    EXPECT_LE(outcome.planned / outcome.allocated, 1.5);
  });
}

}  // namespace
}  // namespace drover::train
