#include <ATen/ops/tensor.h>

#include "config/load.h"
#include "train/doctor/checks.h"
#include "train/objectives/objective.h"
#include "train/run_plan.h"

namespace drover::train {
namespace {

constexpr const char* model =
    R"({"model_type": "qwen3_moe", "hidden_size": 128, "intermediate_size": 256, "head_dim": 32,
    "num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2, "vocab_size": 300, "num_experts": 4,
    "num_experts_per_tok": 4, "moe_intermediate_size": 64, "mlp_only_layers": [0]})";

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

}  // namespace

Check check_training(const config::Config& settings) {
  const bool is_exact =
      backend::local_machine(settings).precision(settings) == backend::Precision::fp32 && !settings.fp8;
  return run_check("training steps", is_exact ? 1e-4 : 0.02, [&] {
    const TemporaryFolder folder;
    write_file(folder.path() / "config.json", model);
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

}  // namespace drover::train
