#include "train/optim/loss_scale.h"

#include "base/json.h"

namespace drover::train {

void LossScale::count_update(bool has_overflowed) {
  constexpr int64_t updates_between_growths = 2000;
  if (!is_used_) return;
  skipped_ += has_overflowed ? 1 : 0;
  if (!has_overflowed && ++clean_updates_ < updates_between_growths) return;
  value_ *= has_overflowed ? 0.5 : 2;
  clean_updates_ = 0;
}

void LossScale::write(const fs::path& folder) const {
  if (!is_used_ && skipped_ == 0) return;
  write_json_file(folder / file_name,
                  {{"scale", value_}, {"clean_updates", clean_updates_}, {"skipped_updates", skipped_}});
}

void LossScale::read(const fs::path& folder) {
  if (!fs::exists(folder / file_name)) return;
  const Json json = Json::parse(read_file(folder / file_name));
  value_ = json.at("scale");
  clean_updates_ = json.at("clean_updates");
  skipped_ = json.at("skipped_updates");
}

}  // namespace drover::train
