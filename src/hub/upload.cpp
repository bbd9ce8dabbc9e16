#include "hub/upload.h"

#include <fmt/format.h>

#include "base/base64.h"
#include "base/digest.h"
#include "base/json.h"
#include "base/log.h"
#include "base/words.h"
#include "hub/repository.h"
#include "hub/retry.h"
#include "hub/write_access.h"

namespace drover::hub {
namespace {

constexpr const char* lfs_type = "application/vnd.git-lfs+json";

// What the Hub decides by, whether it is a large file.
Json describe(const Upload::File& file) {
  const RandomAccessFile content(file.path);
  std::string sample(std::min<uint64_t>(512, content.size()), 0);
  content.read(0, sample.data(), sample.size());
  return {{"path", file.name}, {"size", content.size()}, {"sample", to_base64(sample)}};
}

std::string commit_line(const char* key, const Json& value) {
  return Json{{"key", key}, {"value", value}}.dump() + "\n";
}

}  // namespace

struct Upload::Answer {
  Response response;
  std::string body;
};

Upload::Upload(std::string id, const Place& place)
    : id_(std::move(id)), environment_(read_environment()), http_(environment_) {
  if (!is_repository_id(id_)) throw InputError(place, "the repository's id is malformed", "Write it as `owner/name`");
  if (environment_.offline)
    throw InputError(place, "nothing can be uploaded in offline mode", "Unset HF_HUB_OFFLINE and TRANSFORMERS_OFFLINE");
  if (environment_.token.secret.empty())
    throw InputError(place, "an upload needs an access token",
                     "Set HF_TOKEN to one that may write, or run `hf auth login`");
  check_write_access(http_, environment_.endpoint, id_, place);
}

Upload::Answer Upload::ask(const std::string& url, const Submission* submission, long also_accepted) {
  constexpr size_t longest_answer = size_t{1} << 26;
  Answer answer;
  const auto keep = [&](const Response&, std::string_view bytes) {
    return answer.body.append(bytes).size() < longest_answer;
  };
  Retry retry(/*host_has_answered=*/true);
  do {
    answer.body.clear();
    answer.response = submission != nullptr ? http_.submit(url, *submission, keep) : http_.get(url, 0, keep);
  } while (retry.waits_after(answer.response));
  const Response& response = answer.response;
  if (response.failure == Response::Failure::none && (response.status / 100 == 2 || response.status == also_accepted))
    return answer;
  if (const auto fault = token_fault(http_.token(), response)) throw RunError(fault->problem + ". " + fault->remedy);
  const bool is_denied = response.from_hub && (response.status == 401 || response.status == 403);
  const std::string said = response.from_hub ? response.header("x-error-message") : "";
  throw RunError(response.reason + (said.empty() ? "" : fmt::format(", {:?}", said)) +
                 (is_denied ? "; check that the token may write there" : ""));
}

Json Upload::post(const std::string& url, const Json& content, const char* type) {
  const Submission submission{.content_type = type, .text = content.dump()};
  return Json::parse(ask(url, &submission).body, nullptr, /*allow_exceptions=*/false);
}

std::string Upload::api(std::string_view call) const {
  return fmt::format("{}/api/models/{}{}", environment_.endpoint, id_, call);
}

std::vector<std::string> Upload::open_repository(bool is_private) {
  if (id_.find('/') == std::string::npos) {
    id_ = Json::parse(ask(environment_.endpoint + "/api/whoami-v2", nullptr).body).at("name").get<std::string>() + "/" +
          id_;
    if (!is_repository_id(id_)) throw RunError("the token's owner has a name that cannot be used");
  }
  const size_t slash = id_.find('/');
  const Submission creation{
      .content_type = "application/json",
      .text = Json{{"organization", id_.substr(0, slash)}, {"name", id_.substr(slash + 1)}, {"private", is_private}}
                  .dump()};
  // A token may be allowed to write to a repository, and not to make one.
  const Answer found = ask(api(""), nullptr, 404);
  if (found.response.status == 404) {
    ask(environment_.endpoint + "/api/repos/create", &creation, 409);
    return {};
  }
  const Json info = Json::parse(found.body);
  if (is_private && !info.value("private", true)) log_note(fmt::format("{} exists already, and stays public", id_));
  std::vector<std::string> names;
  for (const Json& sibling : info.value("siblings", Json::array())) names.push_back(sibling.at("rfilename"));
  return names;
}

// By git-lfs's batch protocol, with the Hub's addition for files in parts.
void Upload::store_large_file(const File& file, const Json& pointer) {
  const Json request = {{"operation", "upload"},
                        {"transfers", Json::array({"basic", "multipart"})},
                        {"hash_algo", "sha256"},
                        {"ref", {{"name", "main"}}},
                        {"objects", Json::array({pointer})}};
  const Json object =
      post(fmt::format("{}/{}.git/info/lfs/objects/batch", environment_.endpoint, id_), request, lfs_type)
          .at("objects")
          .at(0);
  if (object.contains("error")) throw RunError(fmt::format("{} is refused: {}", file.name, object["error"].dump()));
  if (!object.contains("actions") || object["actions"].is_null()) return;  // The Hub has it already.

  const RandomAccessFile content(file.path);
  const auto size = static_cast<int64_t>(content.size());
  log_info(fmt::format("Uploading {} ({})", file.name, format_bytes(size)));
  const Json& action = object["actions"].at("upload");
  const auto put = [&](const std::string& url, int64_t first, int64_t bytes) {
    const Submission part{
        .method = "PUT", .file = &content, .first_byte = first, .bytes = std::min(bytes, size - first)};
    return ask(url, &part).response.header("etag");
  };
  if (const Json header = action.value("header", Json::object()); header.contains("chunk_size")) {
    const Json& written = header["chunk_size"];
    const int64_t part_bytes =
        std::max<int64_t>(1, written.is_string() ? std::stoll(written.get<std::string>()) : written.get<int64_t>());
    std::map<int64_t, std::string> urls;
    for (const auto& [key, url] : header.items()) {
      if (!key.empty() && key.find_first_not_of("0123456789") == std::string::npos) urls[std::stoll(key)] = url;
    }
    if (std::ssize(urls) != (size - 1) / part_bytes + 1) throw RunError("the Hub named the wrong number of parts");
    Json parts = Json::array();
    for (const auto& [number, url] : urls) {
      const int64_t index = std::ssize(parts);
      const std::string etag = put(url, index * part_bytes, part_bytes);
      parts.push_back({{"partNumber", index + 1}, {"etag", etag}});
    }
    post(action.at("href"), {{"oid", pointer["oid"]}, {"parts", parts}}, lfs_type);
  } else {
    put(action.at("href"), 0, size);
  }
  if (object["actions"].contains("verify")) post(object["actions"]["verify"].at("href"), pointer);
}

std::string Upload::commit(const std::vector<File>& files, bool is_private,
                           const std::function<bool(const std::string&)>& is_stale) {
  try {
    std::string lines =
        commit_line("header", {{"summary", "Upload the model trained with Drover"}, {"description", ""}});
    for (const std::string& name : open_repository(is_private)) {
      if (is_stale(name) && std::ranges::count(files, name, &File::name) == 0)
        lines += commit_line("deletedFile", {{"path", name}});
    }
    Json described = Json::array();
    for (const File& file : files) described.push_back(describe(file));
    const Json verdicts = post(api("/preupload/main"), {{"files", described}});
    std::map<std::string, std::string> modes;
    for (const Json& verdict : verdicts.at("files")) modes[verdict.at("path")] = verdict.at("uploadMode");
    for (const File& file : files) {
      if (modes.at(file.name) != "lfs" || fs::is_empty(file.path)) {
        lines += commit_line(
            "file", {{"path", file.name}, {"encoding", "base64"}, {"content", to_base64(read_file(file.path))}});
        continue;
      }
      Json pointer = {{"oid", Digest().add_file(file.path).hex()}, {"size", fs::file_size(file.path)}};
      store_large_file(file, pointer);
      pointer.update({{"path", file.name}, {"algo", "sha256"}});
      lines += commit_line("lfsFile", pointer);
    }
    const Submission submission{.content_type = "application/x-ndjson", .text = std::move(lines)};
    ask(api("/commit/main"), &submission);
  } catch (const InputError& error) {
    throw RunError(error.what());  // The token file has been spoilt since the start.
  } catch (const Json::exception&) {
    throw RunError("the Hub's answer is malformed");
  } catch (const std::logic_error&) {
    throw RunError("the Hub's answer is malformed");
  }
  return fmt::format("{}/{}", origin_of(environment_.endpoint), id_);
}

}  // namespace drover::hub
