// Distillation's teacher, before any weight is read.
#pragma once

#include "train/setup/auxiliary_models.h"

namespace drover::train {

// Its head gets as many rows as the student's, since models pad one vocabulary to different sizes. Throws InputError if
// an id stands for another token.
void add_teacher(const checkpoint::ModelSource& student, checkpoint::ModelSource::Text text,
                 AuxiliaryModels& auxiliary_models);

}  // namespace drover::train
