// The sequences of each step from datasets that are streamed and mixed by weight. They follow from the config and the
// files alone.
#pragma once

#include <future>
#include <memory>
#include <vector>

#include "data/stream_state.h"

namespace drover::data {

class Stream {
 public:
  // Goes on from `checkpoint`, if one is given. That it is the same data is for the caller to check, before any step.
  explicit Stream(const DataContext& context, const std::optional<fs::path>& checkpoint = {});

  // The same sequences until finish_step(). If it throws, the stream can still be saved, and goes on from where it was.
  const SequenceSet& upcoming_step();
  // Starts to make, on other threads, the buffers that will be needed among the next `sequences` after those.
  void look_ahead(int64_t sequences);
  void finish_step() { state_.upcoming = {}; }
  void save(const fs::path& folder) const { write_stream_state(state_, folder); }

  std::vector<DataFile> files() const;
  std::string order_key() const;  // All else that decides the sequences.
  SampleSet samples_at_hand() const;
  // What has been read and dropped since it was made.
  void log_summary() const;

 private:
  size_t choose_lane() const;
  void refill(size_t lane);

  const config::Config& config_;
  std::vector<std::unique_ptr<SequenceSource>> sources_;
  StreamState state_;
  Tally tally_;
  // For each dataset, its next buffer and the cursor after it, if they are being made. No checkpoint has them.
  std::vector<std::future<std::pair<SequenceBuffer, StreamCursor>>> ahead_;
};

}  // namespace drover::data
