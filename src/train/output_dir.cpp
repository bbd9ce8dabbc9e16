#include "train/output_dir.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "base/log.h"
#include "checkpoint/export.h"
#include "report/metrics.h"

namespace drover {
namespace {

constexpr std::array record_names = {settings_file_name, metrics_file_name};

fs::path earlier_name(const fs::path& name) { return name.stem().concat(".earlier").concat(name.extension().string()); }

// The names in `folder` that a run writes, sorted.
std::vector<std::string> files_of_a_run(const fs::path& folder) {
  std::vector<std::string> names;
  std::error_code missing;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, missing)) {
    const std::string name = entry.path().filename();
    if (is_export_file(name) || name == metrics_file_name || name == settings_file_name) names.push_back(name);
  }
  std::ranges::sort(names);
  return names;
}

}  // namespace

void check_output_folder(const Config& config, const fs::path& folder, bool overwrite) {
  const auto refuse = [&](std::string_view problem, std::string_view remedy) {
    throw InputError(config.place_of("output_dir"), fmt::format("the output folder {} {}", folder.string(), problem),
                     remedy);
  };
  constexpr std::string_view choose_another = "Choose another `output_dir`";

  std::error_code error;
  fs::path existing = fs::absolute(folder);
  while (!fs::exists(fs::symlink_status(existing, error))) existing = existing.parent_path();
  if (!fs::is_directory(existing, error)) {
    refuse(fmt::format("cannot be made, since {} is not a folder", existing.string()), choose_another);
  }
  if (::access(existing.c_str(), W_OK | X_OK) != 0) refuse("cannot be written", choose_another);
  if (fs::equivalent(folder, config.base_model, error)) refuse("is the base model's own", choose_another);

  if (const std::vector<std::string> earlier = files_of_a_run(folder); !earlier.empty() && !overwrite) {
    refuse(fmt::format("already holds {}", earlier.front()),
           "Choose another `output_dir`, or pass --overwrite to replace the earlier run");
  }
}

void set_earlier_records_aside(const fs::path& folder) {
  if (!holds_weights(folder)) return;
  for (const char* name : record_names) {
    // If one is aside already, the other is that of a run which never ended.
    if (fs::exists(folder / name) && !fs::exists(folder / earlier_name(name))) {
      fs::rename(folder / name, folder / earlier_name(name));
    }
  }
  log_note(fmt::format("until this run ends, the weights in {} are the earlier run's", folder.string()));
}

void remove_earlier_records(const fs::path& folder) {
  for (const char* name : record_names) fs::remove(folder / earlier_name(name));
}

bool holds_weights(const fs::path& folder) {
  return std::ranges::any_of(files_of_a_run(folder),
                             [](const std::string& name) { return name.ends_with(".safetensors"); });
}

}  // namespace drover
