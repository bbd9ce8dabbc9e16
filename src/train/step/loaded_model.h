// A loaded model: a rank's shard of its weights in a store, and a decoder and an engine that compute
// with them.
#pragma once

#include "backend/backend.h"
#include "checkpoint/training_state.h"
#include "engine/engine.h"
#include "plan/dry_run.h"
#include "plan/fit.h"
#include "train/optim/loss_scale.h"
#include "train/optim/optimizer.h"

namespace drover::train {

fs::path offload_folder(const config::Config& config);

class LoadedModel {
 public:
  enum class Use { inference, training };

  // For a further model of a run.
  struct Auxiliary {
    const LoadedModel* main;    // Whose lower tier it uses, if the two are in memory at once.
    LoadedModel* weight_owner;  // Of its shared parameters, if it has any.
    std::string name;
  };

  // Checks the files' headers and takes the memory, but reads no weight yet. Keeps the references. All ranks make each
  // call. Without a plan, nothing is offloaded. A model that resumes from `resumed` needs its base only for what is
  // frozen.
  LoadedModel(checkpoint::ModelSource& source, const comm::Job& job, Use use, const std::optional<plan::Fit>& plan = {},
              const checkpoint::Checkpoint* resumed = nullptr, const Auxiliary& auxiliary = {},
              data::FeatureCache* features = nullptr);

  void load();
  // Applies what changes from step to step: whether QAT is on, and which blocks are frozen.
  void begin_step(int64_t step);
  // Of the whole model, on all ranks together.
  double training_flops(const data::MicroBatch& batch, int64_t targets) const;

  const checkpoint::ModelSource& source() const { return source_; }
  // A further model's source has a config of its own.
  const config::Config& run_config() const { return run_config_; }
  const comm::Job& job() const { return job_; }
  const params::LocalShard& shard() const { return shard_; }
  const plan::Choices& choices() const { return choices_; }
  const checkpoint::InitialWeights& initial_weights() const { return initial_; }
  Optimizer make_optimizer();
  const LossScale& loss_scale() const { return loss_scale_; }
  void count_update(bool has_overflowed);
  at::Device device() const { return backend_.device; }
  int64_t peak_memory_bytes() const;  // Of this rank, on that device.
  const model::Decoder& decoder() const { return decoder_; }
  const engine::Engine& engine() const { return engine_; }

  checkpoint::FloatType export_type() const { return checkpoint::export_type(source_, initial_.sources().base_type); }
  // Writes the adapter if there is one, and otherwise the model.
  void export_to(const fs::path& folder) const;
  void write_state(const fs::path& folder) const;

 private:
  const checkpoint::ModelSource& source_;
  const config::Config& run_config_;
  const comm::Job& job_;
  Use use_;
  const checkpoint::Checkpoint* resumed_;
  plan::Choices choices_;
  params::LocalShard shard_;
  backend::Backend backend_;
  comm::Ranks ranks_;
  checkpoint::InitialWeights initial_;
  std::string name_;
  std::shared_ptr<backend::OffloadTier> tier_;
  params::Store store_;
  checkpoint::TrainingState state_;
  std::unique_ptr<data::ImageLoader> image_loader_;  // Null unless this rank runs a vision tower.
  model::Decoder decoder_;
  engine::Engine engine_;
  plan::DryRun dry_run_;
  LossScale loss_scale_;
};

}  // namespace drover::train
