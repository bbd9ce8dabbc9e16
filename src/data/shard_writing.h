// Writes a run's data as token shards.
#pragma once

#include "base/files.h"
#include "data/prepare.h"

namespace drover::data {

struct ShardOptions {
  fs::path folder;
  int64_t tokens = 0;  // In each shard but a split's last.
  bool overwrite = false;
};

// train_000000.bin and on from the training data, and val_000000.bin and on from `test_datasets`, in file order. As in
// llm.c, a document's EOS stands before it. Earlier shards are replaced only once all new ones are whole.
void write_shards(const DataContext& context, const ShardOptions& options);

}  // namespace drover::data
