#include <ATen/ops/tensor.h>

#include "base/json.h"
#include "config/load.h"
#include "train/doctor/checks.h"
#include "train/objectives/objective.h"
#include "train/run_plan.h"

namespace drover::train {
namespace {

constexpr const char* common_sizes =
    R"({"hidden_size": 128, "intermediate_size": 256, "head_dim": 32, "num_hidden_layers": 2, "num_attention_heads": 4,
    "num_key_value_heads": 2, "vocab_size": 300, "num_experts_per_tok": 4, "moe_intermediate_size": 64})";

// Between them they have every kind of layer. A token takes all experts, since rounding would change its choice.
// Gemma 4 does not scale its attention scores, so without a large epsilon its fresh weights train chaotically.
constexpr std::pair<const char*, const char*> models[] = {
    {"training steps", R"({"model_type": "qwen3_moe", "num_experts": 4, "mlp_only_layers": [0]})"},
    {"Qwen3.5 steps", R"({"model_type": "qwen3_5_moe_text", "num_experts": 4, "shared_expert_intermediate_size": 64,
     "full_attention_interval": 2, "linear_num_key_heads": 2, "linear_num_value_heads": 4, "linear_key_head_dim": 32,
     "linear_value_head_dim": 32})"},
    {"Gemma 4 steps", R"({"model_type": "gemma4_text", "num_hidden_layers": 3, "num_kv_shared_layers": 1,
     "layer_types": ["sliding_attention", "full_attention", "full_attention"], "global_head_dim": 64,
     "sliding_window": 16, "hidden_size_per_layer_input": 16, "vocab_size_per_layer_input": 300, "rms_norm_eps": 1,
     "rope_parameters": {"full_attention": {"rope_type": "proportional", "partial_rotary_factor": 0.25}}})"},
    {"gpt-oss steps", R"({"model_type": "gpt_oss", "num_local_experts": 4, "intermediate_size": 64,
     "rope_parameters": {"rope_type": "yarn", "factor": 4}})"},
    {"DeepSeek steps", R"({"model_type": "deepseek_v3", "num_key_value_heads": 4, "n_routed_experts": 4, "n_group": 1,
     "topk_group": 1, "first_k_dense_replace": 1, "q_lora_rank": 32, "kv_lora_rank": 32, "qk_nope_head_dim": 32,
     "qk_rope_head_dim": 16, "v_head_dim": 32})"},
    {"Falcon-H1 steps", R"({"model_type": "falcon_h1", "mamba_d_ssm": 128, "mamba_n_heads": 4, "mamba_d_state": 16,
     "mamba_rms_norm": true})"},
};

class TemporaryFolder {
 public:
  TemporaryFolder() : path_((fs::temp_directory_path() / "drover-doctor-XXXXXX").string()) {
    if (::mkdtemp(path_.data()) == nullptr) throw unwritable(path_, errno);
  }
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder() {
    std::error_code ignored;
    fs::remove_all(path_, ignored);
  }

  fs::path path() const { return path_; }

 private:
  std::string path_;
};

// The loss and the gradient norm of each step.
at::Tensor train_briefly(const config::Config& config) {
  constexpr int64_t steps = 4;
  data::SampleSet samples;
  for (const int length : {90, 41}) {
    std::vector<data::TokenId> ids;
    ids.reserve(length);
    for (int index = 0; index < length; ++index) ids.push_back((index * index + length) % 300);
    samples.add({ids, ids});
  }
  const comm::Job alone;
  PreparedRun run(config, alone, data::Purpose::training, PreparedRun::Data::left_out);
  const RunPlan plan = plan_training(run, {});
  const data::TrainingSequences sequences(data_context(*run.source), samples, std::nullopt);
  const std::unique_ptr<Objective> objective = make_objective({run, alone, plan.fit, &sequences});
  objective->load();
  std::vector<double> extra_metrics;
  for (int64_t step = 1; step <= steps; ++step) {
    const StepMetrics metrics = objective->take_step(step, {samples, {{0}, {1}}}, 1e-3);
    extra_metrics.insert(extra_metrics.end(), {metrics.loss, metrics.grad_norm});
  }
  return at::tensor(extra_metrics, at::kDouble);
}

Check check_model(const config::Config& settings, const char* name, const Json& model) {
  const bool is_exact =
      backend::local_machine(settings).precision(settings) == backend::Precision::fp32 && !settings.fp8;
  return run_check(name, is_exact ? 1e-4 : 0.02, [&] {
    const TemporaryFolder folder;
    write_json_file(folder.path() / "config.json", model);
    const std::string path = folder.path();
    const config::Config reference =
        config::load_config(std::nullopt, {"--base-model=" + path, "--output-dir=" + path, "--reinit-weights",
                                           "--max-steps=4", "--sequence-len=90", "--micro-batch-size=2", "--device=cpu",
                                           "--bf16=false", "--fused-kernels=false"})
            .config;
    config::Config config = reference;
    config.device = settings.device;
    config.bf16 = settings.bf16;
    config.fp16 = settings.fp16;
    config.fp8 = settings.fp8;
    config.fused_kernels = settings.fused_kernels;
    config.offload_optimizer = config::Toggle::on;
    return ops::error_between(train_briefly(config), train_briefly(reference));
  });
}

}  // namespace

std::vector<Check> check_training(const config::Config& settings) {
  std::vector<Check> checks;
  for (const auto& [name, own] : models) {
    Json model = Json::parse(common_sizes);
    model.update(Json::parse(own));
    checks.push_back(check_model(settings, name, model));
    // One model covers the casts and the loss scale. In fp16 some others overflow at first, and so skip steps.
    if (settings.fp16 || settings.fp8) break;
  }
  return checks;
}

}  // namespace drover::train
