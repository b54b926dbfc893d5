// Picking a trial by its config.
#pragma once

#include <string_view>

#include "log/run.hpp"

namespace repro::compare {

/// The config that a stream started with, as text.
log::Properties config_of(const log::Segment& segment);

/// The one stream whose config has these values, given as "lr=0.01,width=8". Throws where there is none, or several.
const log::Stream& trial_with(const log::Run& run, std::string_view values);

/// The one trial that agrees with `other` in its config, its settings and its shapes. Throws likewise.
const log::Stream& trial_matching(const log::Run& run, const log::Stream& other);

}  // namespace repro::compare
