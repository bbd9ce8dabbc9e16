#include "checkpoint/checkpoint_folders.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <ranges>

#include "base/log.h"
#include "checkpoint/staging.h"

namespace drover::checkpoint {
namespace {

constexpr std::string_view prefix = "checkpoint-";

std::string folder_name(int64_t step) { return fmt::format("{}{}", prefix, step); }

fs::path mark_path(const fs::path& output_dir, int64_t step, Mark mark) {
  return output_dir / fmt::format(".{}.{}", folder_name(step), mark == Mark::temporary ? "temporary" : "abandoned");
}

}  // namespace

fs::path checkpoint_path(const fs::path& output_dir, int64_t step) { return output_dir / folder_name(step); }

std::vector<int64_t> checkpoint_steps(const fs::path& output_dir) {
  std::vector<int64_t> steps;
  std::error_code missing;
  for (const fs::directory_entry& entry : fs::directory_iterator(output_dir, missing)) {
    const std::string name = entry.path().filename();
    int64_t step = 0;
    if (name.starts_with(prefix)) std::from_chars(name.data() + prefix.size(), name.data() + name.size(), step);
    if (step >= 0 && name == folder_name(step)) steps.push_back(step);
  }
  std::ranges::sort(steps);
  return steps;
}

bool has_mark(const fs::path& output_dir, int64_t step, Mark mark) {
  std::error_code missing;
  return fs::exists(mark_path(output_dir, step, mark), missing);
}

void set_mark(const fs::path& output_dir, int64_t step, Mark mark, bool is_set) {
  if (is_set == has_mark(output_dir, step, mark)) return;
  if (is_set) return write_file(mark_path(output_dir, step, mark), "");
  fs::remove(mark_path(output_dir, step, mark));
}

void save_checkpoint(const fs::path& output_dir, const Manifest& manifest, const comm::Group& writers,
                     const std::function<void(const fs::path&)>& write_files) {
  Staging staging(output_dir, folder_name(manifest.state.step), writers.leads());
  write_files(staging.path());
  if (!writers.leads()) return;
  write_manifest(manifest, staging.path());
  staging.publish_as_folder();
  set_mark(output_dir, manifest.state.step, Mark::abandoned, false);
}

void remove_checkpoint(const fs::path& output_dir, int64_t step) {
  const fs::path folder = checkpoint_path(output_dir, step);
  if (std::error_code missing; fs::exists(folder / manifest_file_name, missing)) remove_folder_whole(folder);
  for (const Mark mark : {Mark::temporary, Mark::abandoned}) set_mark(output_dir, step, mark, false);
}

std::optional<Checkpoint> open_newest_checkpoint(const fs::path& output_dir) {
  std::vector<int64_t> steps = checkpoint_steps(output_dir);
  if (steps.empty()) return std::nullopt;
  std::erase_if(steps, [&](int64_t step) { return has_mark(output_dir, step, Mark::abandoned); });
  for (const int64_t step : std::views::reverse(steps)) {
    try {
      return open_checkpoint(checkpoint_path(output_dir, step));
    } catch (const DamagedCheckpoint& damage) {
      log_warning(fmt::format("{} is damaged{}: {}", folder_name(step),
                              step == steps.front() ? "" : ", so the run falls back to an earlier one",
                              damage.finding()));
    }
  }
  throw InputError({output_dir.string()}, "holds no intact checkpoint",
                   "Restore one from a copy. To start from step 0, move them away or choose another `output_dir`");
}

Checkpoint open_named_checkpoint(const fs::path& folder, const Place& place) {
  std::error_code missing;
  if (fs::exists(folder / manifest_file_name, missing)) return open_checkpoint(folder);
  const fs::path nearby = fs::is_directory(folder, missing) ? folder : folder.parent_path();
  const std::vector<int64_t> steps = checkpoint_steps(nearby);
  throw InputError(
      place, fmt::format("{} is not a checkpoint of Drover's: it has no {}", folder.string(), manifest_file_name),
      steps.empty() ? "Give a run's checkpoint-STEP folder. To start from another trainer's weights, use "
                      "`base_model` or `lora_model_dir`"
                    : fmt::format("The newest there is {}", checkpoint_path(nearby, steps.back()).string()));
}

}  // namespace drover::checkpoint
