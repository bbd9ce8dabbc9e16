// The sizes in which large tensors are worked through, so that the working memory is bounded.
#pragma once

#include "params/parameter_table.h"

namespace drover::params {

// Some whole rows of a parameter: the unit of loading, saving and the optimizer's update.
struct Chunk {
  ParameterId id = 0;
  int64_t first_row = 0;
  int64_t rows = 0;
  int64_t whole_row = 0;     // Where it starts in the whole tensor, if the table is a rank's shard.
  bool is_in_charge = true;  // Of the ranks that have it, one counts it in the norm and saves it.
  int64_t joined = 0;  // Elements of later chunks, perhaps of later parameters, that are updated as part of this one.
};

// They tile the rows that the rank holds as its own.
std::vector<Chunk> chunks_of(const ParameterTable& table, ParameterId id);
std::vector<Chunk> all_chunks(const ParameterTable& table);
// The most elements in `count` chunks that follow each other.
int64_t largest_run_of_chunks(const ParameterTable& table, int64_t count, bool trainable_only);

}  // namespace drover::params
