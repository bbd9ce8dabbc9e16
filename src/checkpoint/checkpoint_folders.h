// The checkpoint-STEP folders of a run.
#pragma once

#include "checkpoint/manifest.h"
#include "comm/group.h"

namespace drover::checkpoint {

fs::path checkpoint_path(const fs::path& output_dir, int64_t step);

// The steps of the folders with such a name, whoever wrote them, in rising order.
std::vector<int64_t> checkpoint_steps(const fs::path& output_dir);

// What the run's folder remembers of a checkpoint, as an empty hidden file beside it.
enum class Mark {
  temporary,  // No one asked for it, so it goes once it has served.
  abandoned,  // The run was set back to before it.
};

bool has_mark(const fs::path& output_dir, int64_t step, Mark mark);
void set_mark(const fs::path& output_dir, int64_t step, Mark mark, bool is_set);

// On each of `writers`, `write_files` fills a hidden folder, which is checksummed and synced before it gets its name.
void save_checkpoint(const fs::path& output_dir, const Manifest& manifest, const comm::Group& writers,
                     const std::function<void(const fs::path&)>& write_files);

// A folder without a manifest is another program's, and stays.
void remove_checkpoint(const fs::path& output_dir, int64_t step);

// The newest that is whole and not abandoned; each damaged one gets a warning. Unset only if there is none at all: if
// all are damaged it throws InputError.
std::optional<Checkpoint> open_newest_checkpoint(const fs::path& output_dir);

// The folder that the user named, with a remedy if it is no checkpoint at all.
Checkpoint open_named_checkpoint(const fs::path& folder, const Place& place);

}  // namespace drover::checkpoint
