// A checkpoint's manifest.json: where the run stood, what it was made from, and a checksum of every file.
// docs/checkpoints.md states the format. A change that an older reader would misread needs a new version.
#pragma once

#include <map>

#include "checkpoint/files/safetensors.h"
#include "data/fingerprint.h"

namespace drover::checkpoint {

constexpr const char* manifest_file_name = "manifest.json";

// All that a run remembers besides tensors. The step determines the learning rate, dropout and unstreamed data.
struct RunState {
  int64_t step = 0;                      // The last that was applied.
  bool is_evaluated = false;             // Whether this step's evaluation is in the metrics.
  int64_t high_losses = 0;               // In a row, for the watchdog.
  std::optional<double> best_eval_loss;  // Or the score of `metric_for_best_model`, negated if greater is better.
  int64_t best_step = 0;
  int64_t evaluations_since_best = 0;
};

// Digests of what a run was made from.
struct RunIdentity {
  std::map<std::string, std::string> parts;
  std::vector<data::DataFingerprint> data;  // For each file of training data, in order.
};

struct Manifest {
  RunState state;
  RunIdentity identity;
  std::string settings;  // Resolved, as the text of a JSON object.
  std::optional<FloatType> base_type;
  FloatType export_type = FloatType::float32;
};

struct Checkpoint {
  fs::path folder;
  Manifest manifest;
  std::vector<std::string> files;  // Relative to the folder.

  bool holds_adapter() const;
  StoredTensors open_weights() const;
  Checkpoint part(const std::string& subfolder) const;  // That of a further model.
};

// Its files are not as they were written. An older checkpoint may serve in its place.
class DamagedCheckpoint : public InputError {
 public:
  DamagedCheckpoint(const fs::path& file, std::string_view problem);

  const std::string& finding() const { return finding_; }  // Without the remedy.

 private:
  std::string finding_;
};

// Adds the manifest to a folder whose other files are complete.
void write_manifest(const Manifest& manifest, const fs::path& folder);

// Checks every byte, unless another rank has. Throws DamagedCheckpoint, or InputError for a whole one of a later
// format.
Checkpoint open_checkpoint(const fs::path& folder, bool is_checked = false);

}  // namespace drover::checkpoint
