// The files of a dataset on the Hub. Each is downloaded when it is first read.
#include <fmt/format.h>

#include <algorithm>

#include "data/files/catalog.h"
#include "data/files/data_files.h"
#include "data/files/notes.h"
#include "hub/repository.h"

namespace drover::data {
namespace {

class HubDataset {
 public:
  HubDataset(const config::DatasetConfig& dataset, const std::string& revision)
      : repository_(std::make_shared<hub::Repository>(hub::RepositoryKind::dataset, dataset.path, revision,
                                                      dataset.place, hub::read_environment())),
        catalog_{.label = dataset.path, .is_local = false} {
    repository_->pin({"README.md", ".gitattributes"});
    listed_ = repository_->list();
    for (const hub::ListedFile& file : listed_) {
      if (("/" + file.name).find("/.") == std::string::npos) catalog_.names.push_back(file.name);
    }
    catalog_.fetch = [repository = repository_, id = dataset.path](const std::string& name) {
      if (repository->fetch(name)) return repository->folder() / name;
      repository->report_absent({name});
      throw RunError(fmt::format("The Hub lists {:?} in `{}`, and does not serve it. Check HF_ENDPOINT, and try again.",
                                 name, id));
    };
  }

  const Catalog& catalog() const { return catalog_; }

  std::vector<DataFile> files(const FileNames& names) const {
    std::vector<DataFile> files;
    for (const std::string& name : names) {
      const hub::ListedFile& listed = *std::ranges::lower_bound(listed_, name, {}, &hub::ListedFile::name);
      files.push_back({.name = catalog_.label + "/" + name,
                       .bytes = listed.bytes,
                       .download = std::bind_front(catalog_.fetch, name),
                       .hash = listed.hash.empty() ? repository_->commit() + name : listed.hash});
    }
    return files;
  }

 private:
  std::shared_ptr<hub::Repository> repository_;
  std::vector<hub::ListedFile> listed_;
  Catalog catalog_;
};

FileNames named_files(const Catalog& catalog, const config::DatasetConfig& dataset) {
  FileNames names;
  for (const std::string& written : dataset.data_files) {
    const std::string pattern = fs::path(dataset.data_dir.value_or("")) / written;
    const FileNames found = catalog.matching(pattern);
    if (found.empty()) {
      throw InputError(dataset.place, fmt::format("no file of `{}` matches {:?}", catalog.label, pattern),
                       fmt::format("Check `data_files`; the dataset has {}", some_names(catalog.names)));
    }
    names.insert(names.end(), found.begin(), found.end());
  }
  return names;
}

void refuse_partial(const FileNames& names, const config::DatasetConfig& dataset) {
  if (std::ranges::none_of(names, [](const std::string& name) { return matches_pattern("*/partial-*/*", name); }))
    return;
  throw InputError(dataset.place, fmt::format("the Hub has converted only the start of `{}` to Parquet", dataset.path),
                   "Name the dataset's own files in `data_files`, or save it with `datasets` and give that folder");
}

// The script that such a dataset is loaded by may pick, join or rename anything.
bool has_script(const Catalog& catalog) { return catalog.has(fs::path(catalog.label).filename().string() + ".py"); }

}  // namespace

void add_hub_files(const config::DatasetConfig& dataset, std::vector<DatasetPart>& parts) {
  std::string revision = dataset.revision.value_or("main");
  if (!hub::is_revision(revision)) {
    throw InputError(dataset.place, fmt::format("{:?} cannot be a revision", revision), "Give a branch, tag or commit");
  }
  HubDataset source(dataset, revision);
  if (!dataset.data_files.empty()) {
    const FileNames names = named_files(source.catalog(), dataset);
    if (revision == parquet_revision) refuse_partial(names, dataset);
    return assign_named_files(source.files(names), dataset, parts);
  }
  if (has_script(source.catalog()) && !dataset.revision && !dataset.data_dir) {
    log_note_once(fmt::format("`{}` is loaded by a script, which is never run, so the Hub's Parquet conversion is read",
                              dataset.path));
    revision = parquet_revision;
    source = HubDataset(dataset, revision);
  }
  const Catalog& catalog = source.catalog();
  const Splits splits =
      revision == parquet_revision ? find_converted_splits(catalog, dataset) : find_splits(catalog, dataset);
  for (DatasetPart& part : parts) {
    const FileNames names = files_of_split(splits, part.slice.name, catalog, dataset);
    if (revision == parquet_revision) refuse_partial(names, dataset);
    part.files = source.files(names);
  }
}

}  // namespace drover::data
