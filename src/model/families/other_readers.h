// Changes to an export's config.json that let every version of transformers load the model that was trained.
#pragma once

#include "base/json_fwd.h"

namespace drover::model {

// Removes what points to a repository's Python files. Drover ran the family as transformers has it, and not those.
void forget_own_code(Json& config);

// Repeats `rope_parameters` in the keys of transformers 4, which would pass it over in silence.
void add_older_rotary_spelling(Json& config);

}  // namespace drover::model
