#include "checkpoint/manifest.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/digest.h"
#include "base/json.h"
#include "checkpoint/written_files.h"

namespace drover::checkpoint {
namespace {

constexpr const char* format_name = "drover-checkpoint";
constexpr int64_t newest_version = 2;

// The manifest opens with the digest of all that follows this line, in every version of the format.
std::string seal_for(std::string_view rest) { return fmt::format("{{\"sha256\": \"{}\",\n", Digest().add(rest).hex()); }

Json type_to_json(std::optional<FloatType> type) { return type ? Json(torch_name(*type)) : Json(); }

Json to_json(const RunState& state) {
  return {{"is_evaluated", state.is_evaluated},
          {"high_losses", state.high_losses},
          {"best_eval_loss", state.best_eval_loss ? Json(*state.best_eval_loss) : Json()},
          {"best_step", state.best_step},
          {"evaluations_since_best", state.evaluations_since_best}};
}

Manifest from_json(const Json& json) {
  const Json& state = json.at("state");
  Manifest manifest{.state = {.step = json.at("step"),
                              .is_evaluated = state.at("is_evaluated"),
                              .high_losses = state.at("high_losses"),
                              .best_step = state.at("best_step"),
                              .evaluations_since_best = state.at("evaluations_since_best")},
                    .identity = {json.at("fingerprints")},
                    .settings = json.at("settings").dump(),
                    .export_type = float_type_named(json.at("export_dtype").get<std::string>()).value()};
  if (const Json& best = state.at("best_eval_loss"); !best.is_null()) manifest.state.best_eval_loss = best;
  if (const Json& base = json.at("base_dtype"); !base.is_null()) {
    manifest.base_type = float_type_named(base.get<std::string>());
  }
  for (const Json& entry : json.at("data")) manifest.identity.data.push_back({entry.at("file"), entry.at("samples")});
  return manifest;
}

Json list_files(const fs::path& folder) {
  std::map<std::string, Json> files;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder)) {
    if (entry.is_directory()) continue;
    files[entry.path().lexically_relative(folder)] = {{"bytes", entry.file_size()},
                                                      {"sha256", Digest().add_file(entry).hex()}};
  }
  return files;
}

void check_file(const fs::path& path, const Json& listed) {
  std::error_code missing;
  const uint64_t bytes = fs::file_size(path, missing);
  if (missing) throw DamagedCheckpoint(path, fmt::format("cannot be read ({})", missing.message()));
  if (const uint64_t expected = listed.at("bytes"); bytes != expected) {
    throw DamagedCheckpoint(path, fmt::format("has {} bytes, and was written with {}", bytes, expected));
  }
  if (listed.at("sha256") != Digest().add_file(path).hex())
    throw DamagedCheckpoint(path, "does not match its checksum");
}

Json read_sealed(const fs::path& path) {
  if (std::error_code missing; !fs::is_regular_file(path, missing)) {
    throw DamagedCheckpoint(path, "is missing, so the folder is not a checkpoint of Drover's");
  }
  const std::string text = read_file(path);
  const size_t rest = text.find('\n') + 1;
  Json json = Json::parse(text, nullptr, /*allow_exceptions=*/false);
  const Json version = json.is_object() ? json.value("version", Json()) : Json();
  const std::string other_version =
      version.is_number_integer() && (version < 1 || version > newest_version)
          ? fmt::format("has the format version {}, while this Drover reads versions 1 to {}", version.dump(),
                        newest_version)
          : "";
  if (text.substr(0, rest) != seal_for(std::string_view(text).substr(rest))) {
    throw DamagedCheckpoint(path,
                            "does not match its checksum" + (other_version.empty() ? "" : ", and " + other_version));
  }
  if (!other_version.empty()) throw InputError({path.string()}, other_version, "Upgrade Drover");
  return json;
}

}  // namespace

DamagedCheckpoint::DamagedCheckpoint(const fs::path& file, std::string_view problem)
    : InputError({file.string()}, problem, "Restore the file from a copy, or use another checkpoint"),
      finding_(fmt::format("{} {}", file.string(), problem)) {}

bool Checkpoint::holds_adapter() const { return std::ranges::count(files, adapter_weights_file_name) > 0; }

StoredTensors Checkpoint::open_weights() const {
  return holds_adapter() ? open_safetensors(folder / adapter_weights_file_name) : open_model_weights(folder);
}

Checkpoint Checkpoint::part(const std::string& subfolder) const {
  Checkpoint inner{folder / subfolder, manifest};
  for (const std::string& name : files) {
    if (name.starts_with(subfolder + "/")) inner.files.push_back(name.substr(subfolder.size() + 1));
  }
  return inner;
}

void write_manifest(const Manifest& manifest, const fs::path& folder) {
  Json data = Json::array();
  for (const auto& [file, samples] : manifest.identity.data) data.push_back({{"file", file}, {"samples", samples}});
  const Json files = list_files(folder);
  // The oldest that can state it, so that earlier releases read all that they can.
  int64_t version = 1;
  for (const auto& file : files.items()) version = file.key().ends_with(offset_file_ending) ? 2 : version;
  const Json json = {{"format", format_name},
                     {"version", version},
                     {"step", manifest.state.step},
                     {"state", to_json(manifest.state)},
                     {"base_dtype", type_to_json(manifest.base_type)},
                     {"export_dtype", type_to_json(manifest.export_type)},
                     {"files", files},
                     {"fingerprints", manifest.identity.parts},
                     {"data", data},
                     {"settings", Json::parse(manifest.settings)}};
  const std::string text = json.dump(1, ' ', false, Json::error_handler_t::replace) + "\n";
  const std::string rest = text.substr(text.find('\n') + 1);
  write_file(folder / manifest_file_name, seal_for(rest) + rest);
}

Checkpoint open_checkpoint(const fs::path& folder, bool is_checked) {
  const fs::path path = folder / manifest_file_name;
  const Json json = read_sealed(path);
  try {
    Checkpoint checkpoint{folder, from_json(json)};
    for (const auto& [name, listed] : json.at("files").items()) {
      if (!stays_inside_folder(name)) throw DamagedCheckpoint(path, "lists a file outside its folder");
      if (!is_checked) check_file(folder / name, listed);
      checkpoint.files.push_back(name);
    }
    return checkpoint;
  } catch (const Json::exception& error) {
    throw DamagedCheckpoint(path, fmt::format("is malformed: {}", error.what()));
  }
}

}  // namespace drover::checkpoint
