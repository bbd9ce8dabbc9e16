// Whether the token may write to a model repository, found out without writing.
#pragma once

#include "hub/http.h"

namespace drover::hub {

// Throws InputError if the Hub shows that it may not. Where the Hub does not tell, it warns, since a run's result
// outlasts a failed upload. `id` may lack its owner.
void check_write_access(Http& http, const std::string& endpoint, const std::string& id, const Place& place);

}  // namespace drover::hub
