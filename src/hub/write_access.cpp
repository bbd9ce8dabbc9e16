#include "hub/write_access.h"

#include <fmt/format.h>
#include <strings.h>

#include <algorithm>

#include "base/json.h"
#include "base/log.h"
#include "base/words.h"
#include "hub/retry.h"

namespace drover::hub {
namespace {

// The text at a JSON pointer, or empty.
std::string text_at(const Json& json, const char* pointer) {
  const Json::json_pointer path(pointer);
  return json.contains(path) && json[path].is_string() ? json[path].get<std::string>() : "";
}

Json list_at(const Json& json, const char* pointer) {
  const Json::json_pointer path(pointer);
  return json.contains(path) && json[path].is_array() ? json[path] : Json::array();
}

bool is_same_name(const std::string& left, const std::string& right) {
  return ::strcasecmp(left.c_str(), right.c_str()) == 0;
}

// Why the account and token that `whoami` describes cannot make a repository for `owner`. Empty if nothing shows that.
std::string obstacle_to_creating(const Json& account, const std::string& owner) {
  const std::string role = text_at(account, "/auth/accessToken/role"), user = text_at(account, "/name");
  if (role == "read") return "it may only read";
  if (role == "fineGrained") {
    const auto may_write = [&](const Json& scope) {
      const std::string kind = text_at(scope, "/entity/type"), name = text_at(scope, "/entity/name");
      const bool is_elsewhere = (kind == "user" || kind == "org") && !name.empty() && !is_same_name(name, owner);
      const Json permissions = list_at(scope, "/permissions");
      return !is_elsewhere && std::ranges::count(permissions, Json("repo.write")) > 0;
    };
    const bool is_allowed = std::ranges::any_of(list_at(account, "/auth/accessToken/fineGrained/scoped"), may_write);
    return is_allowed ? "" : fmt::format("it has no permission to write to the repositories of `{}`", owner);
  }
  if (is_same_name(user, owner)) return "";
  for (const Json& organisation : list_at(account, "/orgs")) {
    if (!is_same_name(text_at(organisation, "/name"), owner)) continue;
    return text_at(organisation, "/roleInOrg") == "read" ? fmt::format("{:?} may only read in `{}`", user, owner) : "";
  }
  // Other kinds of token may not be shown all of the user's organisations.
  return role == "write" ? fmt::format("it belongs to {:?}, who is not a member of `{}`", user, owner) : "";
}

class AccessCheck {
 public:
  AccessCheck(Http& http, const std::string& endpoint, const Place& place)
      : http_(http), endpoint_(endpoint), place_(place) {}

  void run(std::string id) {
    if (id.find('/') == std::string::npos) {
      if (!learn_account()) return;
      id = text_at(account_, "/name") + "/" + id;
    }
    const Response response = ask(fmt::format("models/{}/auth-check/write", percent_encoded(id, true)));
    if (is_outage(response)) return warn(response);
    if (response.status == 200) return;
    if (response.status == 403) refuse(id, "the Hub denies it");
    // The repository is still to be made.
    if (!learn_account()) return;
    if (const std::string why = obstacle_to_creating(account_, id.substr(0, id.find('/'))); !why.empty())
      refuse(id, why);
  }

 private:
  // Once, since no run should wait for it.
  Response ask(const std::string& call) {
    constexpr size_t longest_answer = size_t{1} << 22;
    body_.clear();
    Response response =
        http_.get(fmt::format("{}/api/{}", endpoint_, call), 0,
                  [&](const Response&, std::string_view bytes) { return body_.append(bytes).size() < longest_answer; });
    if (const auto fault = token_fault(http_.token(), response))
      throw InputError(place_, fault->problem, fault->remedy);
    return response;
  }

  bool learn_account() {
    if (!account_.is_null()) return true;
    const Response response = ask("whoami-v2");
    if (response.status == 401 && response.from_hub) {
      const TokenFault fault = invalid_token(http_.token());
      throw InputError(place_, fault.problem, fault.remedy);
    }
    account_ = Json::parse(body_, nullptr, /*allow_exceptions=*/false);
    if (account_.is_object() && !text_at(account_, "/name").empty()) return true;
    warn(response);
    return false;
  }

  static void warn(const Response& response) {
    log_warning(fmt::format("the Hub did not tell whether the access token may write ({}), so the upload may fail",
                            response.reason));
  }

  [[noreturn]] void refuse(const std::string& id, const std::string& why) const {
    throw InputError(place_,
                     fmt::format("the access token in {} cannot write to `{}`: {}", http_.token().source(), id, why),
                     fmt::format("Check the name, or use a token that may write there, from {}/settings/tokens",
                                 origin_of(endpoint_)));
  }

  Http& http_;
  const std::string& endpoint_;
  const Place& place_;
  std::string body_;
  Json account_;
};

}  // namespace

void check_write_access(Http& http, const std::string& endpoint, const std::string& id, const Place& place) {
  AccessCheck(http, endpoint, place).run(id);
  constexpr int64_t renewed_within = 86400;  // By the Python client. Drover saves no token, and so renews none.
  const Token& token = http.token();
  if (const int64_t left = token.seconds_left().value_or(0); left > 0 && left < renewed_within && !token.file.empty()) {
    log_note(fmt::format("the access token expires in {}. `hf auth whoami` renews it, and the upload takes the new one",
                         format_duration(static_cast<double>(left))));
  }
}

}  // namespace drover::hub
