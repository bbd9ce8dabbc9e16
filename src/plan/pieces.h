// The sizes in which large tensors are worked through, so that the working memory is bounded.
#pragma once

#include "plan/parameter_table.h"

namespace drover {

// Some whole rows of a parameter: the unit of loading, saving and the optimizer's update.
struct Piece {
  ParameterId id = 0;
  int64_t first_row = 0;
  int64_t rows = 0;
  int64_t whole_row = 0;     // Where it starts in the whole tensor, if the table is a rank's share.
  bool is_in_charge = true;  // Of the ranks that have it, one counts it in the norm and saves it.
};

// A piece has at most about a million elements, or else one row.
int64_t rows_per_piece(int64_t rows, int64_t row_size);
// They tile the rows that the rank holds as its own.
std::vector<Piece> pieces_of(const ParameterTable& table, ParameterId id);
std::vector<Piece> all_pieces(const ParameterTable& table);
// The most elements in `count` pieces that follow each other.
int64_t largest_run_of_pieces(const ParameterTable& table, int64_t count, bool trainable_only);

// How many of a micro-batch's targets the head takes at once.
int64_t head_chunk_tokens(int64_t targets, int64_t vocabulary);

}  // namespace drover
