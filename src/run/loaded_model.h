// A blueprint brought to life: a rank's share of its weights in a store, and a decoder and an engine that compute with
// them.
#pragma once

#include "checkpoint/training_state.h"
#include "engine/engine.h"
#include "ops/backend.h"
#include "optim/loss_scale.h"
#include "optim/optimizer.h"
#include "plan/fit.h"

namespace drover {

fs::path offload_folder(const Config& config);

class LoadedModel {
 public:
  enum class Use { inference, training };

  // For a further model of a run.
  struct Company {
    LoadedModel* main;    // Whose lower tier it uses, if the two are in memory at once.
    LoadedModel* lender;  // Of its borrowed parameters, if it has any.
    std::string name;
  };

  // Checks the files' headers and takes the memory, but reads no weight yet. Keeps the references. All ranks make each
  // call. Without a plan, nothing is offloaded. A model that resumes from `resumed` needs its base only for what is
  // frozen.
  LoadedModel(Blueprint& blueprint, const Job& job, Use use, const std::optional<Fit>& plan = {},
              const Checkpoint* resumed = nullptr, const Company& company = {});

  void load();
  // Starts QAT's rounding, and draws LISA's blocks, where they are due.
  void begin_step(int64_t step);
  const std::set<int64_t>& resting_units() const { return store_.resting_units(); }

  const Blueprint& blueprint() const { return blueprint_; }
  const Config& run_config() const { return run_config_; }  // A further model's blueprint has a config of its own.
  const Job& job() const { return job_; }
  const ModelShare& share() const { return share_; }
  const Choices& choices() const { return choices_; }
  const InitialWeights& initial_weights() const { return initial_; }
  Optimizer make_optimizer();
  const LossScale& loss_scale() const { return loss_scale_; }
  void count_update(bool has_overflowed);
  at::Device device() const { return backend_.device; }
  int64_t peak_memory_bytes() const;  // Of this rank, on that device.
  const Decoder& decoder() const { return decoder_; }
  const Engine& engine() const { return engine_; }

  FloatType export_type() const { return drover::export_type(blueprint_, initial_.sources().base_type); }
  // Writes the adapter if there is one, and otherwise the model.
  void export_to(const fs::path& folder) const;
  void write_state(const fs::path& folder) const;

 private:
  const Blueprint& blueprint_;
  const Config& run_config_;
  const Job& job_;
  Use use_;
  const Checkpoint* resumed_;
  Choices choices_;
  ModelShare share_;
  ops::Backend backend_;
  Ranks ranks_;
  InitialWeights initial_;
  std::string name_;
  std::shared_ptr<LowerTier> tier_;
  Store store_;
  TrainingState state_;
  Decoder decoder_;
  Engine engine_;
  LossScale loss_scale_;
};

}  // namespace drover
