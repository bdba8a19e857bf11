// Checking a run's settings, filling them in, and carrying them from one process to the next.
#pragma once

#include <treadle/models/spec.hpp>
#include <treadle/train/data.hpp>
#include <treadle/train/saved_run.hpp>
#include <treadle/train/train.hpp>

namespace treadle::training {

/// Throws an OptionError that names the first option out of range.
void check_ranges(const TrainOptions& options);

/// As JSON.
std::string settings_to_text(const TrainSettings& settings);

/// Takes what is unset from `saved`, and refuses a change that a run cannot survive.
void inherit_settings(TrainSettings& settings, std::string_view saved);

/// The first fills in what is needed to read the data, and refuses settings that do not go together. After
/// the second, only weights, validation and save_every may be unset, and epochs is what the steps come to.
void choose_defaults(TrainSettings& settings, const ModelSpec& spec, Device device);
void choose_length(TrainSettings& settings, const TrainingData& data, const RunState& state, Device device,
                   int ranks);

/// For the update that follows `steps_done` others.
double learning_rate_at(const TrainSettings& settings, int64_t steps_done);

}  // namespace treadle::training
