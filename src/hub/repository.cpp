// Pins a commit, tells a missing file from a refusal, and words the Hub's refusals.
#include "hub/repository.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>
#include <charconv>

#include "base/log.h"
#include "base/near_path.h"
#include "base/words.h"
#include "hub/download.h"
#include "hub/retry.h"

namespace drover::hub {
namespace {

constexpr const char* listing_subject = "the list of files";

bool is_found(const Response& response) { return !is_outage(response) && response.status < 400; }

const char* outage_of(const Response& response) {
  return response.status == 429 ? "has had too many requests" : "is out of reach";
}

// Mirrors send a 404 without the Hub's error code.
bool is_missing_file(const Response& response) {
  const std::string code = response.header("x-error-code");
  return response.status == 404 && (code.empty() || code == "EntryNotFound");
}

// Empty unless it is safe as a file name.
std::string etag_of(const Response& response) {
  std::string etag = response.header(response.headers.contains("x-linked-etag") ? "x-linked-etag" : "etag");
  if (etag.starts_with("W/")) etag.erase(0, 2);
  std::erase(etag, '"');
  const auto is_safe = [](unsigned char c) { return std::isalnum(c) != 0 || c == '-' || c == '_'; };
  return etag.size() <= 128 && std::ranges::all_of(etag, is_safe) ? etag : "";
}

std::optional<int64_t> size_of(const Response& response) {
  std::string text = response.header("x-linked-size");
  if (text.empty() && response.status == 200) text = response.header("content-length");
  int64_t size = -1;
  std::from_chars(text.data(), text.data() + text.size(), size);
  return size >= 0 ? std::optional(size) : std::nullopt;
}

}  // namespace

bool is_plain_path(std::string_view text, std::string_view extra) {
  const auto is_allowed = [&](unsigned char c) {
    return std::isalnum(c) != 0 || c == '/' || extra.find(static_cast<char>(c)) != std::string_view::npos;
  };
  const std::string framed = fmt::format("/{}/", text);
  return text.size() <= 200 && std::ranges::all_of(text, is_allowed) && framed.find("//") == std::string::npos &&
         framed.find("/.") == std::string::npos;
}

// The cache's folder names use `--` for the slash.
bool is_repository_id(std::string_view text) {
  return is_plain_path(text, "._-") && std::ranges::count(text, '/') <= 1 && text.find("--") == std::string_view::npos;
}

Repository::Repository(RepositoryKind kind, std::string id, std::string revision, Place place,
                       const Environment& environment)
    : kind_(kind),
      id_(std::move(id)),
      revision_(std::move(revision)),
      place_(std::move(place)),
      environment_(environment),
      cache_(environment.cache, id_, kind),
      http_(environment) {}

void Repository::pin(std::vector<std::string> likely_files) {
  if (!commit_.empty()) return;
  const std::optional<std::string> cached = cache_.commit_of(revision_);
  if (cached == revision_ && !environment_.offline) {
    commit_ = revision_;
    return;
  }
  Response response = unusable("offline mode is on");
  const size_t guesses = likely_files.size();
  for (size_t index = 0; index < likely_files.size() && !environment_.offline; ++index) {
    const std::string name = likely_files[index];
    response = ask(revision_, name, !cached || !cache_.holds(*cached, name));
    const std::string commit = response.header("x-repo-commit");
    if (is_commit(commit) && (is_found(response) || is_missing_file(response))) {
      commit_ = is_commit(revision_) ? revision_ : commit;
      hub_has_answered_ = true;
      cache_.create_snapshot(commit_);
      return;
    }
    if (is_found(response)) response = unusable("its answer names no commit");
    if (!is_missing_file(response)) break;
    if (kind_ == RepositoryKind::dataset && index + 1 == guesses) {
      std::vector<ListedFile> files;
      response = request_listing(http_, listing_url(revision_), files).value_or(response);
      if (!files.empty()) likely_files.push_back(files.front().name);
    }
  }
  if (!cached) fail(response, "");
  commit_ = *cached;
  if (response.status != 429 || response.retry_after > max_wait) return use_cache_alone(response);
  // What the cache lacks is worth waiting for.
  log_note(
      fmt::format("the Hub's rate limit is reached, so {} stays at the cache's commit {}", id_, commit_.substr(0, 8)));
}

std::vector<ListedFile> Repository::list() {
  const auto is_masked = [](const std::vector<ListedFile>& files) {
    return std::ranges::any_of(files, &ListedFile::is_masked);
  };
  std::optional<std::vector<ListedFile>> stored = read_stored_listing(cache_.listing(commit_));
  if (!stored) stored = read_stored_tree(cache_.tree(commit_));
  if (stored && !is_masked(*stored)) return *stored;
  if (!refusal_) {
    std::vector<ListedFile> files;
    const std::optional<Response> refusal = request_listing(http_, listing_url(commit_), files);
    if (!refusal) {
      if (!is_masked(files)) store_listing(files, cache_.listing(commit_));
      return files;
    }
    if (hub_has_answered_) fail(*refusal, listing_subject);
    use_cache_alone(*refusal);
  }
  return stored ? *stored : list_downloads();
}

// A snapshot holds only what has been downloaded, and training on a part of the data must not pass unseen.
std::vector<ListedFile> Repository::list_downloads() const {
  std::vector<ListedFile> files = list_snapshot(folder());
  const auto count = std::ranges::count_if(
      files, [](const ListedFile& file) { return file.name != "README.md" && !file.name.starts_with('.'); });
  if (count == 0) fail(refusal_.value(), listing_subject);
  log_warning(
      fmt::format("the cache has no list of the files of `{}`, so the {} there {} taken for all. To be sure, run "
                  "`hf download {} --repo-type {}` with a new `huggingface_hub`, or Drover once, online",
                  id_, count, count == 1 ? "is" : "are", id_, noun()));
  return files;
}

bool Repository::fetch(const std::string& name) {
  if (!cache_.holds(commit_, name)) {
    const std::optional<Response> head = describe(name);
    if (!head) return false;
    const RemoteFile file{url(commit_, name), id_ + "/" + name, etag_of(*head), size_of(*head)};
    if (file.etag.empty()) fail(unusable("its answer has no usable etag"), name);
    if (const auto refusal = download(http_, file, cache_)) fail(*refusal, name);
    cache_.link(commit_, name, file.etag);
  }
  // Only now, so that a ref never moves from a usable snapshot to an empty one.
  if (!refusal_) cache_.set_commit(revision_, commit_);
  return true;
}

bool Repository::has(const std::string& name) { return cache_.holds(commit_, name) || describe(name); }

void Repository::report_absent(const std::vector<std::string>& names) const {
  if (refusal_) fail(*refusal_, fmt::format("{}", fmt::join(names, " or ")));
}

std::string Repository::url(const std::string& revision, const std::string& name) const {
  return fmt::format("{}/{}{}/resolve/{}/{}", environment_.endpoint, kind_ == RepositoryKind::model ? "" : "datasets/",
                     id_, percent_encoded(revision, false), percent_encoded(name, true));
}

std::string Repository::listing_url(const std::string& revision) const {
  return fmt::format("{}/api/{}s/{}/tree/{}?recursive=true", environment_.endpoint, noun(), id_,
                     percent_encoded(revision, false));
}

Response Repository::ask(const std::string& revision, const std::string& name, bool patiently) {
  Retry retry(hub_has_answered_);
  Response response = http_.head(url(revision, name));
  while (patiently && retry.waits_after(response)) response = http_.head(url(revision, name));
  return response;
}

std::optional<Response> Repository::describe(const std::string& name) {
  if (refusal_ || cache_.is_marked_missing(commit_, name)) return std::nullopt;
  Response response = ask(commit_, name, true);
  if (!is_found(response) && !is_missing_file(response)) {
    // Halfway through a download, going on without the file would train with half a tokenizer.
    if (hub_has_answered_) fail(response, name);
    use_cache_alone(response);
    return std::nullopt;
  }
  hub_has_answered_ = true;
  if (is_found(response)) return response;
  // A mirror may lack a file that the commit has. A marker would hide it for good, from the Python client too.
  if (response.header("x-repo-commit") == commit_) cache_.mark_missing(commit_, name);
  return std::nullopt;
}

void Repository::use_cache_alone(const Response& refusal) {
  refusal_ = refusal;
  if (environment_.offline) return;
  const std::optional<TokenFault> fault = token_fault(http_.token(), refusal);
  log_note(fmt::format("the Hub {} ({}), so {} comes from the cache, at commit {}",
                       is_outage(refusal) ? outage_of(refusal) : "does not serve it",
                       fault ? fault->problem : refusal.reason, id_, commit_.substr(0, 8)));
}

// `name` is empty while the commit is unknown.
void Repository::fail(const Response& refusal, const std::string& name) const {
  const std::string hub = origin_of(environment_.endpoint);
  const std::string code = refusal.header("x-error-code");
  const std::string token_remedy = http_.token().secret.empty()
                                       ? "set HF_TOKEN to an access token, or run `hf auth login`"
                                       : "check that the token in HF_TOKEN or the token file is valid and may read it";
  const bool is_model = kind_ == RepositoryKind::model;
  // `outputs/frist` has the form of an id too.
  const std::optional<fs::path> meant = name.empty() ? near_path(id_, is_model) : std::nullopt;
  const std::string suggestion = meant ? fmt::format("Did you mean the local {:?}? ", meant->string()) : "";
  if (const std::optional<TokenFault> fault = token_fault(http_.token(), refusal)) {
    throw InputError(place_, fmt::format("`{}` cannot be fetched: {}", id_, fault->problem),
                     suggestion + fault->remedy);
  }
  if (code == "GatedRepo") {
    throw InputError(
        place_, fmt::format("`{}` is a gated {}", id_, noun()),
        fmt::format("Ask for access at {}/{}{}, and {}", hub, is_model ? "" : "datasets/", id_, token_remedy));
  }
  if (code == "RevisionNotFound") {
    throw InputError(
        place_, fmt::format("`{}` has no revision `{}`", id_, revision_),
        fmt::format("Set `{}` to one of its branches, tags or commits", is_model ? "revision_of_model" : "revision"));
  }
  const bool is_denied = refusal.status == 401 || refusal.status == 403 || refusal.status == 404;
  if (is_denied && refusal.from_hub && (name.empty() || refusal.status != 404)) {
    throw InputError(place_,
                     fmt::format("`{}` is not a folder, and {} gives no {} of that name at revision `{}` ({})", id_,
                                 hub, noun(), revision_, refusal.reason),
                     fmt::format("{}Check the name; if the {} is private, {}", suggestion, noun(), token_remedy));
  }
  const std::string lack = name.empty() ? fmt::format("`{}` is not a folder and is not in the cache", id_)
                                        : fmt::format("{} of `{}` is not in the cache", name, id_);
  const std::string remedy = environment_.offline ? "Unset HF_HUB_OFFLINE and TRANSFORMERS_OFFLINE"
                             : refusal.retry_after > 0
                                 ? "Try again in " + format_duration(static_cast<double>(refusal.retry_after))
                                 : "Check the network and HF_ENDPOINT, and try again";
  throw RunError(fmt::format("{}, and the Hub at {} {} ({}). {}{}, or give a folder that holds the {}.", lack, hub,
                             outage_of(refusal), refusal.reason, suggestion, remedy, noun()));
}

}  // namespace drover::hub
