#include "train/publish.h"

#include <fmt/format.h>

#include "base/log.h"
#include "checkpoint/staging.h"
#include "train/report/model_card.h"

namespace drover::train {

void publish_export(hub::Upload& upload, const fs::path& folder, const std::string& settings,
                    const fs::path& run_folder, bool is_private) {
  const auto is_exported = [](const std::string& name) { return checkpoint::is_export_file(*fs::path(name).begin()); };
  // A card of Drover's is of an earlier run, unless the user has taken it over by removing this line.
  constexpr std::string_view mark =
      "\n<!-- Drover writes this card anew for each upload, unless this line is removed. -->\n";
  const fs::path card = folder / "README.md";
  if (!fs::exists(card) || read_file(card).ends_with(mark))
    write_file(card, model_card(settings, run_folder, checkpoint::holds_adapter(folder)).append(mark));

  std::vector<hub::Upload::File> files = {{"README.md", card}};
  for (auto entry = fs::recursive_directory_iterator(folder); entry != fs::end(entry); ++entry) {
    const std::string name = entry->path().lexically_relative(folder);
    if (!is_exported(name)) entry.disable_recursion_pending();
    if (is_exported(name) && entry->is_regular_file()) files.push_back({name, *entry});
  }
  try {
    log_info("Uploaded to " + upload.commit(files, is_private, is_exported));
  } catch (const RunError& error) {
    throw RunError(fmt::format(
        "The upload failed ({0}). The result in {1} is complete, and `drover export {1} --push REPO` sends it.",
        error.what(), folder.string()));
  }
}

}  // namespace drover::train
