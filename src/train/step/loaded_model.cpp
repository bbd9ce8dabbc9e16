#include "train/step/loaded_model.h"

#include <fmt/format.h>

#include <numeric>

#include "backend/device/gpu.h"
#include "backend/memory/allocator.h"
#include "base/log.h"
#include "base/progress.h"
#include "base/words.h"
#include "checkpoint/loading/loftq.h"
#include "checkpoint/loading/magnitudes.h"
#include "params/lisa.h"
#include "train/report/memory.h"
#include "train/setup/job_setup.h"

namespace drover::train {
namespace {

checkpoint::WeightSources open_sources(checkpoint::ModelSource& source, const comm::Job& job,
                                       const checkpoint::Checkpoint* resumed) {
  const params::ParameterTable& table = source.table();
  checkpoint::WeightSources sources;
  if (resumed == nullptr || source.exports_depend_on_base() ||
      table.count_elements(true) < table.count_elements(false)) {
    job.now_doing("opening the weights");
    job.one_rank_first([&] { sources = source.open_weights(); });
  } else {
    sources.base_type = resumed->manifest.base_type;
    sources.tensors.resize(table.size());
  }
  return sources;
}

params::LocalShard own_shard(const checkpoint::ModelSource& source, const comm::Job& job, const comm::Mesh& mesh) {
  const params::RuleMatches rules = params::match_partition_rules(source.config().partition_rules, source.table());
  return params::local_shard(source.table(), rules.is_sharded, mesh, mesh.coordinates(job.world().rank()));
}

std::unique_ptr<backend::OffloadTier> make_tier(const config::Config& config, const backend::Backend& backend,
                                                const std::optional<plan::Fit>& plan, int64_t stage) {
  if (!plan || !plan->choices.offloads()) return nullptr;
  const int64_t bytes = plan->memory.stages[stage].offloaded_bytes;
  return backend.device.is_cpu() ? backend::make_file_tier(offload_folder(config), bytes)
                                 : backend::make_host_tier(bytes);
}

std::unique_ptr<data::ImageLoader> make_image_loader(const checkpoint::ModelSource& source,
                                                     const params::LocalShard& shard) {
  if (!source.spec().vision || !shard.runs(0) || source.codec() == nullptr || !source.codec()->images.processor)
    return nullptr;
  return std::make_unique<data::ImageLoader>(*source.codec()->images.processor);
}

// For the line that introduces the model.
std::string describe_tower(const params::ParameterTable& table, bool trains) {
  int64_t all = 0, trained = 0;
  for (const params::Parameter& parameter : table.parameters()) {
    all += table.is_of_tower(parameter) ? parameter.size() : 0;
    trained += table.is_of_tower(parameter) && parameter.trainable ? parameter.size() : 0;
  }
  if (all == 0) return "";
  return fmt::format("; the vision tower has {}{}", format_count(all),
                     !trains        ? ""
                     : trained == 0 ? ", and is frozen"
                                    : fmt::format(", {} of them trained", format_count(trained)));
}

params::StoreOptions store_options(const config::OptimizerConfig& config, const backend::Backend& backend,
                                   LoadedModel::Use use, const plan::Choices& choices, backend::OffloadTier* tier,
                                   params::Store* weight_owner) {
  params::StoreOptions options{.device = backend.device,
                               .compute_type = backend.compute_type,
                               .parameter_tier = choices.offload_params ? tier : nullptr,
                               .optimizer_tier = choices.offload_optimizer ? tier : nullptr,
                               .weight_owner = weight_owner,
                               .joins_chunks = backend.updates_whole_buffers};
  if (use == LoadedModel::Use::training) options.optimizer = config.optimizer;
  return options;
}

}  // namespace

fs::path offload_folder(const config::Config& config) { return config.offload_dir.value_or(config.output_dir); }

LoadedModel::LoadedModel(checkpoint::ModelSource& source, const comm::Job& job, Use use,
                         const std::optional<plan::Fit>& plan, const checkpoint::Checkpoint* resumed,
                         const Auxiliary& auxiliary, data::FeatureCache* features)
    : source_(source),
      run_config_(auxiliary.main != nullptr ? auxiliary.main->run_config_ : source.config()),
      job_(job),
      use_(use),
      resumed_(resumed),
      choices_(plan ? plan->choices : plan::Choices()),
      shard_(own_shard(source, job, choices_.mesh)),
      backend_(backend::start_backend(source.config())),
      ranks_(comm::ranks_on(job, choices_.mesh,
                            params::kv_replicas(source.table(), choices_.mesh.size.tensor, shard_.at.tensor),
                            backend_.device, run_config_.reduces_in_bf16())),
      initial_(source.spec(), source.table(), open_sources(source, job, resumed), source.config().seed),
      name_(auxiliary.name.empty() ? "model" : auxiliary.name),
      tier_(auxiliary.main != nullptr ? auxiliary.main->tier_
                                      : make_tier(source.config(), backend_, plan, shard_.at.pipeline)),
      store_(shard_, ranks_,
             store_options(source.config(), backend_, use, choices_, tier_.get(),
                           auxiliary.weight_owner != nullptr ? &auxiliary.weight_owner->store_ : nullptr)),
      state_(source, shard_.table, initial_, store_, ranks_.world),
      image_loader_(make_image_loader(source, shard_)),
      decoder_(source.spec(), shard_.table, *backend_.operations, store_, ranks_, {image_loader_.get(), features}),
      engine_(decoder_, store_, tier_.get(), job),
      dry_run_(source.spec(), source.table()),
      loss_scale_(source.config().fp16) {
  if (plan && device().is_cpu())
    backend::tensor_arena().keep_at_most(plan->memory.stages[shard_.at.pipeline].heap_bytes);
  if (job.world().size() > 1)
    require_same(job, initial_.fingerprint(false), auxiliary.main != nullptr ? "the " + name_ : "the base model");
}

void LoadedModel::load() {
  const params::ParameterTable& table = source_.table();
  const std::string trained =
      use_ == Use::training ? fmt::format(", {} of them trained", format_count(table.count_elements(true))) : "";
  std::string title = name_;
  title[0] = static_cast<char>(std::toupper(title[0]));
  log_info(fmt::format("{}: {}, {} parameters{}{}; {}", title, source_.spec().family,
                       format_count(table.count_elements(false)), trained, describe_tower(table, use_ == Use::training),
                       backend_.summary));

  job_.now_doing("loading");
  if (resumed_ == nullptr) {
    checkpoint::start_from_rounding_errors(table, job_.world(), initial_);
    checkpoint::start_from_row_lengths(table, shard_.table, initial_);
  }
  constexpr double seconds_between_lines = 10;
  Progress progress("Loading", table.size(), seconds_between_lines);
  for (params::ParameterId id = 0; id < table.size(); ++id) {
    if (resumed_ != nullptr && table[id].trainable) continue;
    state_.start(id);
    progress.update(id + 1, fmt::format("{}/{} tensors", id + 1, table.size()));
  }
  if (resumed_ != nullptr) {
    state_.read(*resumed_);
    loss_scale_.read(resumed_->folder);
  }
  store_.set_gradient_scale(loss_scale_.value());
  store_.share_weights();
  // An evaluation computes as the step before it did.
  if (use_ == Use::training) decoder_.set_step(resumed_ != nullptr ? resumed_->manifest.state.step : 0);
}

void LoadedModel::begin_step(int64_t step) {
  decoder_.set_step(step);
  store_.set_frozen_units(params::frozen_units(source_.config(), shard_.table, step - loss_scale_.skipped_updates()));
}

double LoadedModel::training_flops(const data::MicroBatch& batch, int64_t targets) const {
  const int64_t shared = decoder_.shares_prefixes() ? std::reduce(batch.repeated.begin(), batch.repeated.end()) : 0;
  return dry_run_.training_flops(batch.document_starts, targets, shared, store_.frozen_units(), batch.images);
}

Optimizer LoadedModel::make_optimizer() {
  return {{source_.config(), source_.table(), shard_, ranks_.world, *backend_.operations, store_}};
}

void LoadedModel::count_update(bool has_overflowed) {
  loss_scale_.count_update(has_overflowed);
  store_.set_gradient_scale(loss_scale_.value());
}

int64_t LoadedModel::peak_memory_bytes() const {
  return device().is_cpu() ? train::peak_memory_bytes() : backend::gpu_runtime()->memory().peak_reserved;
}

void LoadedModel::write_state(const fs::path& folder) const {
  state_.write(folder);
  if (job_.world().leads()) loss_scale_.write(folder);
}

void LoadedModel::export_to(const fs::path& folder) const {
  job_.now_doing("exporting");
  checkpoint::export_weights(source_, checkpoint::result_kind(source_), state_.weights(), export_type(), folder);
}

}  // namespace drover::train
