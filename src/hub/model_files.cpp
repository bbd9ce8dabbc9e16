// Which files make up each part of a model, and whether a name is a folder or a Hub id.
#include "hub/model_files.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <set>

#include "base/json.h"
#include "base/log.h"
#include "base/near_path.h"
#include "hub/repository.h"

namespace drover::hub {
namespace {

using Names = std::vector<std::string>;

constexpr const char* weight_index = "model.safetensors.index.json";

// A model's files are asked for by name, since mirrors have no listings.
struct PartFiles {
  Names needed;     // The first that exists is taken.
  Names optional;   // Fetched first, so that a cache with the needed file has these too.
  Names old_forms;  // Files that Python can convert.
  std::string_view conversion;
  // Of use only with the needed file, so fetched after it. config.json has a say in a tokenizer's class, which must
  // not depend on what else the cache holds.
  Names companions;
};

Names with_tokenizer_settings(Names names) {
  names.insert(names.begin(),
               {"tokenizer_config.json", "special_tokens_map.json", "added_tokens.json", "chat_template.jinja",
                "chat_template.json", "additional_chat_templates/tool_use.jinja"});
  return names;
}

PartFiles files_of(ModelPart part) {
  switch (part) {
    case ModelPart::config:
      return {{"config.json"}, {"generation_config.json"}};
    case ModelPart::tokenizer:
      return {{"tokenizer.json"},
              with_tokenizer_settings({}),
              {"tokenizer.model", "vocab.json", "tekken.json"},
              "from transformers import AutoTokenizer as T; T.from_pretrained({0}).save_pretrained('converted')",
              {"config.json", "tokenizer.model", "vocab.json", "merges.txt"}};
    case ModelPart::weights:
      return {{"model.safetensors", weight_index},
              {},
              {"pytorch_model.bin", "pytorch_model.bin.index.json"},
              "from transformers import AutoModelForCausalLM as M, AutoTokenizer as T; "
              "[c.from_pretrained({0}).save_pretrained('converted') for c in (M, T)]"};
    case ModelPart::weight_names:
      return {{weight_index, "model.safetensors"}};
    case ModelPart::processor:
      return {{"config.json"}, {processor_file_names.begin(), processor_file_names.end()}};
    case ModelPart::adapter:
      break;
  }
  return {{"adapter_model.safetensors"},
          with_tokenizer_settings({"tokenizer.json", "adapter_config.json", "model_config_overrides.json",
                                   "processor_config.json", "preprocessor_config.json"}),
          {"adapter_model.bin"},
          "from peft import AutoPeftModelForCausalLM as M; M.from_pretrained({0}).save_pretrained('converted')",
          {"config.json"}};
}

void check_hub_id(const std::string& name, const Place& place) {
  std::error_code absent;
  if (fs::exists(name, absent)) {
    throw InputError(place, fmt::format("`{}` is a file", name), "Give the folder that holds the model's files");
  }
  if (name.find("://") != std::string::npos) {
    throw InputError(place, "a web address is not a model name",
                     "Give the Hub id alone, such as `openai-community/gpt2`");
  }
  if (!is_repository_id(name)) {
    const std::optional<fs::path> meant = near_path(name, /*only_folders=*/true);
    throw InputError(place, fmt::format("`{}` looks like a path, but there is no such folder", name),
                     meant ? fmt::format("Did you mean {:?}?", meant->string())
                           : "Check the path: it starts at the working folder. A Hub id looks like "
                             "`owner/name`");
  }
}

std::set<std::string> shard_names(const fs::path& index_file) {
  constexpr std::string_view remedy = "Choose another repository or revision";
  const Json index = read_json_object(index_file);
  const auto weight_map = index.find("weight_map");
  if (weight_map == index.end() || !weight_map->is_object()) {
    throw InputError({index_file.string()}, "has no `weight_map`", remedy);
  }
  std::set<std::string> names;
  for (const Json& shard : *weight_map) {
    const std::string name = shard.is_string() ? shard.get<std::string>() : "";
    if (!is_plain_path(name, "._-+=,@() ") || !name.ends_with(".safetensors")) {
      throw InputError({index_file.string()},
                       fmt::format("the shard {} is not a safetensors file inside the repository",
                                   shard.dump(-1, ' ', true).substr(0, 200)),
                       remedy);
    }
    names.insert(name);
  }
  return names;
}

}  // namespace

struct ModelFiles::State {
  std::string name;
  std::string revision;
  Place place;
  std::optional<Repository> repository;  // None for a folder.

  void fetch_shards() {
    for (const std::string& shard : shard_names(repository->folder() / weight_index)) {
      if (repository->fetch(shard)) continue;
      repository->report_absent({shard});
      throw InputError(place, fmt::format("`{}` lacks {}, which its index lists", name, shard),
                       "Choose another repository or revision");
    }
  }

  InputError absence(const PartFiles& files) {
    const std::string problem = fmt::format("`{}` has no {}", name, fmt::join(files.needed, " or "));
    for (const std::string& old_form : files.old_forms) {
      if (!repository->has(old_form)) continue;
      const std::string arguments = fmt::format("'{}', revision='{}'", name, revision);
      return {place, fmt::format("{}, only {}, which Drover does not read", problem, old_form),
              fmt::format("Run `python -c \"{}\"`, and use the folder `converted`",
                          fmt::format(fmt::runtime(files.conversion), arguments))};
    }
    return {place, problem, "Check that it is the right repository, and in the Hugging Face format"};
  }
};

ModelFiles::ModelFiles(std::string name, std::string revision, Place place)
    : state_(std::make_unique<State>(std::move(name), std::move(revision), std::move(place))) {
  State& state = *state_;
  if (state.revision.empty()) state.revision = "main";
  if (std::error_code absent; fs::is_directory(state.name, absent)) {
    if (state.revision == "main") return;
    log_note(fmt::format("`{}` is a folder, so the revision `{}` has no effect", state.name, state.revision));
    return;
  }
  check_hub_id(state.name, state.place);
  if (!is_revision(state.revision)) {
    throw InputError(state.place, fmt::format("`{}` cannot be a revision", state.revision),
                     "Set `revision_of_model` to a branch, tag or commit");
  }
  state.repository.emplace(RepositoryKind::model, state.name, state.revision, state.place, read_environment());
}

ModelFiles::ModelFiles(ModelFiles&&) noexcept = default;
ModelFiles::~ModelFiles() = default;

fs::path ModelFiles::fetch(ModelPart part) {
  if (!state_->repository) return state_->name;
  Repository& repository = *state_->repository;
  const PartFiles files = files_of(part);
  Names likely_files = files.needed;
  likely_files.insert(likely_files.end(), files.old_forms.begin(), files.old_forms.end());
  likely_files.emplace_back(part == ModelPart::config ? "adapter_config.json" : "config.json");
  repository.pin(likely_files);

  for (const std::string& name : files.optional) repository.fetch(name);
  for (const std::string& name : files.needed) {
    if (!repository.fetch(name)) continue;
    if (name == weight_index && part == ModelPart::weights) state_->fetch_shards();
    for (const std::string& other : files.companions) repository.fetch(other);
    return repository.folder();
  }
  repository.report_absent(files.needed);
  throw state_->absence(files);
}

}  // namespace drover::hub
