#include "data/sample_maker.h"

#include <fmt/format.h>
#include <omp.h>

#include <algorithm>
#include <exception>

#include "data/field_account.h"

namespace drover::data {
namespace {

// Records that are held and tokenized together.
struct Batch {
  std::vector<Record> records;
  std::exception_ptr failure;  // What ended the reading. It waits, since an earlier record may be bad too.
  bool met_end = false;
};

// Takes what it reads off `limit`.
Batch read_batch(DatasetReader& reader, SampleMaker::Limit& limit, int64_t threads) {
  const auto most_records = static_cast<size_t>(256 * threads);
  const auto most_bytes = static_cast<size_t>(threads << 20);
  Batch batch;
  try {
    for (size_t bytes = 0;
         batch.records.size() < most_records && bytes < most_bytes && limit.records > 0 && limit.bytes > 0;) {
      std::optional<Record> record = reader.next();
      batch.met_end = !record;
      if (!record) break;
      bytes += record->bytes;
      limit = {limit.records - 1, limit.bytes - static_cast<int64_t>(record->bytes)};
      batch.records.push_back(std::move(*record));
    }
  } catch (...) {
    batch.failure = std::current_exception();
  }
  return batch;
}

// The tokenizer does not know where its text came from.
Encoded encode(const Format& format, const Record& record) try {
  return format.encode(record);
} catch (const InputError& error) {
  const std::string_view text = error.what();
  const size_t remedy = text.rfind(". ");
  if (text.starts_with(record.place.file) || remedy == std::string_view::npos) throw;
  throw InputError(record.place, text.substr(0, remedy), text.substr(remedy + 2, text.size() - remedy - 3));
}

void keep_if_trained(const Sample& sample, SampleMaker& maker) {
  if (sample.targets() > 0) return maker.keep(sample);
  maker.tally.add(sample.continues ? Remark::lone_token : Remark::no_target, sample.place);
}

// Whether documents with these extremes of length are kept, if need be truncated.
bool passes_length_limits(int64_t shortest, int64_t longest, const Place& place, SampleMaker& maker) {
  const config::Config& config = maker.config;
  if (shortest < config.min_sample_len) {
    maker.tally.add(Remark::too_short, place);
    return false;
  }
  if (longest <= config.sequence_len) return true;
  if (config.excess_length_strategy == config::ExcessLength::raise) {
    const char* subject = config.data_kind() == config::DataKind::pairs ? "a side of the pair" : "the sample";
    throw InputError(place,
                     fmt::format("{} has {} tokens, and `sequence_len` is {}", subject, longest, config.sequence_len),
                     "Raise `sequence_len`, or set `excess_length_strategy` to drop or truncate");
  }
  const bool truncates = config.excess_length_strategy == config::ExcessLength::truncate;
  maker.tally.add(truncates ? Remark::truncated : Remark::too_long, place);
  return truncates;
}

void add_remarks(const Encoded& encoded, const Place& place, Tally& tally) {
  tally.add(Remark::seam, place, encoded.seams);
  for (const Remark remark : encoded.remarks) tally.add(remark, place);
}

// The tokens [begin, end), or as many from their start as `sequence_len` allows without a cut through an image.
Range kept_tokens(const Encoded& encoded, int64_t begin, int64_t end, const config::DataConfig& config) {
  end = std::min(end, begin + config.sequence_len);
  for (const Image& image : encoded.images) {
    if (image.tokens.contains(end)) end = image.tokens.first;
  }
  return {begin, end - begin};
}

Sample document_of(const Encoded& encoded, const Range& tokens, const Place& place) {
  return {std::span(encoded.ids).subspan(tokens.first, tokens.count),
          std::span(encoded.labels).subspan(tokens.first, tokens.count), place};
}

void add_whole_document(const Encoded& encoded, int64_t begin, int64_t end, bool is_undesirable, const Place& place,
                        SampleMaker& maker) {
  if (!passes_length_limits(end - begin, end - begin, place, maker)) return;
  const Range tokens = kept_tokens(encoded, begin, end, maker.config);
  const std::string images = pack_images(images_within(encoded.images, tokens));
  Sample sample = document_of(encoded, tokens, place);
  sample.is_undesirable = is_undesirable;
  sample.packed_images = images;
  add_remarks(encoded, place, maker.tally);
  keep_if_trained(sample, maker);
}

void add_text(const Encoded& encoded, const Record& record, SampleMaker& maker) {
  if (!encoded.images.empty())
    return add_whole_document(encoded, 0, std::ssize(encoded.ids), false, record.place, maker);
  const config::Config& config = maker.config;
  const Place& place = record.place;
  const int64_t length = std::ssize(encoded.ids);
  const int64_t longest = maker.keeps_whole ? length : config.sequence_len;
  const auto piece = [&](int64_t start, int64_t line) {
    const int64_t count = std::min(longest, length - start);
    return Sample{std::span(encoded.ids).subspan(start, count),
                  std::span(encoded.labels).subspan(start, count),
                  {place.file, line},
                  not_trained,
                  start > 0 || !record.opens_document};
  };
  const bool is_cut_into_rows = maker.keeps_whole || !encoded.row_lines.empty();
  if (!passes_length_limits(length, is_cut_into_rows ? 0 : length, place, maker)) return;
  add_remarks(encoded, place, maker.tally);
  keep_if_trained(piece(0, place.line), maker);
  for (int64_t row = 1; row < std::ssize(encoded.row_lines) && !maker.keeps_whole; ++row) {
    keep_if_trained(piece(row * longest, encoded.row_lines[row]), maker);
  }
}

void add_pair(const Encoded& encoded, const Place& place, SampleMaker& maker) {
  const int64_t length = std::ssize(encoded.ids), second = encoded.second;
  if (!passes_length_limits(std::min(second, length - second), std::max(second, length - second), place, maker)) return;
  const Range of_chosen = kept_tokens(encoded, 0, second, maker.config),
              of_rejected = kept_tokens(encoded, second, length, maker.config);
  const Sample chosen = document_of(encoded, of_chosen, place), rejected = document_of(encoded, of_rejected, place);
  if (chosen.targets() == 0 || rejected.targets() == 0) return maker.tally.add(Remark::no_target, place);
  add_remarks(encoded, place, maker.tally);
  if (std::ranges::equal(chosen.ids, rejected.ids)) maker.tally.add(Remark::equal_sides, place);
  std::vector<TokenId> ids, labels;
  for (const Sample* side : {&chosen, &rejected}) {
    ids.insert(ids.end(), side->ids.begin(), side->ids.end());
    labels.insert(labels.end(), side->labels.begin(), side->labels.end());
  }
  std::vector<Image> images = images_within(encoded.images, of_chosen);
  std::ranges::move(images_within(encoded.images, of_rejected, of_chosen.count), std::back_inserter(images));
  maker.keep({.ids = ids,
              .labels = labels,
              .place = place,
              .second = static_cast<int32_t>(of_chosen.count),
              .packed_images = pack_images(images)});
}

// The sides of a pair become samples of their own.
void add_labelled(const Encoded& encoded, const Place& place, SampleMaker& maker) {
  if (encoded.second > 0) add_whole_document(encoded, 0, encoded.second, false, place, maker);
  add_whole_document(encoded, encoded.second, std::ssize(encoded.ids), encoded.second > 0 || encoded.is_undesirable,
                     place, maker);
}

// A truncated prompt keeps its end, which is what the reply goes on from.
void add_prompt(const Encoded& encoded, const Place& place, SampleMaker& maker) {
  const int64_t length = std::ssize(encoded.ids);
  if (length == 0) return maker.tally.add(Remark::too_short, place);
  if (!passes_length_limits(length, length, place, maker)) return;
  const int64_t count = std::min(length, maker.config.sequence_len);
  Sample sample = document_of(encoded, {length - count, count}, place);
  sample.record = encoded.record;
  add_remarks(encoded, place, maker.tally);
  maker.keep(sample);
}

void take_image_files(const Encoded& encoded, const Place& place, SampleMaker& maker) {
  if (maker.image_files == nullptr) {
    throw InputError(place, "the record has an image, and streams and token shards hold only text",
                     "List the data under `datasets`, without `streaming`");
  }
  const config::Config& config = maker.config;
  for (const auto& [what, is_used] : {std::pair{"`teacher_model`", config.teacher_model.has_value()},
                                      {"GRPO and PPO", config.has_rollouts()},
                                      {"reward models", config.scores_text()},
                                      {"`use_pose`", config.use_pose}}) {
    if (is_used)
      throw InputError(place, fmt::format("the record has an image, and images are not supported with {}", what),
                       "Remove the images, or train with SFT or a preference objective such as DPO");
  }
  std::ranges::copy(encoded.image_files, std::back_inserter(*maker.image_files));
}

// Whether the last document is too long, and mostly for them.
bool has_large_images(const Encoded& encoded, int64_t sequence_len) {
  int64_t tokens = 0;
  for (const Image& image : encoded.images) tokens += image.tokens.first >= encoded.second ? image.tokens.count : 0;
  return std::ssize(encoded.ids) - encoded.second > sequence_len && tokens > sequence_len / 2;
}

void add_record(const Encoded& encoded, const Record& record, SampleMaker& maker) {
  if (!encoded.images.empty()) take_image_files(encoded, record.place, maker);
  if (has_large_images(encoded, maker.config.sequence_len)) maker.tally.add(Remark::large_images, record.place);
  switch (maker.config.data_kind()) {
    case config::DataKind::texts:
      return add_text(encoded, record, maker);
    case config::DataKind::pairs:
      return add_pair(encoded, record.place, maker);
    case config::DataKind::labelled:
      return add_labelled(encoded, record.place, maker);
    case config::DataKind::prompts:
      return add_prompt(encoded, record.place, maker);
  }
}

}  // namespace

bool SampleMaker::read(DatasetReader& reader, Limit limit) {
  const int64_t threads = config.threads.value_or(omp_get_max_threads());
  for (Batch batch = read_batch(reader, limit, threads);;) {
    const int64_t count = std::ssize(batch.records);
    const bool is_last = batch.met_end || batch.failure || count == 0;
    const double share_read = reader.share_read();
    std::vector<Encoded> encoded(count);
    std::vector<std::exception_ptr> failures(count);
    Batch following;
#pragma omp parallel num_threads(threads)
    {
#pragma omp single nowait
      if (!is_last) following = read_batch(reader, limit, threads);
#pragma omp for schedule(dynamic) nowait
      for (int64_t index = 0; index < count; ++index) {
        try {
          encoded[index] = encode(format, batch.records[index]);
        } catch (...) {
          failures[index] = std::current_exception();
        }
      }
    }
    for (int64_t index = 0; index < count; ++index) {
      if (failures[index]) std::rethrow_exception(failures[index]);
      count_unread_fields(batch.records[index], tally);
      add_record(encoded[index], batch.records[index], *this);
    }
    if (batch.failure) std::rethrow_exception(batch.failure);
    if (on_progress) on_progress(is_last ? 1 : share_read);
    if (is_last) return batch.met_end;
    batch = std::move(following);
  }
}

void check_vocabulary(const SampleSet& samples, int64_t vocabulary) {
  for (int64_t index = 0; index < samples.size(); ++index) {
    if (samples.highest_id(index) < vocabulary) continue;
    throw InputError(
        samples[index].place,
        fmt::format("the token id {} is outside the model's vocabulary of {}", samples.highest_id(index), vocabulary),
        "Use the tokenizer that belongs to the model");
  }
}

}  // namespace drover::data
