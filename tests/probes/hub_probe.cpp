// hub_probe NAME REVISION PART...: fetches each part of a model, and prints the folder that holds it.
#include <cstdio>
#include <map>

#include "hub/model_files.h"

int main(int count, char** words) {
  using drover::hub::ModelPart;
  if (count < 4) return 64;
  try {
    const std::map<std::string, ModelPart> parts = {{"config", ModelPart::config},
                                                    {"tokenizer", ModelPart::tokenizer},
                                                    {"weights", ModelPart::weights},
                                                    {"adapter", ModelPart::adapter}};
    drover::hub::ModelFiles source(words[1], words[2], {"run.yaml", 1});
    for (int i = 3; i < count; ++i) std::puts(source.fetch(parts.at(words[i])).c_str());
  } catch (const drover::InputError& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 2;
  } catch (const drover::RunError& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
