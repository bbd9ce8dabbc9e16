#include "train/loaded_model.h"

#include <fmt/format.h>

#include "base/log.h"
#include "base/progress.h"
#include "base/words.h"
#include "checkpoint/export.h"
#include "optim/optimizer.h"

namespace drover {
namespace {

StoreOptions store_options(const Config& config, const ops::Backend& backend, LoadedModel::Use use) {
  StoreOptions options{backend.device, backend.compute_type};
  if (use == LoadedModel::Use::training) options.optimizer_slots = optimizer_slots(config.optimizer);
  return options;
}

}  // namespace

LoadedModel::LoadedModel(Blueprint& blueprint, Use use)
    : blueprint_(blueprint),
      backend_(ops::start_backend(blueprint.config())),
      initial_(blueprint.description(), blueprint.table(), blueprint.open_weights(), blueprint.config().seed),
      store_(blueprint.table(), store_options(blueprint.config(), backend_, use)),
      decoder_(blueprint.description(), blueprint.table(), *backend_.operations, store_) {
  const ParameterTable& table = blueprint.table();
  const std::string trained =
      use == Use::training ? fmt::format(", {} of them trained", format_count(table.count_elements(true))) : "";
  log_info(fmt::format("Model: {}, {} parameters{}; {}", blueprint.description().family,
                       format_count(table.count_elements(false)), trained, backend_.summary));

  constexpr double seconds_between_lines = 10;
  Progress progress("Loading", table.size(), seconds_between_lines);
  for (ParameterId id = 0; id < table.size(); ++id) {
    store_.assign(id, initial_.read(id));
    progress.update(id + 1, fmt::format("{}/{} tensors", id + 1, table.size()));
  }
}

void LoadedModel::export_to(const fs::path& folder) const {
  // The store may hold a frozen weight only rounded, so it is taken from its file again.
  const WeightReader read = [&](ParameterId id) {
    return store_.master(id).defined() ? store_.master(id) : initial_.read(id);
  };
  (blueprint_.lora() ? export_adapter : export_model)(blueprint_, read, initial_.sources().base_type, folder);
}

}  // namespace drover
