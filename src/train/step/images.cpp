#include "train/step/images.h"

#include <fmt/format.h>

#include <random>

#include "data/cache.h"
#include "train/step/learner.h"

namespace drover::train {
namespace {

template <typename Visit>
void for_each_image(const data::SampleSet& samples, const Visit& visit) {
  for (int64_t index = 0; index < samples.size(); ++index) std::ranges::for_each(samples.images(index), visit);
}

// In a single pass over the training data.
std::set<std::string> images_that_recur(const data::PreparedData& data) {
  std::set<std::string> seen, recurring;
  for (const data::SampleSet* samples : data.all_sets()) {
    for_each_image(*samples, [&](const data::Image& image) {
      if (!seen.insert(image.key).second || samples != &data.train) recurring.insert(image.key);
    });
  }
  return recurring;
}

std::vector<data::Image> images_to_decode(const LoadedModel& model, const data::SampleSet& samples,
                                          const data::BatchPlan& plan, int64_t step) {
  if (step > plan.steps() || model.decoder().images()->loader() == nullptr) return {};
  const comm::Mesh& mesh = model.choices().mesh;
  const std::vector<data::Sequence> sequences = plan.sequences_of_step(step);
  const Range own = even_split(std::ssize(sequences), mesh.data_ranks(), mesh.data_index(model.shard().at));
  std::vector<data::Image> images;
  for (const data::Sequence& sequence : std::span(sequences).subspan(own.first, own.count)) {
    for (const int64_t index : sequence) std::ranges::move(samples.images(index), std::back_inserter(images));
  }
  return model.decoder().images()->to_decode(std::move(images));
}

}  // namespace

int64_t image_loader_bytes(const PreparedRun& run, double patches) {
  using data::ImageLoader;
  const std::optional<model::VisionSpec>& vision = run.source->spec().vision;
  if (!vision) return 0;
  int64_t working = 0;
  for (const data::SampleSet* samples : run.data.all_sets()) {
    for_each_image(*samples, [&](const data::Image& image) {
      working = std::max(working, image.file_bytes + run.source->codec()->images.processor->working_bytes(image.size));
    });
  }
  const double ready = patches * static_cast<double>(vision->values_in_patch());
  return std::llround(std::min<double>(ready, ImageLoader::most_ready_bytes)) + ImageLoader::threads * working;
}

std::unique_ptr<data::FeatureCache> make_feature_cache(const PreparedRun& run, const data::TrainingSequences& sequences,
                                                       bool visits_twice, const comm::Group& world,
                                                       int64_t reserved_bytes) {
  if (!run.data.has_images() || run.source->table().trains_tower()) return nullptr;
  std::random_device random;
  data::FeatureCache::Options options{data::prepared_data_folder(run.source->config()),
                                      world.from_leader(fmt::format("{:08x}{:08x}", random(), random())),
                                      reserved_bytes};
  if (!visits_twice && sequences.steps() <= sequences.steps_per_epoch()) options.wanted = images_that_recur(run.data);
  return std::make_unique<data::FeatureCache>(std::move(options));
}

void look_ahead_at_images(const LoadedModel& model, const data::SampleSet& samples, const data::BatchPlan& plan,
                          int64_t step) {
  if (model.decoder().images() == nullptr) return;
  const std::vector<data::Image> images = images_to_decode(model, samples, plan, step);
  const auto lost = std::ranges::find_if_not(images, data::is_file_in_place);
  for (const std::string& problem : model.job().world().gather(
           lost == images.end() ? "" : fmt::format("{}: {}", lost->place.str(), data::describe_loss(*lost)))) {
    if (!problem.empty())
      throw StepFailure(problem, "Put the image back as it was, and add --auto-resume-from-checkpoints");
  }
  if (data::ImageLoader* loader = model.decoder().images()->loader())
    loader->expect_next(images_to_decode(model, samples, plan, step + 1));
}

}  // namespace drover::train
