// Renders chats for the Python tests: one JSON request a line in, one JSON answer a line out.
//
// A request has "template" or a tokenizer "folder", "variables", and "chats", each with "messages", "tools" and
// "add_generation_prompt". With "save", the template is also written to that folder.
#include <iostream>
#include <string>

#include "base/json.h"
#include "data/chat/chat_template.h"

namespace drover::data {
namespace {

Json render(const ChatTemplate& chat_template, const Json& chat) {
  try {
    const RenderedChat rendered = chat_template.render(chat.at("messages"), chat.value("tools", Json()),
                                                       chat.value("add_generation_prompt", false), {"chat"});
    Json turns = Json::array();
    for (const auto& turn : rendered.turns) {
      turns.push_back(turn ? Json::array({turn->body.begin, turn->body.end, turn->end}) : Json());
    }
    return {{"text", rendered.text}, {"turns", turns}};
  } catch (const InputError& error) {
    return {{"error", error.what()}};
  }
}

Json answer(const Json& request) {
  const Json& chats = request.at("chats");
  try {
    const TemplateSource source = request.contains("folder")
                                      ? read_chat_template(request.at("folder").get<std::string>()).value()
                                      : TemplateSource{request.at("template").get<std::string>(), {"template", 1}};
    if (request.contains("save")) write_chat_template(source, request.at("save").get<std::string>());
    const ChatTemplate chat_template(source, request.at("variables"));
    Json results = Json::array();
    for (const Json& chat : chats) results.push_back(render(chat_template, chat));
    return results;
  } catch (const InputError& error) {
    return Json::array_t(chats.size(), Json{{"error", error.what()}});
  }
}

}  // namespace
}  // namespace drover::data

int main() {
  try {
    for (std::string line; std::getline(std::cin, line);)
      std::cout << drover::data::answer(drover::Json::parse(line)) << '\n';
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
