#include "run/loaded_model.h"

#include <fmt/format.h>

#include "base/log.h"
#include "base/progress.h"
#include "base/words.h"
#include "checkpoint/loftq.h"
#include "device/gpu.h"
#include "ops/qat_rounding.h"
#include "optim/lisa.h"
#include "report/memory.h"
#include "run/job_setup.h"
#include "store/allocator.h"

namespace drover {
namespace {

WeightSources open_sources(Blueprint& blueprint, const Job& job, const Checkpoint* resumed) {
  const ParameterTable& table = blueprint.table();
  WeightSources sources;
  if (resumed == nullptr || table.count_elements(true) < table.count_elements(false)) {
    job.now_doing("opening the weights");
    job.one_rank_first([&] { sources = blueprint.open_weights(); });
  } else {
    sources.base_type = resumed->manifest.base_type;
    sources.tensors.resize(table.size());
  }
  return sources;
}

ModelShare own_share(const Blueprint& blueprint, const Job& job, const Mesh& mesh) {
  const RuleMatches rules = match_partition_rules(blueprint.config().partition_rules, blueprint.table());
  return share_of(blueprint.description(), blueprint.table(), rules.is_sharded, mesh,
                  mesh.coordinates(job.world().rank()));
}

std::unique_ptr<LowerTier> make_tier(const Config& config, const ops::Backend& backend, const std::optional<Fit>& plan,
                                     int64_t stage) {
  if (!plan || !plan->choices.offloads()) return nullptr;
  const int64_t bytes = plan->memory.stages[stage].offloaded_bytes;
  return backend.device.is_cpu() ? make_file_tier(offload_folder(config), bytes) : make_host_tier(bytes);
}

StoreOptions store_options(const Config& config, const ops::Backend& backend, LoadedModel::Use use,
                           const Choices& choices, LowerTier* tier, Store* lender) {
  StoreOptions options{.device = backend.device,
                       .compute_type = backend.compute_type,
                       .parameter_tier = choices.offload_params ? tier : nullptr,
                       .optimizer_tier = choices.offload_optimizer ? tier : nullptr,
                       .lender = lender};
  if (use == LoadedModel::Use::training) options.optimizer = config.optimizer;
  return options;
}

}  // namespace

fs::path offload_folder(const Config& config) { return config.offload_dir.value_or(config.output_dir); }

LoadedModel::LoadedModel(Blueprint& blueprint, const Job& job, Use use, const std::optional<Fit>& plan,
                         const Checkpoint* resumed, const Company& company)
    : blueprint_(blueprint),
      run_config_(company.main != nullptr ? company.main->run_config_ : blueprint.config()),
      job_(job),
      use_(use),
      resumed_(resumed),
      choices_(plan ? plan->choices : Choices()),
      share_(own_share(blueprint, job, choices_.mesh)),
      backend_(ops::start_backend(blueprint.config())),
      ranks_(ranks_on(job, choices_.mesh, blueprint.description(), backend_.device)),
      initial_(blueprint.description(), blueprint.table(), open_sources(blueprint, job, resumed),
               blueprint.config().seed),
      name_(company.name.empty() ? "model" : company.name),
      tier_(company.main != nullptr ? company.main->tier_
                                    : make_tier(blueprint.config(), backend_, plan, share_.at.pipeline)),
      store_(share_, ranks_,
             store_options(blueprint.config(), backend_, use, choices_, tier_.get(),
                           company.lender != nullptr ? &company.lender->store_ : nullptr)),
      state_(blueprint, share_.table, initial_, store_, ranks_.world),
      decoder_(share_, *backend_.operations, store_, ranks_),
      engine_(decoder_, store_, tier_.get(), job),
      loss_scale_(blueprint.config().fp16) {
  if (plan && device().is_cpu()) tensor_arena().keep_at_most(plan->memory.stages[share_.at.pipeline].heap_bytes);
  if (job.world().size() > 1)
    require_same(job, initial_.fingerprint(false), company.main != nullptr ? "the " + name_ : "the base model");
}

void LoadedModel::load() {
  const ParameterTable& table = blueprint_.table();
  const std::string trained =
      use_ == Use::training ? fmt::format(", {} of them trained", format_count(table.count_elements(true))) : "";
  std::string title = name_;
  title[0] = static_cast<char>(std::toupper(title[0]));
  log_info(fmt::format("{}: {}, {} parameters{}; {}", title, blueprint_.description().family,
                       format_count(table.count_elements(false)), trained, backend_.summary));

  job_.now_doing("loading");
  if (resumed_ == nullptr) start_from_rounding_errors(table, job_.world(), initial_);
  constexpr double seconds_between_lines = 10;
  Progress progress("Loading", table.size(), seconds_between_lines);
  for (ParameterId id = 0; id < table.size(); ++id) {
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
  // An evaluation rounds as the step before it did.
  const QatConfig& qat = blueprint_.config().qat;
  const int64_t last_step = resumed_ != nullptr ? resumed_->manifest.state.step : 0;
  if (use_ == Use::inference || ops::step_rounds(qat, last_step)) decoder_.start_rounding(qat);
}

void LoadedModel::begin_step(int64_t step) {
  const Config& config = blueprint_.config();
  if (ops::step_rounds(config.qat, step)) decoder_.start_rounding(config.qat);
  store_.set_resting_units(drover::resting_units(config, share_.table.units(), step - loss_scale_.skipped_updates()));
}

Optimizer LoadedModel::make_optimizer() {
  return {{blueprint_.config(), blueprint_.description(), blueprint_.table(), share_, ranks_.world,
           *backend_.operations, store_}};
}

void LoadedModel::count_update(bool has_overflowed) {
  loss_scale_.count_update(has_overflowed);
  store_.set_gradient_scale(loss_scale_.value());
}

int64_t LoadedModel::peak_memory_bytes() const {
  return device().is_cpu() ? drover::peak_memory_bytes() : gpu_runtime()->memory().peak_reserved;
}

void LoadedModel::write_state(const fs::path& folder) const {
  state_.write(folder);
  if (job_.world().leads()) loss_scale_.write(folder);
}

void LoadedModel::export_to(const fs::path& folder) const {
  job_.now_doing("exporting");
  export_weights(blueprint_, result_kind(blueprint_), state_.weights(), export_type(), folder);
}

}  // namespace drover
