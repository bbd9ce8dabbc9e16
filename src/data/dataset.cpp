#include "data/dataset.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cmath>

#include "base/log.h"
#include "base/progress.h"
#include "base/words.h"
#include "data/cache.h"
#include "data/field_account.h"
#include "data/files/file_watch.h"
#include "data/sample_maker.h"

namespace drover::data {
namespace {

bool are_unchanged(const std::vector<ImageFile>& files) {
  bool all = true;
#pragma omp parallel for schedule(dynamic) reduction(&& : all) if (!files.empty())
  for (const ImageFile& file : files) all = all && file.is_unchanged();
  return all;
}

std::string cache_key(const config::Config& config, const config::DatasetConfig& entry,
                      const std::vector<DatasetPart>& parts, const Format& format, const TextCodec* codec) {
  Digest key;
  key.add_field(sample_settings_key(config, entry, format));
  if (codec != nullptr && codec->images.are_supported) {
    const std::optional<ImageProcessor>& processor = codec->images.processor;
    key.add_field(processor ? fmt::format("{} {}", processor->fingerprint(), processor->most_pixels) : "");
    // These decide whether a record's images are read, and whether they are refused.
    key.add_field(fmt::format("{:?} {} {} {}", entry.field_images.value_or(""), entry.ignore_fields,
                              config.teacher_model || config.scores_text(), config.use_pose));
  }
  for (const DatasetPart& part : parts) {
    key.add_field("part");
    for (const DataFile& file : part.files) {
      const config::DatasetFileType named = type_by_extension(file.name).value_or(config::DatasetFileType::text);
      key.add_field(
          fmt::format("{} {} {}", static_cast<int>(file.stated_type), static_cast<int>(named), file.content_key()));
    }
  }
  return key.hex();
}

}  // namespace

std::string sample_settings_key(const config::DataConfig& config, const config::DatasetConfig& entry,
                                const Format& format) {
  Digest key;
  format.add_settings(key.add_field(format.name()));
  key.add_field(fmt::format("{} {:?} {} {} {} {}", entry.skip, entry.split.value_or(""), entry.max_samples.value_or(-1),
                            config.sequence_len, config.min_sample_len,
                            static_cast<int>(config.excess_length_strategy)));
  return key.hex();
}

Dataset load_dataset(const config::Config& config, const config::DatasetConfig& entry, const TextCodec* codec) {
  const std::vector<DatasetPart> parts = find_data_files(entry);
  const FileWatch watch(parts);
  const std::unique_ptr<Format> format = choose_format(config, entry, first_record(entry, parts), codec);

  const CacheEntry cache(config, cache_key(config, entry, parts, *format, codec), all_files(parts));
  std::optional<Dataset> dataset = cache.load();
  const bool reused = dataset && are_unchanged(std::exchange(dataset->image_files, {}));
  if (!reused) {
    dataset = cache.build([&](const CacheEntry::Keep& keep) {
      constexpr double seconds_between_lines = 10;
      constexpr int64_t whole = 1'000'000;
      Progress progress("Tokenizing", whole, seconds_between_lines);
      int64_t kept = 0;
      std::vector<ImageFile> image_files;
      SampleMaker maker{.config = config, .format = *format, .image_files = &image_files};
      maker.keep = [&](const Sample& sample) {
        keep(sample);
        ++kept;
      };
      maker.on_progress = [&](double share) {
        progress.update(std::llround(share * whole), format_count(kept) + " samples");
      };
      DatasetReader reader(entry, parts);
      watch.around([&] { maker.read(reader, {}); });
      if (reader.position().records <= entry.skip) throw no_records(entry, parts);
      return Dataset{{}, maker.tally, std::move(image_files)};
    });
  }
  const int64_t count = dataset->samples.size();
  log_info(fmt::format("{} ({}): {} sample{}, {}", describe_files(parts), format->name(), format_count(count),
                       count == 1 ? "" : "s", reused ? "reused from the cache" : "built"));
  dismiss_unread_fields(config, entry, dataset->tally);
  dataset->tally.log(config);
  return std::move(*dataset);
}

}  // namespace drover::data
