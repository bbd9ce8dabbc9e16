#include "model/families/other_readers.h"

#include "base/json.h"

namespace drover::model {
namespace {

// Moves `key` from `rotary` up into `config`, as `name`.
void lift(Json& rotary, const char* key, const char* name, Json& config) {
  if (!rotary.is_object() || !rotary.contains(key)) return;
  config[name] = rotary[key];
  rotary.erase(key);
}

}  // namespace

void forget_own_code(Json& config) {
  for (const char* key : {"auto_map", "custom_pipelines"}) config.erase(key);
}

void add_older_rotary_spelling(Json& config) {
  Json rotary = config.value("rope_parameters", Json());
  if (!rotary.is_object() || !config.value("rope_scaling", Json()).empty()) return;  // That one wins everywhere.
  if (rotary.contains("full_attention")) {
    lift(rotary["sliding_attention"], "rope_theta", "rope_local_base_freq", config);
    rotary = Json(rotary["full_attention"]);
  }
  for (const char* key : {"rope_theta", "partial_rotary_factor"}) lift(rotary, key, key, config);
  const bool scales =
      rotary.is_object() && rotary.value("rope_type", rotary.value("type", Json("default"))) != "default";
  if (scales) config["rope_scaling"] = rotary;
}

}  // namespace drover::model
