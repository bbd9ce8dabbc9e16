#include "checkpoint/loading/weight_sources.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <set>
#include <span>

#include "base/error.h"
#include "checkpoint/files/encoded_tensors.h"
#include "checkpoint/loading/file_mapping.h"

namespace drover::checkpoint {
namespace {

std::string some_of(const std::vector<std::string>& names) {
  constexpr size_t shown = 8;
  const std::string more = names.size() > shown ? fmt::format(" and {} more", names.size() - shown) : "";
  return fmt::format("`{}`{}", fmt::join(std::span(names).first(std::min(shown, names.size())), "`, `"), more);
}

// Hands out the tensors of some files, and knows afterwards what was missing and what was left.
class Inventory {
 public:
  Inventory(StoredTensors tensors, Place place, int64_t stored_vocabulary, std::string remedy)
      : tensors_(std::move(tensors)),
        place_(std::move(place)),
        stored_vocabulary_(stored_vocabulary),
        remedy_(std::move(remedy)) {}

  std::optional<StoredTensor> take(const std::string& name, const params::Parameter& parameter) {
    const auto found = tensors_.find(name);
    if (found == tensors_.end()) return {};
    if (taken_.insert(name).second) check(name, found->second, parameter);
    return found->second;
  }

  std::optional<StoredTensor> take_from_stack(const std::string& name, const params::Parameter& parameter) {
    const std::optional<StoredTensor> whole = take(name, {.shape = parameter.file.stack.value().shape});
    // Otherwise `finish` throws.
    return whole && problems_.empty() ? slice_of_stack(*whole, parameter) : whole;
  }

  StoredTensors take_all_starting_with(const std::vector<std::string>& starts) {
    StoredTensors found;
    for (const auto& [name, tensor] : tensors_) {
      const auto starts_it = [&](const std::string& start) { return name.starts_with(start); };
      if (std::ranges::any_of(starts, starts_it) && taken_.insert(name).second) found[name] = tensor;
    }
    return found;
  }

  void report_missing(const std::string& name) { missing_.push_back(name); }

  // Tensors that end in one of `harmless_endings` may be left.
  void finish(const std::vector<std::string>& harmless_endings) {
    std::vector<std::string> unknown;
    for (const auto& [name, tensor] : tensors_) {
      const auto ends_it = [&](const std::string& ending) { return name.ends_with(ending); };
      if (!taken_.contains(name) && std::ranges::none_of(harmless_endings, ends_it)) unknown.push_back(name);
    }
    if (!missing_.empty())
      problems_.emplace_back(place_, fmt::format("the weights lack {}", some_of(missing_)), remedy_);
    if (!unknown.empty()) {
      problems_.emplace_back(place_, fmt::format("the weights hold {}, unknown to this model", some_of(unknown)),
                             remedy_);
    }
    if (!problems_.empty()) throw InputError(problems_);
  }

 private:
  void check(const std::string& name, const StoredTensor& tensor, const params::Parameter& parameter) {
    constexpr size_t most_listed = 8;
    if (problems_.size() >= most_listed) return;
    const Place file{tensor.file->path().string()};
    std::vector<int64_t> expected = parameter.file_shape();
    if (parameter.has_row_per_token() && tensor.shape != expected) expected[0] = stored_vocabulary_;
    if (!tensor.type) {
      problems_.emplace_back(file, fmt::format("`{}` has the type {}", name, tensor.type_name),
                             "Use weights in F32, F16 or BF16");
    } else if (tensor.shape != expected) {
      problems_.emplace_back(
          file, fmt::format("`{}` has the shape {} and should have {}", name, tensor.shape, expected), remedy_);
    }
  }

  StoredTensors tensors_;
  Place place_;
  int64_t stored_vocabulary_;
  std::string remedy_;
  std::set<std::string> taken_;
  std::vector<std::string> missing_;
  std::vector<InputError> problems_;
};

// `name` as a tensor of one of the modules within which PEFT's wrapper keeps it.
std::string within(const std::string& name, std::string_view inner) {
  const size_t dot = name.rfind('.');
  return adapter_tensor_name(fmt::format("{}.{}{}", name.substr(0, dot), inner, name.substr(dot)));
}

std::optional<StoredTensor> take_from_adapter(const std::string& name, const params::Parameter& parameter,
                                              Inventory& inventory) {
  if (name.empty()) return std::nullopt;
  std::optional<StoredTensor> tensor = inventory.take(adapter_tensor_name(name), parameter);
  if (!parameter.has_row_per_token()) return tensor;
  // PEFT saves all that an embedding's wrapper holds.
  inventory.take(within(name, "original_module"), parameter);
  for (const char* inner : {"base_layer", "modules_to_save", "token_adapter.base_layer"}) {
    if (const auto wrapped = inventory.take(within(name, inner), parameter); !tensor) tensor = wrapped;
  }
  return tensor;
}

// In PEFT the frozen one of a tied pair shares the other's frozen matrix, so a resized one may be saved only there.
void share_resized_embedding(const model::ModelSpec& model, const params::ParameterTable& table, Inventory& inventory,
                             WeightSources& sources) {
  const params::ParameterId head = table.at(model.names.head + ".weight");
  for (const auto& [id, other] : {std::pair<params::ParameterId, params::ParameterId>{0, head}, {head, 0}}) {
    if (table[id].trainable || (sources.tensors[id] && sources.tensors[id]->shape == table[id].shape)) continue;
    for (const char* inner : {"base_layer", "original_module"}) {
      if (const auto frozen = inventory.take(within(table[other].name, inner), table[id])) sources.tensors[id] = frozen;
    }
  }
}

}  // namespace

std::string adapter_tensor_name(const std::string& parameter) { return "base_model.model." + parameter; }

std::string adapter_tensor_name(const params::ParameterTable& table, const std::string& parameter) {
  const std::string module = parameter.substr(0, parameter.rfind('.'));
  if (table[table.at(parameter)].is_of_adapter()) return adapter_tensor_name(parameter);
  if (table.find(params::token_rows_name(module))) return within(parameter, "token_adapter.base_layer");
  const bool is_wrapped =
      (table.find(params::lora_a_name(module)) || table.find(params::lora_embedding_a_name(module)));
  return is_wrapped ? within(parameter, "base_layer") : adapter_tensor_name(parameter);
}

void add_base_weights(const fs::path& folder, const model::ModelSpec& model, int64_t stored_vocabulary,
                      const params::ParameterTable& table, WeightSources& sources) {
  StoredTensors stored = open_model_weights(folder);
  join_encoded_tensors(stored);
  Inventory inventory(std::move(stored), {folder.string()}, stored_vocabulary,
                      "Check that config.json and `overrides_of_model_config` describe these weights");
  const std::string& prefix = model.names.optional_prefix;
  const auto take = [&](const std::string& name, params::ParameterId id) -> std::optional<StoredTensor> {
    const params::Parameter& parameter = table[id];
    params::FileMapping file = parameter.file;
    for (const std::string& spelling : spellings_of(name, model.names)) {
      auto tensor = inventory.take(spelling, parameter);
      if (!tensor) continue;
      file.name = spelling;
      if (file.stack) file.stack->is_written = false;
      if (name == parameter.name) sources.layout[id] = file;
      return tensor;
    }
    if (auto tensor = name.starts_with(prefix) ? inventory.take(name.substr(prefix.size()), parameter) : std::nullopt)
      return tensor;
    for (const std::string& spelling :
         file.stack ? spellings_of(file.stack->name, model.names) : std::vector<std::string>()) {
      auto tensor = inventory.take_from_stack(spelling, parameter);
      if (!tensor) continue;
      file.stack->name = spelling;
      sources.layout[id] = file;
      return tensor;
    }
    return std::nullopt;
  };

  // A tied matrix may be stored under either name, or both.
  std::optional<StoredTensor> tied = model.tied_head ? take(model.names.head + ".weight", 0) : std::nullopt;
  if (const auto embedding = take(table[0].name, 0); embedding && model.tied_head) {
    if (tied) sources.tied_copies.emplace_back(*embedding, *tied);
    tied = embedding;
  }
  for (params::ParameterId id = 0; id < table.size(); ++id) {
    const params::Parameter& parameter = table[id];
    if (parameter.is_of_adapter()) continue;
    const bool is_tied = model.tied_head && parameter.has_row_per_token() && parameter.is_matrix();
    sources.tensors[id] = is_tied ? tied : take(parameter.name, id);
    if (!sources.tensors[id] && parameter.role != params::Role::scalar_head) inventory.report_missing(parameter.name);
  }
  sources.passed_through = inventory.take_all_starting_with(model.names.passed_through);
  inventory.finish(model.names.buffers);
  sources.base_type = sources.tensors[0]->type;
  for (params::ParameterId id = 0; id < table.size(); ++id) {
    const std::optional<StoredTensor>& tensor = sources.tensors[id];
    const kernels::Quantisation format =
        tensor && tensor->encoded ? tensor->encoded->kind : kernels::Quantisation::none;
    // Only MXFP4's stacks are decoded as gpt-oss holds them.
    const bool is_turned = format == kernels::Quantisation::mxfp4 && table[id].expert;
    if ((format == kernels::Quantisation::none || is_turned == table[id].file.transposed) &&
        (!is_published(table[id].quantisation) || table[id].quantisation == format))
      continue;
    throw InputError({folder.string()},
                     fmt::format("`{}` is quantised in a way that this model's is not", table[id].name),
                     "Download the model again, or use its unquantised release");
  }
}

void add_adapter_weights(const fs::path& folder, const model::ModelSpec& model, int64_t stored_vocabulary,
                         const params::ParameterTable& table, WeightSources& sources) {
  const fs::path path = folder / adapter_weights_file_name;
  if (!fs::exists(path)) {
    throw InputError({folder.string()}, "has no adapter_model.safetensors",
                     "Save the adapter with PEFT's save_pretrained(..., safe_serialization=True)");
  }
  Inventory inventory(open_safetensors(path), {path.string()}, stored_vocabulary,
                      "Check that the adapter was trained on this `base_model`, with these added tokens");
  for (params::ParameterId id = 0; id < table.size(); ++id) {
    const params::Parameter& parameter = table[id];
    auto tensor = take_from_adapter(parameter.name, parameter, inventory);
    if (auto head = take_from_adapter(parameter.tied_name, parameter, inventory)) {
      if (tensor) sources.tied_copies.emplace_back(*tensor, *head);
      tensor = head;
    }
    if (tensor) {
      sources.tensors[id] = tensor;
    } else if (parameter.trainable && parameter.role != params::Role::scalar_head) {
      inventory.report_missing(adapter_tensor_name(parameter.name));
    }
  }
  if (model.tied_head && !model.scalar_head) share_resized_embedding(model, table, inventory, sources);
  inventory.finish(model.names.buffers);
}

}  // namespace drover::checkpoint
